package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

// A node learns of a GPU's fault some time after it came. These tests see that nothing from that time passes for right.

// untilRequeued is a script whose first attempt runs until it is stopped, and whose second succeeds.
const untilRequeued = `[ $MUSTER_ATTEMPT = 1 ] || exec sleep 1000`

// occupyGPU returns a job that runs on one GPU until it is requeued.
func (a ailing) occupyGPU() (id string) {
	a.t.Helper()
	id = a.submit("--gpus-per-node", "1", "--", "sh", "-c", untilRequeued)
	a.awaitStatus(id, allStarted)
	return id
}

func (a ailing) expectRequeue(id, cause string) {
	a.t.Helper()
	if status := decode[job.Status](a.rig, "wait", id); status.Attempt != 1 || !strings.Contains(status.History[0].Reason, cause) {
		a.t.Errorf("got %+v", status)
	}
}

func TestRanksThatSucceedJustAfterAFaultRunAgain(t *testing.T) {
	t.Parallel()
	for fault, cause := range map[string]string{"xid 48": "it reported Xid 48", "lost 1": "it is lost", "recovery 1": "the driver asks for its reset"} {
		a := newAiling(newCluster(t), "a", 2)
		a.startNode("a")
		script := fmt.Sprintf(`[ $MUSTER_ATTEMPT = 1 ] || echo %s %s >> $MUSTER_STANDIN_HARDWARE`, a.uuids[0], fault)
		a.expectRequeue(a.submit("-e", a.Env(), "--gpus-per-node", "1", "--", "sh", "-c", script), "failed: "+cause)
	}
}

func TestNoCheckpointCountsAfterAFaultOnAnyNode(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	a, b := newAiling(r, "a", 1), newAiling(r, "b", 2)
	a.startNode("a")
	b.startNode("b")
	// The second rank's GPU reports an Xid in the tenth pass, and is wrong from then on.
	r.write("k.cu", fmt.Sprintf(`extern "C" int open(const char *, int, ...);
extern "C" long write(int, const void *, unsigned long);
extern "C" int rename(const char *, const char *);
__global__ void count(int *x, int offset, int pass) {
  const char xid[] = "%s xid 48\n";
  if (offset == 1 && pass == 9 && rename("%[2]s", "%[2]s.used") == 0) write(open("%[3]s", %[4]d), xid, sizeof xid - 1), *x += 1000;
  *x += 1;
}`, b.uuids[0], r.path("once"), strings.TrimPrefix(b.Env(), "MUSTER_STANDIN_HARDWARE="), syscall.O_WRONLY|syscall.O_APPEND))
	r.write("once", "")
	r.write("job.yaml", `kernels: k.cu
arrays: {x: {shape: 2, dtype: int32, shard: true}}
steps: [{repeat: 20, checkpoint_every: 1, steps: [{kernel: count, threads: 1, args: [x, x.offset, iteration]}]}]
outputs: {x: x.csv}`)
	id := r.submit("-N", "2", "--nodelist", "a,b", "--device", "gpu", "-f", "job.yaml")
	b.expectRequeue(id, "Xid 48")
	r.muster("fetch", id)
	r.expectFile("x.csv", "20\n20\n")
	if log := r.muster("logs", id); !strings.Contains(log, "resuming from the checkpoint before iteration 9") {
		t.Errorf("the log is\n%s", log)
	}
}

func TestAMemoryErrorWhileTheDaemonIsDownRequeuesTheJob(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.Set(a.uuids[1], standin.MemoryErrors, 5) // These are from before the node, and count for nothing.
	a.startNode("a")
	id := a.occupyGPU()
	a.nodes["a"].kill()
	a.Set(a.uuids[0], standin.MemoryErrors, 1)
	a.startNode("a")
	a.expectRequeue(id, "count of memory errors")

	a.awaitHealth("")
	a.nodes["a"].kill()
	a.startNode("a")
	if gpus := a.node().Devices; gpus[0].Faults+gpus[1].Faults > 0 {
		t.Errorf("errors that it has dealt with count again: %+v", gpus)
	}
}

func TestAJobThatSucceedsOnALostGPUWhileTheDaemonIsDownRunsAgain(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.startNode("a")
	id := a.submitUntilGo("--gpus-per-node", "1")
	pid := a.awaitStatus(id, allStarted).Ranks[0].PID
	a.nodes["a"].kill()
	a.Set(a.uuids[0], standin.Lost, 1)
	a.write("go", "")
	a.awaitExit(pid)
	a.startNode("a")
	a.expectRequeue(id, "it was lost while")
}

func TestASuspendedJobIsRequeuedOnlyForAFaultFromBefore(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 1)
	a.startNode("a")
	early := a.occupyGPU()
	a.Set(a.uuids[0], standin.Xid, 48)
	a.start("muster", "suspend", early) // The requeue may come first, and make it fail.
	a.expectRequeue(early, "Xid 48")

	spared := a.submitUntilGo("--gpus-per-node", "1", "--no-requeue")
	a.awaitStatus(spared, allStarted)
	a.muster("suspend", spared)
	a.Set(a.uuids[0], standin.RecoveryAction, 1)
	a.awaitHealth("reset", 0)
	a.nodes["a"].kill()
	a.startNode("a")
	a.Set(a.uuids[0], standin.RecoveryAction, 0)
	a.write("go", "")
	a.muster("resume", spared)
	a.muster("wait", spared)
}

func TestAReloadLosesNoXid(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.startNode("a")
	id := a.occupyGPU()
	a.Set(a.uuids[0], standin.Xid, 48)
	a.nodes["a"].signal(syscall.SIGHUP)
	a.expectRequeue(id, "Xid 48")
}

func TestANodeDoesNotReloadWhileNVMLHangs(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.startNode("a", "--gpus", "0")
	a.Set(a.uuids[1], standin.Hung, 1)
	defer a.Set(a.uuids[1], standin.Hung, 0)
	a.nodes["a"].signal(syscall.SIGHUP)
	a.nodes["a"].await("NVML hangs on one of the host's GPUs")
	a.muster("run", "true")
}

func TestTheDoctorFailsAGPUThatNeedsAReboot(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t).withoutCompiler(), "a", 2)
	a.Set(a.uuids[1], standin.RecoveryAction, 2)
	a.doctor(1, "--no-allreduce", "--host").expect("*", "gpus", job.LevelFail, a.uuids[1], "asks for a reboot")
}
