// Package standin lets tests have many GPUs without having any. It builds stand-ins for
// libcuda, NCCL, NVML and NVRTC, which really run kernels, on CPUs, and really move data
// between processes. Only tests may import it.
//
// They are stricter than the real libraries, to show the mistakes that one GPU hides.
// Given two or more GPUs, CUDA's number for one is NVML's only with CUDA_DEVICE_ORDER=PCI_BUS_ID, and
// with MUSTER_STANDIN_ORDERS_DIFFER not even then. A call is refused, with a line
// on stderr that starts "stand-in:", if its thread has no context, or if the context, stream,
// event, buffer, module and communicator that it involves are not all of one GPU.
//
// Their NCCL launches a non-blocking call only once it has been polled, and takes polls only from that call's thread.
// MUSTER_STANDIN_NCCL_VERSION sets its version, and with MUSTER_STANDIN_DIE_IN_NCCL_INIT creating a communicator is fatal.
// Ending one waits for the host's other ranks, and a GPU runs one call at a time. Communicators take GPU memory: see communicators.go.
//
// With MUSTER_STANDIN_PACE, events count 10 ms for each piece of work, NCCL takes 2 ms to send 64 KiB or more, and it logs
// its transports. MUSTER_STANDIN_SLOW_GPU then names a GPU that needs 13 ms, and MUSTER_STANDIN_SLOW_RAIL one that needs 120 ms to send to another host.
//
// MUSTER_STANDIN_CUDA_VERSION sets the driver's, such as 12040. With MUSTER_STANDIN_DEVICE_FILES=PREFIX, a process
// has no GPU N if its cgroup denies it the device file PREFIXN.
//
// Processes share memory from cuMemAlloc through CUDA IPC, unless they differ in MUSTER_STANDIN_IPC_NAMESPACE.
//
// Their NVRTC takes only what compiles for CPUs, and they load no other cubin.
// Of PTX they run only arithmetic, branches, and loads and stores of global memory.
package standin

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/internal/dl"
)

// What every stand-in GPU reports.
const (
	Name   = "Stand-in GPU"
	Memory = 16 << 30
	SMs    = 132
)

// IPCFile is the name under which /proc/PID/maps lists each allocation of cuMemAlloc that a process has made or mapped.
const IPCFile = "/memfd:stand-in-ipc"

// FirstMinor is the minor device number of the first of UUIDs. The others follow it.
const FirstMinor = 200

const (
	maxGPUs         = 16
	compilerPackage = "cuda/internal/compile"
)

// Env returns the variables to add to a process's environment, so that it and its children find
// that many GPUs. Different hosts have different GPUs. It skips the test where there is no Go.
//
// CUDA_VISIBLE_DEVICES is honoured, so a test should not pass on its own.
func Env(t testing.TB, gpus int, host string) []string {
	t.Helper()
	if gpus > maxGPUs {
		t.Fatalf("a stand-in host has at most %d GPUs", maxGPUs)
	}
	if _, err := exec.LookPath("go"); err != nil {
		t.Skipf("the stand-in GPUs are built from source: %v", err)
	}
	dir, err := built()
	if err != nil {
		t.Fatalf("build the stand-in GPUs: %v", err)
	}
	env := []string{"MUSTER_STANDIN_GPUS=" + strings.Join(UUIDs(gpus, host), ",")}
	for _, name := range []dl.Name{dl.CUDA, dl.NCCL, dl.NVML, dl.NVRTC} {
		env = append(env, name.Setting()+"="+filepath.Join(dir, "libstandin.so"))
	}
	return env
}

// Rerun gives a test the GPUs in its own process, which loads each library only once. It runs
// the test again in a new process with Env and the extra variables, and reports that run's failure.
// It returns true in the new process, where the test should go on, and false in the first.
func Rerun(t *testing.T, gpus int, host string, extra ...string) bool {
	t.Helper()
	const marker = "MUSTER_STANDIN_TEST"
	if os.Getenv(marker) == t.Name() {
		return true
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=3m", "-test.run="+pattern)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CUDA_VISIBLE_DEVICES=") })
	cmd.Env = slices.Concat(inherited, Env(t, gpus, host), extra, []string{marker + "=" + t.Name(), "MUSTER_CACHE_DIR=" + t.TempDir()})
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Errorf("on stand-in GPUs: %v\n%s", err, out)
	}
	return false
}

// UUIDs returns the UUIDs of a host's GPUs in NVML's order. CUDA's order starts at the second.
// Each four share a PCIe host bridge. Of those, NVLink joins the first to the third and the second to the fourth.
func UUIDs(gpus int, host string) []string {
	uuids := make([]string, gpus)
	for i := range uuids {
		uuids[i] = fmt.Sprintf("GPU-%08x-57a9-4d19-8000-%012x", crc32.ChecksumIEEE([]byte(host)), i)
	}
	return uuids
}

// built returns the folder of the stand-ins. Test binaries share it, until the sources change.
var built = sync.OnceValues(func() (string, error) {
	root, err := run(".", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/muster-gpu/muster")
	if err != nil {
		return "", err
	}
	version, err := digest(os.DirFS(root), "internal/testrig/standin", compilerPackage)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("muster-standin-%d-%s", os.Geteuid(), version))
	_ = os.Mkdir(dir, 0o755) // jobs of other accounts load it too
	var stat syscall.Stat_t
	if err := syscall.Lstat(dir, &stat); err != nil || int(stat.Uid) != os.Geteuid() {
		return "", fmt.Errorf("cannot make %s, or it is another user's", dir)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Join(dir, "libstandin.so")); err == nil {
		return dir, nil
	}
	return dir, build(root, dir)
})

// build makes one library that answers for all four, and renames it into place last.
func build(root, dir string) error {
	if _, err := run(root, "go", "build", "-o", filepath.Join(dir, "standinrtc"), "./"+compilerPackage+"/standinrtc"); err != nil {
		return err
	}
	sources, err := fs.Glob(os.DirFS(root), "internal/testrig/standin/c/*.c")
	if err != nil {
		return err
	}
	partial := filepath.Join(dir, "partial.so")
	flags := strings.Fields("-O2 -g -fwrapv -shared -fPIC -pthread -fvisibility=hidden -D_GNU_SOURCE -Wl,-z,nodelete -Wl,-Bsymbolic")
	if _, err := run(root, "cc", slices.Concat(flags, sources, []string{
		compilerPackage + "/grid.c", "-I" + compilerPackage, "-o", partial, "-ldl", "-lm",
		fmt.Sprintf("-DFOLDER=%q", dir), fmt.Sprintf("-DGPU_NAME=%q", Name), fmt.Sprintf("-DGPU_MEMORY=%dul", int64(Memory)),
		fmt.Sprintf("-DGPU_SMS=%d", SMs), fmt.Sprintf("-DMAX_GPUS=%d", maxGPUs),
	})...); err != nil {
		return err
	}
	return os.Rename(partial, filepath.Join(dir, "libstandin.so"))
}

func digest(root fs.FS, folders ...string) (string, error) {
	hash := sha256.New()
	for _, folder := range folders {
		err := fs.WalkDir(root, folder, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "testdata") {
				return err
			}
			text, err := fs.ReadFile(root, path)
			fmt.Fprintf(hash, "%s %d %s", path, len(text), text)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8]), nil
}

func run(dir, name string, args ...string) (string, error) {
	var problems strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = dir, &problems
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &problems)
	}
	return strings.TrimSpace(string(out)), nil
}
