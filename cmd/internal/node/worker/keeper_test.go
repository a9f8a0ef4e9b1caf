package worker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/internal/rendezvous"
)

const (
	oneInt   = "arrays: {x: {shape: [1], dtype: int32}}\nsteps:\n"
	harmless = oneInt + "  - {kernel: stray, threads: 1, args: [x, 0]}\n"
	faulty   = harmless + "  - {kernel: stir, threads: 1, args: [x, 1, 0, 0]}\n  - {kernel: stray, threads: 1, args: [x, 1e15]}\n"
	stuck    = oneInt + "  - print: x\n  - {kernel: spin, threads: 1, args: [x]}\n"
	// waiting never ends, and runs no kernel.
	waiting = oneInt + "  - print: x\n  - {repeat: 1e15, steps: [{zero: x}]}\n"
)

func (r *rig) expectState(generation int) {
	r.Helper()
	if got := r.keepers[0].State(); got != (State{Generation: generation}) {
		r.Fatalf("got %+v, want a healthy generation %d", got, generation)
	}
}

func (a *attempt) expectBystander(suspect bool) {
	a.Helper()
	if got := a.wait(); got.Code == 0 || !got.Blameless || got.Suspect != suspect {
		a.Fatalf("got %+v, want it blameless, and suspect: %v", got, suspect)
	}
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestFaultBlamesOnlyItsJob(t *testing.T) {
	onEachDevice(t, 1, func(r *rig) {
		bystander := r.start(r.write(waiting), shape{}).awaitPrint()
		r.Log(r.start(r.write(faulty), shape{}).fail("kernel stray faulted"))
		bystander.expectBystander(false)
		r.eventually("the next generation starts unasked", func() bool { return r.keepers[0].State().Generation == 2 })
		r.start(r.write(harmless), shape{}).succeed()
		r.expectState(2)
	})
}

func TestAssertSaysWhatFailed(t *testing.T) {
	onEachDevice(t, 1, func(r *rig) {
		a := r.start(r.write("steps: [{kernel: insist, grid: 1, block: 1, args: [3]}]"), shape{})
		if said := a.fail("kernel insist faulted").Message + a.output(); !strings.Contains(said, "number == 4") {
			r.Errorf("got %s", said)
		}
	})
}

func TestStuckKernelIsKilled(t *testing.T) {
	onEachDevice(t, 1, func(r *rig) {
		polite := r.start(r.write(waiting), shape{ranks: 2}).awaitPrint()
		polite.stop()
		polite.fail("stopped")
		r.expectState(1)

		bystander := r.start(r.write(waiting), shape{}).awaitPrint()
		// Nothing shows that the kernel has started, and a job that is stopped before then ends in peace.
		r.eventually("Run returns with the worker gone", func() bool {
			culprit := r.start(r.write(stuck), shape{graceless: true}).awaitPrint()
			culprit.stop()
			culprit.fail("")
			return !alive(culprit.pid)
		})
		bystander.expectBystander(false)
		r.start(r.write(harmless), shape{}).succeed()
		r.expectState(2)
	})
}

func TestSharersRunSideBySideOnGPUPartitions(t *testing.T) {
	r := newGPURig(t, 1)
	share := shape{sms: 16, streams: 2, memory: 20_000, hostMemory: 1 << 20}
	other := r.start(r.write(waiting), share).awaitPrint()
	path, want := r.writeStirring(1001, false)
	streamed := r.start(path, share).expect(want)
	const replayed = oneInt + "  - {repeat: 50, steps: [{kernel: scale<int>, grid: 1, args: [x, 1, 3]}, {kernel: scale<int>, grid: 1, args: [x, 1, -1]}]}\noutputs: {x: x.csv}"
	r.start(r.write(replayed), share).expect(map[string]string{"x.csv": "100\n"})
	other.stop()
	if other.fail("stopped"); other.pid != streamed.pid {
		t.Error("the jobs had different workers")
	}
}

func TestKilledWorker(t *testing.T) {
	r := newRig(t, rendezvous.CPU, 1)
	alone := r.start(r.write(waiting), shape{}).awaitPrint()
	r.must(unix.Kill(alone.pid, unix.SIGKILL))
	if exit := alone.fail("killed by SIGKILL"); exit.Code != 137 {
		t.Errorf("got %+v", exit)
	}
	first, second := r.start(r.write(waiting), shape{}).awaitPrint(), r.start(r.write(waiting), shape{}).awaitPrint()
	r.must(unix.Kill(first.pid, unix.SIGKILL))
	first.expectBystander(true)
	second.expectBystander(true)
}

func TestFrozenWorkerIsKilled(t *testing.T) {
	r := newRig(t, rendezvous.CPU, 1)
	a := r.start(r.write(waiting), shape{graceless: true}).awaitPrint()
	r.must(unix.Kill(a.pid, unix.SIGSTOP))
	r.eventually("it is frozen", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", a.pid))
		return strings.Contains(string(stat), ") T ")
	})
	a.stop()
	a.fail("did not stop within")
}

func TestSeveralSuspectsAreAllRetried(t *testing.T) {
	why := poisoned(&fault{Cause: "bad address", Suspects: []suspect{{1, []string{"a", "b"}}, {2, []string{"c"}}}})
	if exit := why.exit(&run{id: 1}, 3); !exit.Blameless || !exit.Suspect || !strings.Contains(exit.Message, "a or b") {
		t.Errorf("a suspect got %+v", exit)
	}
	if exit := why.exit(&run{id: 3}, 3); !exit.Blameless || exit.Suspect {
		t.Errorf("a job with no kernel running got %+v", exit)
	}
}

func TestCPUsNameTheCulpritAmongRunningKernels(t *testing.T) {
	r := newRig(t, rendezvous.CPU, 1)
	bystander := r.start(r.write(stuck), shape{}).awaitPrint()
	r.start(r.write(faulty), shape{}).fail("kernel stray faulted: illegal memory access")
	bystander.expectBystander(false)
}

func TestHealthFollowsTheSelfTest(t *testing.T) {
	r := newRig(t, rendezvous.CPU, 1)
	keeper := r.keepers[0]
	budget := keeper.config.Budget
	keeper.config.Budget = 16 // The self-test cannot allocate its buffer.
	r.start(r.write(harmless), shape{}).expectBystander(false)
	if state := keeper.State(); !strings.Contains(state.Unhealthy, "self-test") {
		t.Fatalf("got %+v", state)
	}
	keeper.mu.Lock()
	keeper.config.Budget = budget
	keeper.mu.Unlock()
	r.eventually("a later test clears it", func() bool { return keeper.State().Unhealthy == "" })
	r.start(r.write(harmless), shape{}).succeed()
}

func TestEvict(t *testing.T) {
	r := newRig(t, rendezvous.CPU, 1)
	a := r.start(r.write(harmless), shape{})
	a.succeed()
	r.must(r.keepers[0].Evict(t.Context()))
	if alive(a.pid) {
		t.Fatal("the worker is still there")
	}
	r.start(r.write(harmless), shape{}).succeed()
	r.expectState(2)
}

func TestOtherNCCLSettingsNeedAnotherGPUWorker(t *testing.T) {
	r := newGPURig(t, 2)
	for _, s := range []shape{{ranks: 2, nodes: 2}, {env: []string{"NCCL_ALGO=Ring"}}, {ranks: 2, nodes: 2, env: []string{"NCCL_ALGO=Ring"}}} {
		r.start(r.write(harmless), s).succeed()
	}
	r.expectState(2)
}

func TestWorkerDiesWithItsNode(t *testing.T) {
	const role = "MUSTER_TEST_NODE"
	if os.Getenv(role) != "" {
		r := newRig(t, rendezvous.CPU, 1)
		fmt.Println(r.start(r.write(stuck), shape{}).awaitPrint().pid)
		r.must(unix.Kill(os.Getpid(), unix.SIGKILL))
	}
	node := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	node.Env = append(os.Environ(), role+"=1", "TMPDIR="+t.TempDir(), "GOTMPDIR=")
	output, err := node.Output()
	var pid int
	if _, scanErr := fmt.Sscan(string(output), &pid); scanErr != nil {
		t.Fatal(errors.Join(err, scanErr), string(output))
	}
	(&rig{T: t}).eventually("the worker has gone", func() bool { return !alive(pid) })
}
