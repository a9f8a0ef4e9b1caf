package test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/job"
)

// processState returns a process's letter in /proc, or "" if it has ended.
func processState(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, found := strings.Cut(string(status), "State:\t")
	if !found || rest[0] == 'Z' {
		return ""
	}
	return rest[:1]
}

func (r *rig) awaitProcessState(pid int, want string) {
	r.t.Helper()
	r.eventually(func() error {
		if got := processState(pid); got != want {
			return fmt.Errorf("process %d is in the state %q, want %q", pid, got, want)
		}
		return nil
	})
}

// A frozen coordinator gives no orders, and its port refuses nothing. One node cannot tell that from a cut cable.
func TestRanksArePausedWithoutALease(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	continued := r.submit("--", "sh", "-c", `setsid sleep 1000 & echo $! >child; `+untilGo)
	child := r.awaitPID("child")
	r.coordinator.signal(syscall.SIGSTOP)
	r.awaitProcessState(child, "T")
	r.write("go", "")
	r.coordinator.signal(syscall.SIGCONT)
	r.muster("wait", continued)
	r.expectLines(r.muster("logs", continued), "after 0", "before")
}

func TestPausedRanksAreKilledWithoutRunningAgain(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	id := r.submit("--time", "8s", "--", "sh", "-c", `trap 'echo >ran' TERM CONT HUP; sleep 1000 & echo $! >child; wait`)
	child := r.awaitPID("child")
	r.coordinator.signal(syscall.SIGSTOP)
	r.awaitProcessState(child, "T")
	_ = os.Remove(r.path("ran")) // on a busy host the lease may have run out before
	r.awaitProcessState(child, "")
	r.coordinator.signal(syscall.SIGCONT)
	r.fails(job.ExitOther, "time limit", "wait", id)
	r.start("test", "-e", "ran").expect(1)
}

func TestRanksWithoutADaemonArePausedAndThenKilled(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	id := r.submit("--", "sh", "-c", untilRequeued)
	pid := r.awaitStatus(id, allStarted).Ranks[0].PID
	r.nodes["a"].kill()
	r.awaitStatus(id, func(s job.Status) bool { return s.State == job.Queued })
	if state := processState(pid); state != "T" && state != "" {
		t.Errorf("the job is queued again, and its rank is in the state %s", state)
	}
	r.awaitProcessState(pid, "")
	r.startNode("a")
	r.muster("wait", id)
}

func TestAStoppedCoordinatorPausesNoJobAndTheTimeLimitHolds(t *testing.T) {
	t.Parallel()
	r := newRig(t).serveNodes([]string{"a", "b"}, "--node-timeout", "10s") // which a daemon's restart fits into
	id := r.submit("-N", "2", "--time", "14s", "--", "sh", "-c", `trap 'echo $$ >term$RANK; exit' TERM; sleep 1000 & wait`)
	ranks := r.awaitStatus(id, allStarted).Ranks
	r.coordinator.kill()
	r.nodes["a"].kill()
	r.start("node", "--join", r.addr, "--name", "a", "--cpus", "2", "--memory", "1G")
	// A paused rank would get no SIGTERM. No lease of the coordinator's lasts until the limit.
	r.awaitFile("term0")
	r.awaitFile("term1")
	r.awaitProcessState(ranks[0].PID, "")
	r.startCoordinator()
	r.fails(job.ExitOther, "time limit", "wait", id)
}

func TestNodesThatVouchForEachOtherRunOnWithoutTheCoordinator(t *testing.T) {
	t.Parallel()
	r := newRig(t).serveNodes([]string{"a", "b"}, "--node-timeout", "9s")
	const longerThanALease = 9 * time.Second
	id := r.submit("--", "sh", "-c", fmt.Sprintf(`%s; sleep %v; echo >finished`, waitForGo, longerThanALease.Seconds()))
	r.awaitStatus(id, allStarted)
	r.coordinator.signal(syscall.SIGSTOP)
	r.write("go", "")
	r.awaitFile("finished")
	r.coordinator.signal(syscall.SIGCONT)
	r.muster("wait", id)
	r.expectFirstAttempt(id)
}

func TestALateResultIsAccepted(t *testing.T) {
	t.Parallel()
	r := newRig(t).serveNodes([]string{"a"}, "--node-timeout", "6s") // which the rank's end fits into
	id := r.submit("--", "sh", "-c", untilGo)
	r.awaitStatus(id, allStarted)
	r.nodes["a"].kill()
	r.write("go", "")
	r.awaitStatus(id, func(s job.Status) bool { return s.State == job.Queued })
	r.startNode("a")
	r.muster("wait", id)
	r.expectLines(r.muster("logs", id), "after 0", "before")
}

func TestAKernelJobGoesBackToItsCheckpointWithoutALeaseOrADaemon(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	r.write("gate.cu", gateKernel)
	r.write("gate.yaml", gatedJob)
	r.write("gate.npy", gateHeader+strings.Repeat("\x01", 20000))
	run := r.start("muster", "run", "-f", "gate.yaml").await("passes = 100\n")
	r.coordinator.signal(syscall.SIGSTOP)
	r.nodes["a"].await("its node had lost touch with the coordinator")
	r.coordinator.signal(syscall.SIGCONT)
	run.await("resuming from the checkpoint")

	before := r.awaitStatus("1", allStarted).Attempt
	r.nodes["a"].signal(syscall.SIGHUP)
	r.awaitStatus("1", func(s job.Status) bool { return s.Attempt > before && allStarted(s) })
	r.muster("cancel", "1")
	run.expect(job.ExitOther, "cancelled")
}
