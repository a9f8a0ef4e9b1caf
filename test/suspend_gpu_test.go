package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/job"
)

// These tests need the whole GPU, so none of them is parallel.

// newTrainingHost returns a node that offers all of a real GPU, and the path of a training script.
func newTrainingHost(t testing.TB) (*rig, realGPU, string) {
	return newTrainingHostWith(t, (*rig).startNode)
}

func newTrainingHostWith(t testing.TB, startNode func(r *rig, name string, args ...string)) (*rig, realGPU, string) {
	r, gpu := newGPURig(t)
	if err := exec.CommandContext(t.Context(), "python3", "-c", "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))").Run(); err != nil {
		gputest.Need(t, fmt.Errorf("and python3 with torch: %w", err))
	}
	r.env = append(r.env, "NCCL_DEBUG_FILE=/dev/stderr")
	r.startCoordinator()
	startNode(r, "a", "--gpus", gpu.UUID, "--cpus", "4", "--memory", "32G")
	script, err := filepath.Abs("testdata/losses_torch.py")
	r.must(err)
	return r, gpu, script
}

func (r *rig) losses(id string) []string {
	return slices.DeleteFunc(strings.Split(r.muster("logs", id), "\n"), func(line string) bool { return !strings.Contains(line, "loss ") })
}

// awaitMoreLosses returns once the job has taken another step.
func (r *rig) awaitMoreLosses(id string) {
	r.t.Helper()
	before := len(r.losses(id))
	r.awaitStatus(id, func(job.Status) bool { return len(r.losses(id)) > before })
}

func TestTrainingOnTheGPUGivesTheSameLossesThroughTwentySuspensions(t *testing.T) {
	r, gpu, script := newTrainingHostWith(t, (*rig).startOrdinaryNode)
	script = r.share(script, "losses.py")
	id := r.submit("--suspendable", "--gpus-per-node", "1", "python3", script)
	r.expectNotRoot(r.awaitStatus(id, allStarted))
	for round := range 20 {
		r.awaitMoreLosses(id)
		if round > 0 {
			r.muster("suspend", id)
		} else { // The other job leaves less than the training has, so it fits only if that has gone.
			fill := fmt.Sprintf("import torch; print(torch.ones(torch.cuda.mem_get_info()[0] - (256 << 20), dtype=torch.uint8, device='cuda').numel() > %d)", gpu.Memory-2<<30)
			r.expectLines(r.muster("run", "--priority", "1", "--gpus-per-node", "1", "python3", "-c", fill), "True")
		}
		r.muster("resume", id)
	}
	r.awaitMoreLosses(id)
	r.write("go", "")
	status := decode[job.Status](r, "wait", id)
	suspended := r.losses(id)
	plain := r.submit("--gpus-per-node", "1", "python3", script, strconv.Itoa(len(suspended)))
	r.muster("wait", plain)
	if want := r.losses(plain); status.Attempt != 0 || !slices.Equal(suspended, want) {
		t.Errorf("attempt %d had the losses\n%q, want\n%q", status.Attempt, suspended, want)
	}
}

// The copy is the job's own memory to the kernel. So its limit must make way, and the driver must have freed the copy before the limit is back.
func TestAJobWithMoreOnTheGPUThanItsMemoryLimitIsSuspended(t *testing.T) {
	r, _, _ := newTrainingHost(t)
	id := r.submit("--gpus-per-node", "1", "--memory", "2G", "python3", "-c", `import time, torch
kept = torch.ones(4 << 30, dtype=torch.uint8, device="cuda")
for _ in range(80):
    print("loss", kept.min().item())
    time.sleep(0.1)
assert kept.min().item() == 1`)
	r.awaitMoreLosses(id)
	r.muster("suspend", id)
	r.muster("resume", id)
	r.muster("wait", id)
	r.expectFirstAttempt(id)
}

func TestTwoRanksOfNCCLOnTheGPUAreNotSuspended(t *testing.T) {
	r, _, script := newTrainingHost(t)
	id := r.submit("--gpus-per-node", "1", "--nproc-per-node", "2", "--virtual-local-rank", "--grace", "1s", "python3", script)
	r.awaitMoreLosses(id)
	r.fails(job.ExitOther, "has an NCCL communicator", "suspend", id)
	r.awaitMoreLosses(id)
	r.expectRunsOn(id)
}

func TestRanksThatUseCUDAIPCOnTheGPUAreNotSuspended(t *testing.T) {
	r, _, _ := newTrainingHost(t)
	r.expectSharersRunOn(func(job.Status) {})
}

// A DataLoader's workers are forks, with copies of their parent's descriptors and no context. Independent ranks share nothing.
func TestForksAndIndependentRanksOnTheGPUAreSuspended(t *testing.T) {
	r, _, _ := newTrainingHost(t)
	id := r.submit("--gpus-per-node", "1", "--nproc-per-node", "2", "python3", "-c", `import os, torch
total = torch.zeros(1, device="cuda")
for batch in torch.utils.data.DataLoader(range(10**9), batch_size=1000, num_workers=2, pin_memory=True):
    total += batch.cuda(non_blocking=True).sum()
    print("loss", total.item()) if batch[0] % 100000 == 0 else None
    if os.path.exists("go"):
        break`)
	r.awaitLog(id, "[0] loss", 1)
	r.awaitLog(id, "[1] loss", 1)
	r.muster("suspend", id)
	r.muster("resume", id)
	r.awaitMoreLosses(id)
	r.write("go", "")
	r.muster("wait", id)
	r.expectFirstAttempt(id)
}

// BenchmarkSuspendingOnTheGPU suspends one training in turn through `muster suspend`, and with the driver's calls alone.
// It also reports what Muster may take: 1.2 times as long as those calls, plus 0.2 s.
func BenchmarkSuspendingOnTheGPU(b *testing.B) {
	r, _, script := newTrainingHost(b)
	id := r.submit("--gpus-per-node", "1", "python3", script)
	var ours, drivers float64
	for b.Loop() {
		r.awaitMoreLosses(id)
		pid := strconv.Itoa(r.status(id).Ranks[0].PID)
		seconds, err := strconv.ParseFloat(strings.TrimSpace(r.muster("exec", id, "--", "python3", filepath.Join(filepath.Dir(script), "time_checkpoint.py"), pid)), 64)
		r.must(err)
		r.awaitMoreLosses(id)
		start := time.Now()
		r.muster("suspend", id)
		ours, drivers = ours+time.Since(start).Seconds(), drivers+seconds
		r.muster("resume", id)
	}
	b.ReportMetric(ours/float64(b.N), "s/muster-suspend")
	b.ReportMetric(drivers/float64(b.N), "s/driver-calls")
	b.ReportMetric(1.2*drivers/float64(b.N)+0.2, "s/allowed")
	b.ReportMetric(0, "ns/op")
}
