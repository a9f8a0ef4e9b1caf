package test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

// ailing is a node of stand-in GPUs that a test can break.
type ailing struct {
	*rig
	*standin.Hardware
	name  string
	uuids []string
}

func newAiling(r *rig, name string, gpus int) ailing {
	r.showGPUs()
	hardware := standin.NewHardware(r.t)
	return ailing{r.with(standin.Env(r.t, gpus, name)...).with(hardware.Env()), hardware, name, standin.UUIDs(gpus, name)}
}

func (a ailing) node() job.Node {
	nodes := decode[[]job.Node](a.rig, "nodes")
	return nodes[slices.IndexFunc(nodes, func(n job.Node) bool { return n.Name == a.name })]
}

// awaitHealth waits until the GPUs with those numbers are out of service with those words, and all others are in service.
func (a ailing) awaitHealth(words string, out ...int) (node job.Node) {
	a.t.Helper()
	a.eventually(func() error {
		node = a.node()
		for i, gpu := range node.Devices[:node.GPUs()] {
			if sick := slices.Contains(out, i); sick != (gpu.Unhealthy != "") || sick && !strings.Contains(gpu.Unhealthy, words) {
				return fmt.Errorf("GPU %d of node %s has %q", i, a.name, gpu.Unhealthy)
			}
		}
		return nil
	})
	return node
}

func isWaitingForGPUs(status job.Status) bool { return status.ReasonCode == job.WaitsForGPUs }

func TestAGPUIsLostUnderAGang(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	a, b := newAiling(r, "a", 8), newAiling(r, "b", 8)
	a.startNode("a", "--cpus", "8")
	b.startNode("b", "--cpus", "8")
	gang := r.submit("-N", "2", "--gpus-per-node", "8", "--nproc-per-node", "8", "--", "sh", "-c", untilRequeued)
	r.awaitStatus(gang, allStarted)

	b.Set(b.uuids[3], standin.Lost, 1)
	b.awaitHealth("fallen off the bus", 3)
	a.awaitHealth("")
	status := r.awaitStatus(gang, isWaitingForGPUs)
	named := "GPU 3 of node b (" + b.uuids[3] + ") failed: it is lost"
	if f := status.Failure; f.Code != job.FailureGPU || f.Rank != 11 || f.Node != "b" || !strings.Contains(status.History[0].Reason, named) {
		t.Errorf("got %+v after %+v", f, status.History)
	}
	if shown := r.muster("status", gang) + r.muster("nodes"); !strings.Contains(shown, named) || !strings.Contains(shown, "unhealthy: it is lost") {
		t.Errorf("users see\n%s", shown)
	}
	r.stranger(r.addr).holding(r.muster("metrics-token")).await(200, "/metrics",
		`muster_device_healthy{device="gpu3",kind="gpu",node="b"} 0`, `muster_device_healthy{device="gpu4",kind="gpu",node="b"} 1`,
		`muster_device_faults_total{device="gpu3",kind="gpu",node="b"} 1`)

	// The other seven take work, also those that CUDA lists after the lost one.
	r.expectNCCL(7, "allreduce", "--nodelist", "b")

	if b.Reset(b.uuids[3]) == nil {
		t.Fatal("the stand-in lets a GPU be reset while it is in use")
	}
	r.muster("drain", "b", "--wait")
	if err := b.Reset(b.uuids[3]); err != nil {
		t.Fatalf("on a drained node: %v", err)
	}
	r.muster("undrain", "b")
	if status = decode[job.Status](r, "wait", gang); status.Attempt != 1 || len(status.Ranks) != 16 {
		t.Errorf("got %+v", status)
	}
}

func TestAnXidBlamesTheGPUOrTheProgram(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.startNode("a")
	// The rank reports the Xid itself, so that it has exited before the node's next reading.
	faulting := func(xid int, flags ...string) job.Status {
		script := fmt.Sprintf(`[ $MUSTER_ATTEMPT = 1 ] && exit; echo %s xid %d >> $MUSTER_STANDIN_HARDWARE; exit 3`, a.uuids[0], xid)
		return a.awaitStatus(a.submit(append(flags, "-e", a.Env(), "--gpus-per-node", "1", "--", "sh", "-c", script)...), func(s job.Status) bool { return s.State.Ended() })
	}
	status, reported := faulting(31), "GPU 0 of node a ("+a.uuids[0]+") reported Xid 31 (an illegal memory access)"
	if *status.ExitCode != 3 || !strings.Contains(status.Failure.Message, reported) || !slices.Equal(status.Notes, []job.Note{{Code: job.NoteXid, Message: reported}}) {
		t.Errorf("got %+v with %+v", status, status.Failure)
	}
	if gpu := a.node().Devices[0]; gpu.Faults != 0 || gpu.Unhealthy != "" {
		t.Errorf("the program's fault left %+v", gpu)
	}

	// A job that is being stopped hears of its Xids, but for the one that being stopped causes.
	script := fmt.Sprintf(`trap 'for n in 45 13; do echo %s xid $n >> $MUSTER_STANDIN_HARDWARE; done; exit 3' TERM; echo > trapped; %s`, a.uuids[0], waitForGo)
	id := a.submit("-e", a.Env(), "--gpus-per-node", "1", "--", "sh", "-c", script)
	a.awaitFile("trapped")
	a.muster("cancel", id)
	if notes := a.awaitStatus(id, func(s job.Status) bool { return s.State.Ended() }).Notes; len(notes) != 1 || !strings.Contains(notes[0].Message, "Xid 13") {
		t.Errorf("got %+v", notes)
	}

	a.Set(a.uuids[0], standin.Corrupting, 1)
	status = faulting(48)
	if status.State != job.Succeeded || status.Grants[0].GPUs[0].UUID != a.uuids[1] || !strings.Contains(status.History[0].Reason, "failed: it reported Xid 48") {
		t.Errorf("got %+v", status)
	}
	a.awaitHealth("could not be corrected); it failed its test: word 0 of its memory", 0)
	a.Set(a.uuids[0], standin.Corrupting, 0)
	a.awaitHealth("")

	if status = faulting(79, "--no-requeue"); status.State != job.Failed || status.Failure.Code != job.FailureGPU || status.Attempt != 0 {
		t.Errorf("got %+v with %+v", status, status.Failure)
	}
}

func TestJobsRunOnWhereTheirGPUAllowsIt(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 3)
	a.Set(a.uuids[2], standin.ComputeMode, 3)
	a.startNode("a", "--cpus", "3")
	var ids []string
	for range a.uuids[:2] {
		ids = append(ids, a.submitUntilGo("--gpus-per-node", "1", "--nproc-per-node", "2"))
	}
	ids = append(ids, a.submitUntilGo("--gpu-memory", "1G"))
	for _, id := range ids {
		status := a.awaitStatus(id, allStarted)
		if gpu := status.Grants[0].GPUs[0]; !gpu.Whole || (gpu.UUID == a.uuids[2]) != (len(status.Ranks) == 1) {
			t.Errorf("job %s has %+v", id, gpu)
		}
	}
	a.Set(a.uuids[0], standin.RecoveryAction, 4)
	a.Set(a.uuids[1], standin.RecoveryAction, 1)
	a.awaitHealth("asks for its reset", 0, 1)
	a.eventually(func() error {
		if !slices.ContainsFunc(ids, func(id string) bool { return len(a.status(id).History) > 0 }) {
			return errors.New("no job has been requeued")
		}
		return nil
	})
	a.write("go", "")
	var requeued []string
	for _, id := range ids {
		for _, past := range a.awaitStatus(id, func(s job.Status) bool { return s.State == job.Succeeded || isWaitingForGPUs(s) }).History {
			requeued = append(requeued, past.Reason)
		}
	}
	if len(requeued) != 1 || !strings.Contains(requeued[0], a.uuids[1]) {
		t.Errorf("jobs were requeued for %q", requeued)
	}
}

func TestANodeStartsBeforeFabricManagerAndBesideBadGPUs(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 4)
	a.Set(a.uuids[0], standin.Lost, 1)
	a.Set(a.uuids[2], standin.MIG, 1)
	a.Set(a.uuids[0], standin.NoFabric, 1)
	a.startNode("a", "--gpu-memory", "100%")
	node := a.awaitHealth("nvidia-fabricmanager", 0, 1)
	if notices := strings.Join(node.Notices, "; "); node.GPUs() != 2 || !strings.Contains(notices, "GPU 0 is left out: open it: GPU is lost; GPU 2 is left out: it is in MIG mode") {
		t.Fatalf("got %+v", node)
	}
	a.muster("run", "true")
	id := a.submit("--nproc-per-node", "gpu", "true")
	a.awaitStatus(id, isWaitingForGPUs)

	a.Set(a.uuids[0], standin.NoFabric, 0)
	if status := decode[job.Status](a.rig, "wait", id); status.Attempt != 0 || len(status.Ranks) != 2 {
		t.Errorf("got %+v", status)
	}
	node = a.node()
	if gpu := node.Devices[1]; node.NCCL == "" || gpu.SMs == 0 || gpu.MemoryBudget > standin.Memory-1<<30 || gpu.MemoryBudget < standin.Memory-6<<30 {
		t.Errorf("got %+v", node)
	}
}

func TestAGPUWithoutMemoryOfItsOwnSharesTheHosts(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 1)
	a.Set(a.uuids[0], standin.Unified, 1)
	if total := a.hostMemory(); total < 4<<30 {
		t.Skipf("the host has only %d bytes", total)
	}
	a.start("node", "--join", a.addr, "--name", "a", "--memory", "100%").await("is ready")
	gpu, host := a.node().Devices[0], a.node().Devices[1]
	if gpu.MemoryBudget <= 0 || gpu.MemoryBudget+host.MemoryBudget >= a.hostMemory() || gpu.Unhealthy != "" {
		t.Errorf("of %d bytes it offers %+v and %+v", a.hostMemory(), gpu, host)
	}
}

func (r *rig) hostMemory() (bytes int64) {
	info, _ := os.ReadFile("/proc/meminfo")
	if _, err := fmt.Sscanf(string(info), "MemTotal: %d kB", &bytes); err != nil {
		r.t.Fatal(err)
	}
	return bytes << 10
}

// Numbers in CUDA_VISIBLE_DEVICES take CUDA to read, and the daemon must not start it.
func TestADrainedNodeThatHasACUDAMaskLetsGoToo(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.with("CUDA_VISIBLE_DEVICES=0").startNode("a")
	a.muster("drain", "a", "--wait")
	if err := a.Reset(a.uuids[1]); err != nil || a.node().GPUs() != 1 {
		t.Errorf("got %v and %+v", err, a.node())
	}
}

func TestAProgramsXidBlamesNoRealGPU(t *testing.T) {
	r, gpu := newGPURig(t)
	r.startCoordinator()
	r.startNode("a", "--gpus", gpu.UUID)
	r.writeCountingJob()
	r.fails(1, "kernel poke faulted", "run", "--device", "gpu", "-f", "count/fault.yaml")
	r.muster("run", "--device", "gpu", "-f", "count/job.yaml")
	if device := decode[[]job.Node](r, "nodes")[0].Devices[0]; device.Faults > 0 {
		t.Errorf("the program's fault left %+v", device)
	}
	if !strings.Contains(r.nodes["a"].stderr.String(), "a GPU has reported an error") {
		t.Skip("NVML reports no Xids here, as in some sandboxes")
	}
	if status := decode[job.Status](r, "status", "1"); !slices.ContainsFunc(status.Notes, func(note job.Note) bool { return note.Code == job.NoteXid }) {
		t.Errorf("got %+v", status)
	}
}

func TestADrainedNodeClosesARealGPU(t *testing.T) {
	r, gpu := newGPURig(t)
	r.startCoordinator()
	r.startNode("a", "--gpus", gpu.UUID, "--gpu-memory", "100%")
	r.expectKMeans()
	r.muster("drain", "a", "--wait")
	if open := r.shell(fmt.Sprintf("ls -l /proc/%d/fd", r.nodes["a"].cmd.Process.Pid)); strings.Contains(open, "/dev/nvidia") {
		t.Errorf("the drained node has open:\n%s", open)
	}
	r.muster("undrain", "a")
	r.expectKMeans()
	if node := decode[[]job.Node](r, "nodes")[0]; node.Devices[0].Faults > 0 || !node.GPUsOpen {
		t.Errorf("got %+v", node)
	}
}

func TestTheDoctorNamesAGPUThatFailsOnlyOnceItIsUsed(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t).withoutCompiler(), "a", 2)
	a.Set(a.uuids[1], standin.Corrupting, 1)
	a.startNode("a")
	a.doctor(1).expect("a", "node", job.LevelFail, a.uuids[1]+" takes no jobs", "word 0 of its memory")
}

func TestTheDoctorFailsAGPUThatWasLostBeforeItsNodeStarted(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t).withoutCompiler(), "a", 2)
	a.Set(a.uuids[0], standin.Lost, 1)
	a.startNode("a")
	a.startNode("without", "--gpus", "1")
	found := a.doctor(1, "--no-allreduce")
	found.expectFailures("a gpus")
	if warned := found.warnings("node"); len(warned) > 0 {
		t.Errorf("it also warns of %q", warned)
	}
	a.doctor(1, "--no-allreduce", "--host").expect("*", "gpus", job.LevelFail, "GPU 0 is left out", "reboot the host")
}

func TestAGPUThatFailedItsWorkersTestStaysOutAcrossRestarts(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.Set(a.uuids[0], standin.Corrupting, 1)
	a.startNode("a")
	a.muster("bench", "allreduce", "--device", "gpu", "--nproc-per-node", "gpu", "-e", "8", "-n", "1")
	if gpu := a.awaitHealth("self-test", 0).Devices[0]; gpu.Faults != 1 {
		t.Errorf("got %+v", gpu)
	}

	// Another GPU's fault is stored while this one is not offered.
	a.nodes["a"].kill()
	a.startNode("a", "--gpus", "1")
	a.Set(a.uuids[1], standin.ComputeMode, 2)
	a.awaitHealth("PROHIBITED", 0)
	a.nodes["a"].kill()
	a.startNode("a")
	if gpu := a.awaitHealth("", 0, 1).Devices[0]; !strings.Contains(gpu.Unhealthy, "self-test") {
		t.Errorf("got %+v", gpu)
	}
}

func TestAJobThatMayNotBeRequeuedFailsWithItsWorkersTest(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 1)
	a.Set(a.uuids[0], standin.Corrupting, 1)
	a.startNode("a")
	a.writeCountingJob()
	status := a.awaitStatus(a.submit("-f", "count/job.yaml", "--device", "gpu", "--no-requeue"), func(s job.Status) bool { return s.State.Ended() })
	if status.State != job.Failed || status.Failure.Code != job.FailureGPU || !strings.Contains(status.Failure.Message, "self-test") {
		t.Errorf("got %+v with %+v", status, status.Failure)
	}
}

func TestAnUndrainedNodeOffersOnlyTheGPUsThatItHasReadAgain(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 3)
	a.startNode("a", "--cpus", "3")
	undrainLeavesOut := func(gpu int) {
		t.Helper()
		id := a.submit("--nproc-per-node", "gpu", "true")
		a.muster("undrain", "a")
		status := decode[job.Status](a.rig, "wait", id)
		if gpus := status.Grants[0].GPUs; status.Attempt != 0 || len(gpus) != 2 || gpus[0].UUID == a.uuids[gpu] || gpus[1].UUID == a.uuids[gpu] {
			t.Fatalf("got %+v", status)
		}
	}
	a.muster("drain", "a", "--wait")
	a.Set(a.uuids[0], standin.RecoveryAction, 4)
	undrainLeavesOut(0)

	a.Set(a.uuids[2], standin.Hung, 1)
	defer a.Set(a.uuids[2], standin.Hung, 0)
	a.Set(a.uuids[0], standin.RecoveryAction, 0)
	a.awaitHealth("") // That takes longer than the node leaves between its readings, so one of them now hangs.
	drain := a.start("muster", "drain", "a", "--wait").await("NVML hangs on GPU 2")
	undrainLeavesOut(2)
	drain.expect(0)
	a.awaitHealth("NVML hangs", 2)
	if log := a.nodes["a"].output(); strings.Contains(log, "cannot tell how CUDA numbers") {
		t.Errorf("the job waited for NVML:\n%s", log)
	}
	a.nodes["a"].signal(syscall.SIGTERM)
	a.nodes["a"].expect(0)
}

func TestAGPUHasNvidiaSMIsNumberEverywhere(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 4)
	a.startNode("a", "--gpus", "1,3")
	a.Set(a.uuids[3], standin.Lost, 1)
	a.awaitHealth("fallen off the bus", 1)
	if shown := a.muster("nodes"); !regexp.MustCompile(`gpu 1 .*\n *gpu 3 .*unhealthy`).MatchString(shown) {
		t.Errorf("users see\n%s", shown)
	}
	a.stranger(a.addr).holding(a.muster("metrics-token")).await(200, "/metrics",
		`muster_device_healthy{device="gpu1",kind="gpu",node="a"} 1`, `muster_device_healthy{device="gpu3",kind="gpu",node="a"} 0`)
}

func TestAGPUOnWhichNVMLHangsHidesNoOtherFault(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 3)
	a.startNode("a")
	a.muster("run", "--gpus-per-node", "1", "true")
	a.Set(a.uuids[0], standin.Hung, 1)
	defer a.Set(a.uuids[0], standin.Hung, 0)
	a.awaitStatus(a.submit("--gpus-per-node", "1", "true"), func(s job.Status) bool { return s.State == job.Running }) // Its start asks NVML too.
	a.Set(a.uuids[1], standin.RecoveryAction, 1)
	a.awaitHealth("asks for its reset", 1)
	a.Set(a.uuids[2], standin.Corrupting, 1)
	a.Set(a.uuids[2], standin.Xid, 48)
	a.awaitHealth("", 1, 2)
}

func TestANewDaemonPicksUpTheGPUsFaults(t *testing.T) {
	t.Parallel()
	a := newAiling(newCluster(t), "a", 2)
	a.startNode("a")
	a.Set(a.uuids[0], standin.Corrupting, 1)
	a.Set(a.uuids[0], standin.Xid, 48)
	a.awaitHealth("Xid 48", 0)
	id := a.occupyGPU()

	a.nodes["a"].kill()
	a.Set(a.uuids[1], standin.Lost, 1)
	a.startNode("a")
	if node := a.node(); node.GPUs() != 1 || !strings.Contains(node.Devices[0].Unhealthy, "Xid 48") {
		t.Errorf("got %+v", node)
	}
	if f := a.awaitStatus(id, isWaitingForGPUs).Failure; f.Code != job.FailureGPU || !strings.Contains(f.Message, a.uuids[1]) {
		t.Errorf("got %+v", f)
	}
	a.Set(a.uuids[0], standin.Corrupting, 0)
	a.muster("wait", id)
}
