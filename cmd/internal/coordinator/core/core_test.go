package core

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

var (
	succeeds = wire.RankExit{}
	exits1   = wire.RankExit{Code: 1, Message: "exited with code 1"}
	killed   = wire.RankExit{Code: 137, Message: "killed by SIGKILL"}
)

func (w *world) expect(id string, state job.State, attempt int, reason string) {
	w.t.Helper()
	if got := w.status(id); got.State != state || got.Attempt != attempt || !strings.Contains(got.Reason, reason) {
		w.t.Fatalf("job %s is %s in attempt %d (%s); want %s in %d (%s)", id, got.State, got.Attempt, got.Reason, state, attempt, reason)
	}
}

func (w *world) finish(name string, exit wire.RankExit) {
	w.nodes[name].finishAll(exit)
	w.exchange()
}

func TestRanksStartOnlyOnceEveryNodeHasReserved(t *testing.T) {
	w := newWorld(t, "a", "b")
	w.nodes["b"].cutOff = true
	id := w.submit(job.Spec{Nodes: 2})
	if len(w.starts) != 0 {
		t.Fatalf("started without node b: %v", w.starts)
	}
	w.nodes["b"].cutOff = false
	w.exchange()
	w.finish("a", succeeds)
	w.expect(id, job.Running, 0, "")
	w.finish("b", succeeds)
	w.expect(id, job.Succeeded, 0, "")
	if len(w.envs) != 0 || len(w.nodes["a"].attempts) != 0 {
		t.Errorf("left behind: %v, %v", w.envs, w.nodes["a"].attempts)
	}
}

func TestTheVerdictNamesTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		first, second wire.RankExit
		want          string
	}{
		"the first failure":              {exits1, exits1, "rank 0 on node a: exited with code 1"},
		"a kill that is reported second": {exits1, killed, "rank 1 on node b: killed by SIGKILL"},
		"not a peer's abort":             {exits1, wire.RankExit{Code: 134, Message: "killed by SIGABRT"}, "rank 0 on node a"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "a", "b")
			id := w.submit(job.Spec{Nodes: 2})
			w.nodes["a"].finishAll(c.first)
			w.finish("b", c.second)
			w.expect(id, job.Failed, 0, c.want)
		})
	}
}

func TestARankThatWeKillIsNotBlamed(t *testing.T) {
	w := newWorld(t, "a", "b")
	w.nodes["b"].slowToStop = true
	id := w.submit(job.Spec{Nodes: 2})
	w.finish("a", exits1)
	w.expect(id, job.Running, 0, "stopping: rank 0")
	w.finish("b", killed)
	w.expect(id, job.Failed, 0, "rank 0 on node a")
}

func TestALostNodeIsBlamedForItsPeersFailure(t *testing.T) {
	w := newWorld(t, "a", "b")
	id := w.submit(job.Spec{Nodes: 2, NoRequeue: true})
	w.nodes["b"].cutOff = true
	w.finish("a", exits1)
	w.pass(testTimeout)
	w.expect(id, job.Running, 0, "stopping")
	w.pass(time.Second)
	w.expect(id, job.Failed, 0, "rank 1 on node b: its node was lost")
}

func TestGossipBuysASilentNodeTime(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	w.nodes["a"].cutOff, w.nodes["a"].gossips = true, true
	w.pass(aliveTimeoutFactor * testTimeout)
	w.expect(id, job.Running, 0, "")
	w.pass(time.Second)
	w.expect(id, job.Queued, 1, "waits for nodes")
}

func TestAStalledCoordinatorLosesNoNode(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	w.nodes["a"].cutOff = true
	w.tick(time.Hour)
	w.expect(id, job.Running, 0, "")
}

func TestRestartsAreCountedAndLostNodesAreFree(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{MaxRestarts: 1})
	w.boot("a")
	w.exchange()
	w.expect(id, job.Running, 1, "")
	w.finish("a", exits1)
	w.expect(id, job.Queued, 2, "backs off")
	w.pass(time.Second)
	w.finish("a", exits1)
	w.expect(id, job.Failed, 2, "exited with code 1")
}

func TestASuspectRunsAloneOnce(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	poisoned := wire.RankExit{Code: 1, Message: "poisoned", Blameless: true, Suspect: true}
	w.finish("a", poisoned)
	if grants := w.status(id).Grants; grants[0].CPUs != 2 {
		t.Fatalf("the suspect holds %+v", grants)
	}
	w.finish("a", poisoned)
	w.expect(id, job.Failed, 1, "poisoned")
}

func TestUnmatchedCallsFailAJobWhoseRanksAllSucceed(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	w.finish("a", wire.RankExit{Balance: 7})
	w.expect(id, job.Failed, 0, "did not match")
}

func TestAFailedGPUSpoilsAJobWhoseRanksAllSucceed(t *testing.T) {
	for name, c := range map[string]struct{ recover, timedOut, late bool }{
		"plain": {}, "with --recover": {recover: true}, "at its time limit": {timedOut: true}, "on a node that was given up": {late: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "a")
			id := w.submit(job.Spec{ProcsPerNode: 2, Recover: c.recover})
			a := w.nodes["a"]
			a.finishAll(succeeds)
			a.attempts[0].GPUFailure, a.attempts[0].TimedOut = &job.Failure{Code: job.FailureGPU, Message: "Xid 48"}, c.timedOut
			if c.late {
				a.cutOff = true
				w.pass(2 * testTimeout)
				a.cutOff = false
			}
			w.exchange()
			if status := w.status(id); status.State.Ended() || status.Attempt != 1 {
				t.Errorf("got %+v", status)
			}
		})
	}
}

func TestALeavingNodeRequeuesItsJobs(t *testing.T) {
	w := newWorld(t, "a", "b")
	id := w.submit(job.Spec{})
	a := w.nodes["a"]
	a.leaving = true
	a.follow(a.attempts[0], wire.Stop)
	w.exchange()
	if status := w.status(id); status.Attempt != 1 || status.Ranks[0].Node != "b" || status.Failure.Message != "its node was shut down" {
		t.Fatalf("got %+v", status)
	}
}

func TestCancel(t *testing.T) {
	w := newWorld(t, "a")
	w.nodes["a"].slowToStop = true
	running, queued := w.submit(job.Spec{ProcsPerNode: 2, MaxRestarts: 3}), w.submit(job.Spec{})
	cancel := func(request wire.Cancellation) error {
		defer w.exchange()
		return w.core.Cancel(w.now, &request)
	}
	if err := cancel(wire.Cancellation{Job: queued, User: "bob"}); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Fatalf("cancelling another's job: %v", err)
	}
	for _, request := range []wire.Cancellation{{Job: queued, User: "bob", Force: true}, {Job: running, User: "alice"}} {
		if err := cancel(request); err != nil {
			t.Fatal(err)
		}
	}
	w.expect(queued, job.Cancelled, 0, "cancelled by bob")
	w.expect(running, job.Running, 0, "stopping: cancelled by alice")
	if err := cancel(wire.Cancellation{Job: running, User: "alice", Kill: true}); err != nil {
		t.Fatal(err)
	}
	w.expect(running, job.Cancelled, 0, "cancelled by alice")
}

func TestASecondHostWithOneNameIsDismissed(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	twin := w.boot("twin")
	twin.name = "a"
	w.pass(2 * time.Second)
	if !strings.Contains(twin.dismissal, "already running") || w.nodes["a"].dismissal != "" {
		t.Errorf("the twin heard %q and the original %q", twin.dismissal, w.nodes["a"].dismissal)
	}
	w.expect(id, job.Running, 0, "")
}

func TestANewHostTakesOverADeadOnesName(t *testing.T) {
	w := newWorld(t, "a")
	id := w.submit(job.Spec{})
	heir := w.boot("a")
	heir.id = "rebooted"
	w.pass(testTimeout + time.Second)
	w.expect(id, job.Running, 1, "")
	if heir.dismissal != "" {
		t.Error(heir.dismissal)
	}
}

func TestOldJobsAreForgottenAndTheirIDsNeverReturn(t *testing.T) {
	w := newWorld(t, "a")
	w.submit(job.Spec{})
	w.submit(job.Spec{})
	w.finish("a", succeeds)
	w.tick(store.Retention + time.Hour)
	w.exchange()
	if _, err := w.core.Job("1"); err == nil {
		t.Error("job 1 outlived its retention")
	}
	w.restartCoordinator()
	if id := w.submit(job.Spec{}); id != "3" {
		t.Errorf("the next job is %s", id)
	}
}

func TestJobsComeInPagesThatFitAMessage(t *testing.T) {
	w := newWorld(t)
	const count = 2000
	for range count {
		if _, err := w.core.Submit(w.now, w.submission(job.Spec{WaitForNodes: true})); err != nil {
			t.Fatal(err)
		}
	}
	listed, pages := 0, 0
	for filter := (wire.JobFilter{}); pages == 0 || filter.From.Seq > 0; pages++ {
		page, err := w.core.Jobs(&filter)
		if err != nil {
			t.Fatal(err)
		}
		listed, filter.From = listed+len(page.Jobs), page.Next
	}
	if listed != count || pages < 2 {
		t.Errorf("%d jobs in %d pages", listed, pages)
	}
}

// One job fails on node a and runs again on b, and another takes its place, all in one decision.
func TestNoCrashBetweenWritesOvercommitsANode(t *testing.T) {
	for writes := range 5 {
		w := newWorld(t, "a", "b")
		w.submit(job.Spec{ProcsPerNode: 2, NodeList: []string{"b"}})
		w.submit(job.Spec{ProcsPerNode: 2, MaxRestarts: 1})
		w.submit(job.Spec{ProcsPerNode: 2, NodeList: []string{"a"}, Priority: 1})
		w.nodes["a"].finishAll(exits1)
		w.nodes["b"].finishAll(succeeds)
		for _, n := range w.sortedNodes() {
			w.core.Report(w.now, n.report())
		}
		w.settle(writes)
		for _, node := range w.core.Nodes("").Nodes {
			if node.CPUsReserved > node.CPUs {
				t.Errorf("after %d writes, node %s holds the jobs %v", writes, node.Name, node.Jobs)
			}
		}
	}
}

func TestNodesComeInPagesThatFitAMessage(t *testing.T) {
	w, pages := newWorld(t), 0
	const count = 300
	for i := range count {
		report := w.boot(fmt.Sprint("n", i)).report()
		report.Node.Labels = job.Labels{"note": strings.Repeat("x", 8<<10)}
		w.core.Report(w.now, report)
	}
	all, _ := wire.AllNodes(func(cursor *wire.NodeCursor) (*wire.NodeList, error) {
		page := w.core.Nodes(cursor.From)
		if data, _ := codec.Marshal(page); len(data) > 512<<10 {
			t.Errorf("a page takes %d bytes", len(data))
		}
		pages++
		return page, nil
	})
	if len(all.Nodes) != count || pages < 2 {
		t.Errorf("%d nodes in %d pages", len(all.Nodes), pages)
	}
}
