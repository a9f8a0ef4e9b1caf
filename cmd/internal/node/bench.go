package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/muster-gpu/muster/bench"
	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/collective"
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
	a.supervise(supervise.Process{Path: "/proc/self/exe", Args: []string{benchProcess, string(config), reportFile}, Dir: a.workDir()}, a.benchEnvironment)
	// Only rank 0 writes one, and only if it succeeds.
	if report, err := os.ReadFile(reportFile); err == nil {
		result, err := a.node.store.Put(a.wanted, report)
		if a.addResult(0, result); err != nil {
			a.fault(0, "store the benchmark's report: "+err.Error())
		}
	}
}

// benchEnvironment shows a rank GPUs that it will not use: built with gorgonia, this program exits when it sees none.
func (a *attempt) benchEnvironment(local int) environment {
	env := a.rankEnvironment(local)
	a.node.showAllGPUs(env)
	return env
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
	defer func() { err = cmp.Or(err, comm.Close()) }() // Close repeats the failure of a call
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
