package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestAKilledRankEndsItsGang(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	// The other rank ignores SIGTERM, and each has a child in a session of its own.
	id := r.submit("-N", "2", "--grace", "200ms", "--", "sh", "-c", `trap '' TERM; setsid sleep 1000 & echo $! >child$RANK; exec sleep 1000`)
	ranks := r.awaitStatus(id, allStarted).Ranks
	children := []int{r.awaitPID("child0"), r.awaitPID("child1")}
	r.signalPID(ranks[1].PID, syscall.SIGKILL)
	r.fails(137, "rank 1 on node b: killed by SIGKILL", "wait", id)
	if failure := r.status(id).Failure; failure.Rank != 1 || failure.Node != "b" {
		t.Errorf("got %+v", failure)
	}
	for i, child := range children {
		r.expectGone(child)
		r.expectGone(ranks[i].PID)
	}
}

func TestTheVerdictNamesTheRankThatItsPeersMissed(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b", "c")
	run := r.start("muster", "run", "-N", "3", "--", "testrank", "forever").await("[0] 7 3").await("[1] 7 3").await("[2] 7 3")
	r.signalRank("1", 2, syscall.SIGKILL)
	run.expect(137, "failed: rank 2 on node c")
}

func TestARankThatNeverJoinsDoesNotHangItsPeers(t *testing.T) {
	t.Parallel()
	newCluster(t, "a", "b").fails(1, "rank 1", "run", "-N", "2", "--", "sh", "-c", `[ $RANK = 1 ] || exec testrank`)
}

func TestRestarts(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	const script = `echo try $MUSTER_ATTEMPT; [ $TORCHELASTIC_RESTART_COUNT = 2 ] || exit 3`
	r.expectLines(r.fails(3, "exited with code 3", "run", "--max-restarts", "1", "--", "sh", "-c", script).stdout.String(), "try 0", "try 1")
	r.expectLines(r.muster("run", "--max-restarts", "2", "--", "sh", "-c", script), "try 0", "try 1", "try 2")
}

func TestARecordedTracebackReachesTheStatus(t *testing.T) {
	t.Parallel()
	const script = `echo '{"message": {"message": "ValueError: no", "extraInfo": {"py_callstack": "Traceback: train.py"}}}' >$TORCHELASTIC_ERROR_FILE; exit 1`
	newRig(t).fails(1, "ValueError: no\nTraceback: train.py", "run", "--local", "1", "--", "sh", "-c", script)
}

func TestALostNodeStopsItsGangs(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a", "b")
	strict := r.submit("-N", "2", "--no-requeue", "--", "sleep", "1000")
	patient := r.submit("-N", "2", "--", "sh", "-c", `[ $MUSTER_ATTEMPT = 1 ] || sleep 1000`)
	ranks := r.awaitStatus(strict, allStarted).Ranks
	r.awaitStatus(patient, allStarted)
	r.nodes["b"].kill()

	r.fails(job.ExitOther, "rank 1 on node b: its node was lost", "wait", strict)
	r.expectGone(ranks[0].PID)
	if state := decode[[]job.Node](r, "nodes")[1].State; state != job.NodeLost {
		t.Errorf("node b is %s", state)
	}
	r.awaitStatus(patient, func(s job.Status) bool { return s.State == job.Queued && s.Failure.Node == "b" })
	r.startNode("b")
	r.muster("wait", patient)
}

func TestAFrozenNodeIsLostAndCleansUpWhenItThaws(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	id := r.submit("--nproc-per-node", "2", "--", "sh", "-c", untilRequeued)
	stale := r.awaitStatus(id, allStarted).Ranks[0].PID
	r.nodes["a"].signal(syscall.SIGSTOP)
	r.awaitStatus(id, func(s job.Status) bool { return s.State == job.Queued })
	r.nodes["a"].signal(syscall.SIGCONT)
	r.muster("wait", id)
	r.expectGone(stale)
}

func TestANodeThatIsShutDownHandsItsJobsOn(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	run := r.start("muster", "run", "--", "sh", "-c", `echo on $MUSTER_NODE; [ $MUSTER_NODE = b ] || sleep 1000`).await("on a")
	r.nodes["a"].signal(syscall.SIGTERM)
	r.nodes["a"].expect(0)
	r.expectLines(run.expect(0).stdout.String(), "on a", "on b")
	r.eventually(func() error {
		if state := decode[[]job.Node](r, "nodes")[0].State; state != job.NodeLeft {
			return fmt.Errorf("node a is %s", state)
		}
		return nil
	})
}

func TestJobsSurviveAKilledCoordinator(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	attached := r.start("muster", "run", "-N", "2", "--nproc-per-node", "2", "--", "sh", "-c",
		`echo before; `+waitForGo+`; echo during; echo >done$RANK`).await("[0] before").await("[3] before")
	queued := []string{r.submit("-N", "2", "--nproc-per-node", "2", "--", "sh", "-c", `[ $RANK != 0 ] || echo first >>order`),
		r.submit("--", "sh", "-c", `echo second >>order; exit 4`)}
	r.coordinator.kill()
	r.write("go", "")
	r.awaitFile("done0")
	r.startCoordinator()

	output := attached.expect(0).stdout.String()
	if strings.Count(output, "before\n") != 4 || strings.Count(output, "during\n") != 4 {
		t.Errorf("got %q", output)
	}
	r.muster("wait", queued[0])
	r.fails(4, "exited with code 4", "wait", queued[1])
	if order := r.awaitFile("order"); order != "first\nsecond" {
		t.Errorf("got %q", order)
	}
}

func TestARankThatExitsEarlyWithCode0IsBlamed(t *testing.T) {
	t.Parallel()
	// The first kind of rank ends after two calls, and the second goes on.
	newCluster(t, "a", "b").fails(125, "rank 1 on node b: exited with code 0 while rank 0 still needed it",
		"run", "-N", "2", "--", "sh", "-c", `[ $RANK = 1 ] && { testrank; exit 0; }; testrank forever`)
}
