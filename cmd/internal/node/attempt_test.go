package node

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/account"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestMain(m *testing.M) {
	RunIfChild()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ordered is an attempt on a node that has a store and no coordinator. The test gives the orders.
type ordered struct {
	*attempt
	t *testing.T
}

// order makes an attempt of two ranks that run a script.
func order(t *testing.T, script string) ordered {
	t.Parallel()
	n := &Node{
		config:    Config{Name: "a", DataDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)},
		connected: make(chan struct{}), network: network{ip: netip.MustParseAddr("127.0.0.1")},
	}
	n.ctx, n.stopTasks = context.WithCancel(context.Background())
	n.control = natstest.Connect(t, natstest.Start(t, t.TempDir()))
	var err error
	n.store, err = store.Open(n.control)
	must(t, err)
	must(t, n.store.Create(t.Context(), store.Layout{Logs: 1 << 20, Blobs: 8 << 20}))
	must(t, n.openDir())
	must(t, n.openOutbox())
	t.Cleanup(n.release)
	_, err = n.findAttempts()
	must(t, err)
	must(t, n.startLogs())
	assignment := &wire.Assignment{User: account.OwnName(), Admin: true, AnyAccount: true, Gang: []wire.Member{{ID: n.id, Boot: n.boot, Grant: job.Grant{Node: "a", Ranks: 2}}}}
	assignment.Work.Kind, assignment.Work.Command.Args = job.CommandJob, []string{"sh", "-c", script}
	return ordered{newAttempt(n, &wire.Order{ID: wire.AttemptID{Job: "1", Number: 1}, Assignment: assignment}), t}
}

func (o ordered) begin(goal wire.Goal, refusal error) {
	o.follow(&wire.Order{Goal: goal}, uptime.Now()+time.Hour)
	o.node.tasks.Go(func() { o.run(refusal) })
	o.t.Cleanup(func() { o.advance(wire.Kill) })
}

func (o ordered) await(what string, holds func(wire.AttemptReport) bool) wire.AttemptReport {
	o.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(2 * time.Millisecond) {
		report := o.recorder.snapshot()
		if holds(report) {
			return report
		}
		if time.Now().After(deadline) {
			o.t.Fatalf("gave up waiting until %s: %+v", what, report)
		}
	}
}

// awaitDone also checks what holds on every path: no file is left, and the grant is free.
func (o ordered) awaitDone() wire.AttemptReport {
	o.t.Helper()
	report := o.await("it is done", func(r wire.AttemptReport) bool { return r.Phase == wire.Done })
	if left, err := os.ReadDir(o.node.scratch()); err != nil || len(left) > 0 || o.done.Err() == nil || o.ranksGone.Err() == nil {
		o.t.Errorf("the attempt is not over: it left %v, %v", left, err)
	}
	return report
}

func TestRanksStartWhenOrderedAndDoneMeansStored(t *testing.T) {
	o := order(t, `[ $RANK = 0 ] && echo $MASTER_PORT; touch $MUSTER_OUTPUT_DIR/file`)
	o.begin(wire.Reserve, nil)
	if report := o.await("it has reserved", func(r wire.AttemptReport) bool { return r.Phase == wire.Reserved }); report.Ranks != nil {
		t.Errorf("ranks started unasked: %+v", report)
	}
	o.follow(&wire.Order{Goal: wire.Start}, uptime.Now()+time.Hour)
	o.follow(&wire.Order{Goal: wire.Reserve}, uptime.Now()+time.Hour)
	report := o.awaitDone()
	if len(report.Ranks) != 2 || report.Ranks[0].Exit.Order+report.Ranks[1].Exit.Order != 1 {
		t.Fatalf("got %+v", report)
	}
	for _, r := range report.Ranks {
		if r.PID == 0 || r.Exit.Code != 0 || r.Exit.Stopped || r.Exit.Result == "" {
			t.Errorf("rank %d, process %d, ended with %+v", r.Rank, r.PID, r.Exit)
		}
	}
	if index, err := o.node.store.ParcelIndex(t.Context()); err != nil || len(index) != 1 || !index[0].Stored || len(index[0].Trees) != 2 {
		t.Errorf("the outputs are %+v: %v", index, err)
	}
	batch, err := o.node.store.ReadLog("1", 1).Next(t.Context())
	if err != nil || batch == nil || string(batch.Chunks[0].Data) != strconv.Itoa(report.MasterPort)+"\n" {
		t.Errorf("the log is %+v, and the port %d: %v", batch, report.MasterPort, err)
	}
}

func TestAnAttemptThatIsRefusedOrStoppedEarlyStartsNoRank(t *testing.T) {
	for name, c := range map[string]struct {
		drive   func(ordered)
		refusal string
	}{
		"refused":          {func(o ordered) { o.begin(wire.Start, errors.New("no room")) }, "no room"},
		"stopped at first": {func(o ordered) { o.begin(wire.Stop, nil) }, ""},
		"a step fails": {func(o ordered) {
			o.group.Dir = filepath.Join(o.group.Dir, "nested")
			o.begin(wire.Start, nil)
		}, "no such file"},
		"left out of the orders": {func(o ordered) {
			o.begin(wire.Reserve, nil)
			o.await("it has reserved", func(r wire.AttemptReport) bool { return r.Phase == wire.Reserved })
			o.advance(wire.Kill)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			o := order(t, "true")
			c.drive(o)
			if report := o.awaitDone(); report.Ranks != nil || !strings.Contains(report.Refusal, c.refusal) || (report.Refusal == "") != (c.refusal == "") {
				t.Errorf("got %+v", report)
			}
		})
	}
}

func TestAMissingDirectoryFailsTheRanks(t *testing.T) {
	o := order(t, "true")
	o.group.Work.Command.Dir = filepath.Join(t.TempDir(), "absent")
	o.begin(wire.Start, nil)
	if report := o.awaitDone(); report.Refusal != "" || len(report.Ranks) != 2 || report.Ranks[1].Exit.Code != job.ExitOther {
		t.Errorf("got %+v", report)
	}
}

func TestAStoppedProcessIsNamed(t *testing.T) {
	o := order(t, `[ $RANK = 1 ] && kill -STOP $$; exec sleep 60`)
	o.begin(wire.Start, nil)
	o.await("it names rank 1", func(r wire.AttemptReport) bool { return strings.Contains(r.Stall, "of rank 1 on node a is stopped") })
}

func TestRanksOverTheirMemoryAreKilled(t *testing.T) {
	o := order(t, `trap "" TERM; exec sleep 600`)
	o.group.Work.Memory, o.group.Grant.Memory, o.group.Work.Grace = 1024, 1024, time.Hour
	o.begin(wire.Start, nil)
	report := o.awaitDone()
	if exit := report.Ranks[0].Exit; report.Fault == nil || report.Fault.Code != job.FailureMemory || exit.Code != 137 || !exit.Stopped {
		t.Errorf("the fault is %+v, and the exit %+v", report.Fault, exit)
	}
}
