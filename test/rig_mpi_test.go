package test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var mpiPrefixes = flag.String("mpi", "", "also test the MPIs installed in these `PREFIXES`, separated by commas")

// mpiKit is an installation of MPI.
type mpiKit struct {
	name     string
	compiler []string // all but the source and the output
	launcher string
}

// mpiKits lists Debian's two, whether or not they are installed, and those of the flag.
func mpiKits() []mpiKit {
	kits := []mpiKit{{"openmpi", []string{"mpicc.openmpi"}, "mpirun.openmpi"}, {"mpich", []string{"mpicc.mpich"}, "mpiexec.mpich"}}
	for prefix := range strings.FieldsFuncSeq(*mpiPrefixes, func(r rune) bool { return r == ',' }) {
		compiler := []string{"cc", "-I" + prefix + "/include", "-L" + prefix + "/lib", "-Wl,-rpath," + prefix + "/lib", "-Wl,--no-as-needed", "-lmpi"}
		kits = append(kits, mpiKit{filepath.Base(prefix), compiler, prefix + "/bin/mpiexec"})
	}
	return kits
}

// build compiles a source in testdata, and returns the program's path.
func (k mpiKit) build(r *rig, source string) (string, error) {
	program := r.path(k.name + "-" + strings.TrimSuffix(source, ".c"))
	output, err := exec.Command(k.compiler[0], append(k.compiler[1:], "-o", program, filepath.Join("testdata", source), "-ldl")...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("compile %s with %s: %w\n%s", source, k.name, err, output)
	}
	return program, nil
}

// mustBuild skips the test if the kit is not installed.
func (k mpiKit) mustBuild(r *rig, source string) string {
	program, err := k.build(r, source)
	if errors.Is(err, exec.ErrNotFound) {
		r.t.Skip(err)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return program
}

// launcherVariables let Open MPI's launchers run as root, and start more ranks than there are cores.
var launcherVariables = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
}

// leaveNetwork gives the calling goroutine, and the processes that it starts, a network of only loopback.
// That is for MPI, which listens on every address.
func leaveNetwork(t testing.TB) error {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	t.Cleanup(func() { home.Close() })
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("cannot make a network namespace, which takes root: %w", err)
	}
	// The thread has to come back. It may have started other tests' processes, and its end would kill them.
	t.Cleanup(func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // later tests would run in the wrong network
		}
	})
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}

// newMPIRig returns a rig in a network of its own, which only the calling goroutine may use.
func newMPIRig(t testing.TB) *rig {
	if err := leaveNetwork(t); err != nil {
		t.Skip(err)
	}
	r := newRig(t)
	r.env = append(r.env, launcherVariables...)
	return r
}

// sums returns what the ranks of sum_mpi.c print.
func sums(nodes, each int) (lines []string) {
	size := nodes * each
	for rank := range size {
		lines = append(lines, fmt.Sprintf("[%d] rank %d of %d, %d here, sum %d", rank, rank, size, each, size*(size+1)/2))
	}
	return lines
}
