package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/internal/testrig/pythontest"
	"github.com/muster-gpu/muster/internal/testrig/standin"
)

// These are the Python package's tests on GPUs. python/tests has the others.

func (r *rig) fromCheckout(path string) string {
	absolute, err := filepath.Abs(filepath.Join(checkout, path))
	r.must(err)
	return absolute
}

// installPython unpacks the wheel in MUSTER_TEST_WHEEL, or else a new one, and returns the variable with which Python finds it.
func (r *rig) installPython(t *testing.T, python string) string {
	t.Helper()
	wheel := os.Getenv("MUSTER_TEST_WHEEL")
	if wheel == "" {
		wheel = r.path("built.whl")
		inCheckout(t, `mv "$("$PYTHON" python/build_wheel.py "$OUT")" "$OUT/built.whl"`, "PYTHON="+python, "OUT="+r.dir)
	}
	r.start(python, "-m", "zipfile", "-e", wheel, r.path("installed")).expect(0)
	return "PYTHONPATH=" + r.path("installed") + ":" + r.fromCheckout("python/tests")
}

// runPython runs a script of the checkout as a job. path comes from installPython.
func (r *rig) runPython(python, path, flags, script string, arguments ...string) string {
	r.t.Helper()
	return r.muster(slices.Concat(strings.Fields("run --time 4m "+flags), []string{"-e", path, "--", python, "-B", r.fromCheckout(script)}, arguments)...)
}

// checkArrays runs two ranks, which make calls on GPU arrays.
func (r *rig) checkArrays(python, path, flags string) {
	r.t.Helper()
	r.expectLines(r.runPython(python, path, flags, "test/testdata/dlpack_gpu.py", r.t.TempDir()), "[0] checked", "[1] checked")
}

func TestPythonsCollectivesOnStandIns(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the wheel")
	}
	t.Parallel()
	needCheckout(t)
	python, r := pythontest.Need(t), newCluster(t)
	r.showGPUs()
	r = r.with(standin.Env(t, 2, "a")...)
	r.startNode("a")
	path := r.installPython(t, python)
	r.checkArrays(python, path, "--gpus-per-node 2 -e MUSTER_STANDIN_GPUS")
	r.checkArrays(python, path, "--gpus-per-node 1 --nproc-per-node 2 -e MUSTER_STANDIN_GPUS -e "+withoutNCCL)
}

// withoutNCCL shows that ranks on one GPU use CUDA IPC, since any other way would fail.
const withoutNCCL = "MUSTER_LIBNCCL=/nonexistent"

func needTorchOnTheGPU(t *testing.T) (_ *rig, _ realGPU, python string) {
	r, gpu := newGPURig(t)
	python, err := pythontest.Find("torch")
	gputest.Need(t, err)
	r.env = append(r.env, "NCCL_DEBUG_FILE=/dev/stderr") // or NCCL_DEBUG would print among the results
	return r, gpu, python
}

func TestPythonsCollectivesOnTheGPU(t *testing.T) {
	t.Parallel()
	for name, variable := range map[string]string{"IPC": withoutNCCL, "NCCL": "MUSTER_CUDA_IPC=0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gpu, python := needTorchOnTheGPU(t)
			r.startCoordinator()
			r.startNode("a", "--gpus", gpu.UUID, "--gpu-memory", "32G", "--cpus", "4", "--memory", "16G")
			path, flags := r.installPython(t, python), "--gpus-per-node 1 --nproc-per-node 2 -e "+variable
			r.checkArrays(python, path, flags)
			r.expectLines(r.runPython(python, path, flags, "python/tests/torch_checks.py", "cuda"), "[0] checked on cuda", "[1] checked on cuda")
		})
	}
}

func TestTheBackendTrainsOnASharedGPU(t *testing.T) {
	t.Parallel()
	const script = "test/testdata/shared_gpu_torch.py"
	for name, flags := range map[string]string{
		"one node":            "--local 1 --nproc-per-node 4",
		"two nodes":           "--local 2",
		"expandable segments": "--local 1 --nproc-per-node 2 -e PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, gpu, python := needTorchOnTheGPU(t)
			r = r.with("CUDA_VISIBLE_DEVICES=" + gpu.UUID)
			r.expectLines(r.runPython(python, r.installPython(t, python), flags+" --gpus-per-node 1 -e "+withoutNCCL, script), "[0] trained")
		})
	}
	t.Run("torchrun", func(t *testing.T) {
		t.Parallel()
		r, _, python := needTorchOnTheGPU(t)
		_, port, _ := strings.Cut(freeLoopbackAddr(), ":")
		run := r.with(r.installPython(t, python), withoutNCCL, "PYTHONDONTWRITEBYTECODE=1").start(python, "-m", "torch.distributed.run",
			"--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", port, r.fromCheckout(script))
		r.expectLines(run.expect(0).stdout.String(), "trained")
	})
}
