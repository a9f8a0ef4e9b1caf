package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/muster-gpu/muster/bench"
	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// A benchmark on CPUs has a process for each rank, as a user's program would: this very program, under another name.
const benchProcess = "muster-bench"

func (a *attempt) runBenchProcesses() {
	config, err := json.Marshal(a.spec().Bench)
	if err != nil {
		a.failAll(err)
		return
	}
	reportFile := a.scratchFile("report.json")
	observer := &benchObserver{attempt: a}
	a.supervise(observer, func(int) supervise.Process {
		return supervise.Process{Path: "/proc/self/exe", Args: []string{benchProcess, string(config), reportFile}, Dir: a.dir()}
	})
	if !observer.reported {
		return
	}
	var exit rank.Exit
	report, err := os.ReadFile(reportFile)
	if err == nil {
		ctx := a.goals[wire.Kill]
		err = persistently(ctx, func() (err error) {
			exit.Result, err = a.node.store.Put(ctx, report)
			return err
		})
	}
	if err != nil {
		exit = rank.Exit{Code: job.ExitOther, Message: "store the benchmark's report: " + err.Error()}
	}
	a.Exited(0, exit)
}

// benchObserver holds back rank 0's success until its report is stored.
type benchObserver struct {
	*attempt
	reported bool
}

func (o *benchObserver) Exited(number int, exit rank.Exit) {
	if number == 0 && exit.Code == 0 {
		o.reported = true
		return
	}
	o.attempt.Exited(number, exit)
}

func benchMain() int {
	if err := benchRank(context.Background(), os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func benchRank(ctx context.Context, configJSON, reportFile string) (err error) {
	var config job.Bench
	if err := json.Unmarshal([]byte(configJSON), &config); err != nil {
		return err
	}
	comm, err := collective.Join(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, comm.Close()) }()
	report, err := bench.Run(ctx, comm, config, os.Stdout)
	if err != nil || comm.Rank() != 0 {
		return err
	}
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return os.WriteFile(reportFile, data, 0o600)
}
