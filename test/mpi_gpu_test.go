package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/dl"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

// expectNCCLOverMPI runs reduce_nccl_mpi.c on two nodes. The time limit turns a hang into a failure that shows how far it came.
func (r *rig) expectNCCLOverMPI(command ...string) {
	r.t.Helper()
	run := r.start("muster", append([]string{"run", "-N", "2", "--gpus-per-node", "1", "--time", "15s", "--grace", "1s",
		"-e", "NCCL_DEBUG=WARN", "-e", "NCCL_DEBUG_FILE=/dev/stderr", "--"}, command...)...)
	code := run.wait()
	r.t.Logf("exit code %d\n%s", code, run.output())
	lines := sortedLines(run.stdout.String())
	if code != 0 || !slices.Contains(lines, "[0] rank 0 of 2, sum 3, 0 wrong") || !slices.Contains(lines, "[1] rank 1 of 2, sum 3, 0 wrong") {
		r.t.Errorf("no checked allreduce:\n%s\n%s\n%s", r.muster("status", "1"), r.nodes["a"], r.nodes["b"])
	}
}

func TestGPUMPITradesAnNCCLID(t *testing.T) {
	r, gpu := newGPURig(t)
	kit := mpiKits()[0]
	if _, err := exec.LookPath(kit.compiler[0]); err != nil {
		kit.compiler = []string{"mpicc"}
	}
	program, err := kit.build(r, "reduce_nccl_mpi.c")
	gputest.Need(t, err)
	nccl, err := dl.Open(dl.NCCL)
	gputest.Need(t, err)
	if err := leaveNetwork(t); gputest.Required() && err != nil {
		t.Logf("the nodes meet on the host's own loopback: %v", err)
	} else {
		gputest.Need(t, err)
	}
	r.startCoordinator()
	for _, name := range []string{"a", "b"} {
		r.startNode(name, "--gpus", gpu.UUID, "--gpu-memory", "4G")
	}
	r.expectNCCLOverMPI(program, "libcuda.so.1", nccl.Path())
}

func TestMPITradesAnNCCLIDOnStandIns(t *testing.T) {
	t.Parallel()
	gpu := standin.Env(t, 1, "shared")
	_, library, _ := strings.Cut(gpu[len(gpu)-1], "=") // one file stands in for all the libraries
	r := newMPIRig(t)
	program := mpiKits()[0].mustBuild(r, "reduce_nccl_mpi.c")
	r.showGPUs()
	r.with(gpu...).serveNodes([]string{"a", "b"}).expectNCCLOverMPI("env", gpu[0], program, library, library)
}
