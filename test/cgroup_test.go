package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/testrig/gputest"
	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

// What the doctor says of a node whose cgroups work.
const (
	limitsMemory = "the kernel enforces --memory"
	filtersGPUs  = "can open only its own GPUs"
)

// checkup returns what the doctor says of the rig's cluster.
func (r *rig) checkup() string {
	report := r.start("muster", "doctor", "--no-allreduce")
	report.wait()
	return report.output()
}

// cgroupOf returns the line for cgroup v2 in a process's /proc/PID/cgroup.
func (r *rig) cgroupOf(pid int) string {
	listed, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	r.must(err)
	_, path, _ := strings.Cut(string(listed), "0::")
	return strings.TrimSpace(path)
}

// expectCgroupGone checks that the cgroup of a job that has ended, as cgroupOf gave it, has been removed.
func (r *rig) expectCgroupGone(path string) {
	r.t.Helper()
	if !strings.Contains(path, "/muster-") {
		r.t.Fatalf("the job ran in the cgroup %s", path)
	}
	for _, mount := range cgroupMounts {
		if _, err := os.Stat(mount + filepath.Dir(path)); err == nil {
			r.t.Errorf("the cgroup %s is still there", path)
		}
	}
}

// expectKernelStopsHog runs a job within its memory and one beyond it, on a node that is restarted meanwhile.
func (r *rig) expectKernelStopsHog(restart func()) {
	r.t.Helper()
	// dd fills a buffer of that size. The rank goes on when it is killed, and so must be stopped by its supervisor.
	hog := func(size string) string { return "dd if=/dev/zero of=/dev/null count=1 iflag=fullblock bs=" + size }
	r.muster("run", "--memory", "200M", "--", "sh", "-c", hog("100M"))
	r.fails(job.ExitOther, "the kernel stopped them; raise --memory", append([]string{"run", "--memory", "64M", "--"}, strings.Fields(hog("300M"))...)...)

	id := r.submit("--memory", "64M", "--", "sh", "-c", waitForGo+"; "+hog("300M")+"; sleep 10")
	cgroup := r.cgroupOf(r.awaitStatus(id, allStarted).Ranks[0].PID)
	restart()
	r.write("go", "")
	r.fails(job.ExitOther, "needed more than its 64 MiB of memory, so the kernel stopped them", "wait", id)
	if status := r.status(id); status.Failure.Code != job.FailureMemory {
		r.t.Errorf("got %+v", status.Failure)
	}
	r.t.Log(r.muster("status", id))
	r.expectCgroupGone(cgroup)
}

func (r *rig) restarter(name string, args ...string) func() {
	return func() {
		r.nodes[name].kill()
		r.startNode(name, args...)
	}
}

func TestTheKernelStopsAJobOverItsMemory(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.serveNodes([]string{"a"})
	if report := team.checkup(); !strings.Contains(report, limitsMemory) {
		t.Skipf("needs cgroup v2 with the memory controller:\n%s", report)
	}
	team.as("alice").expectKernelStopsHog(team.restarter("a"))
}

// expectUsersShareAGPU runs kernel jobs of two users at once on the node's one GPU, and then a command that takes all of it.
func (r *rig) expectUsersShareAGPU() {
	r.t.Helper()
	const share = 2 << 30
	shells, ids, workers := []*rig{r.as("alice"), r.as("bob")}, []string{}, []int{}
	for _, shell := range shells {
		shell.expectCount("--device", "gpu", "--gpu-memory", "1G") // which also has its kernel compiled
		ids = append(ids, shell.submit("-f", "count/job.yaml", "--device", "gpu", "--gpu-memory", "2G", "--set", "passes=1000000000000"))
	}
	for i, shell := range shells {
		rank := shell.awaitStatus(ids[i], allStarted).Ranks[0]
		if uid := r.uidOf(rank.PID); uid != teamUIDs[shell.account] || rank.Device != "cuda:0" {
			r.t.Errorf("%s's rank is %+v, in a worker with the uid %d", shell.account, rank, uid)
		}
		workers = append(workers, rank.PID)
	}
	if gpu := decode[[]job.Node](r, "nodes")[0].Devices[0]; gpu.MemoryReserved != 2*share+cuda.ContextBytes+cuda.CommunicatorBytes {
		r.t.Errorf("the second worker is not counted in %+v", gpu)
	}
	for _, shell := range shells { // with right results, while both of those run
		shell.expectCount("--device", "gpu", "--gpu-memory", "1G")
	}
	for i, shell := range shells {
		if status := shell.status(ids[i]); status.State != job.Running || status.Attempt != 0 {
			r.t.Errorf("got %+v", status)
		}
		shell.muster("cancel", ids[i])
	}
	shells[0].expectCount("--device", "gpu")
	r.expectGone(workers[1]) // there is no room for it beside a job that has the whole GPU
	shells[1].muster("run", "--gpus-per-node", "1", "--", "true")
	r.expectGone(workers[0])
}

func (r *rig) withStandIns(gpus int) *rig {
	r.showGPUs()
	return r.with(standin.Env(r.t, gpus, "a")...)
}

func TestTwoUsersKernelJobsShareAStandIn(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	team.withStandIns(1).startNode("a")
	team.expectUsersShareAGPU()
}

// No driver has the stand-ins' device numbers. So an open that the filter lets through finds no device, and one that it stops is not permitted.
func TestACommandOpensOnlyItsOwnStandIns(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	node := team.withStandIns(2)
	for i := range 2 {
		path := team.path(fmt.Sprint("gpu", i))
		if err := unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(195, uint32(standin.FirstMinor+i)))); err != nil {
			t.Skipf("cannot make a device file: %v", err)
		}
		team.must(os.Chmod(path, 0o666))
		if _, err := os.Open(path); !errors.Is(err, syscall.ENXIO) {
			t.Skipf("a device file here gives %v", err)
		}
	}
	node.startNode("a")
	if report := team.checkup(); !strings.Contains(report, filtersGPUs) {
		t.Skipf("needs cgroup v2 and BPF:\n%s", report)
	}
	alice := team.as("alice").with("LC_ALL=C")
	script := `for i in 0 1; do cat ` + team.path("gpu") + `$i 2>&1 | grep -q 'not permitted' && echo -n 'closed ' || echo -n 'open '; done; cat /dev/null && echo`
	alice.expectLines(alice.muster("run", "--", "sh", "-c", script), "closed closed ")
	alice.expectLines(alice.muster("run", "--gpus-per-node", "2", "--nproc-per-node", "1", "--", "sh", "-c", script), "open open ")

	id := alice.submitUntilGo("--gpus-per-node", "1")
	status := alice.awaitStatus(id, allStarted)
	cgroup, want := team.cgroupOf(status.Ranks[0].PID), []string{"open closed ", "closed open "}
	if status.Grants[0].GPUs[0].UUID != standin.UUIDs(2, "a")[0] {
		slices.Reverse(want)
	}
	node.restarter("a")()
	alice.expectLines(alice.muster("exec", id, "--", "sh", "-c", script), want[0])
	alice.expectLines(alice.muster("run", "--gpus-per-node", "1", "--", "sh", "-c", script), want[1])
	alice.write("go", "")
	alice.muster("wait", id)
	team.expectCgroupGone(cgroup)
}

// cudaDevices is a helper that prints how many GPUs CUDA finds.
func cudaDevices() int {
	gpus, err := cuda.GPUs()
	fmt.Println(len(gpus))
	fmt.Fprintln(os.Stderr, "CUDA says:", err)
	return 0
}

// newGPUTeam returns a team whose node has this host's first GPU, and the node's flags.
func newGPUTeam(t *testing.T) (*rig, []string) {
	t.Parallel()
	gpu := firstGPU(t)
	gputest.Need(t, canMakeAccounts())
	team := newTeam(t)
	team.showGPUs()
	team.env = append(team.env, "PATH="+team.path("bin")+":"+os.Getenv("PATH"))
	team.timeout = 20 * time.Second
	t.Cleanup(func() {
		if t.Failed() {
			host, _ := exec.Command("sh", "-c", `uname -r; cat /proc/self/cgroup; grep cgroup /proc/mounts; ls -l /dev/nvidia*; cd /sys/fs/cgroup; ls -d */
				head cgroup.type cgroup.controllers cgroup.subtree_control; env | grep -E '^(LD_|CUDA|MUSTER_LIB|PATH)'`).CombinedOutput()
			t.Logf("the host:\n%s", host)
		}
	})
	flags := []string{"--gpus", gpu.UUID, "--memory", "25%"}
	team.startCoordinator()
	team.startNode("a", flags...)
	t.Log(team.checkup())
	return team, flags
}

func TestGPUOwnerACommandOpensOnlyItsOwnGPU(t *testing.T) {
	team, _ := newGPUTeam(t)
	count := []string{"--", "env", "-u", "CUDA_VISIBLE_DEVICES", team.share(programPath("cuda-devices"), "bin/cuda-devices")}
	for _, shell := range []*rig{team.as("alice"), team} {
		for _, gpus := range []string{"1", "0"} {
			run := shell.start("muster", append([]string{"run", "--gpus-per-node", gpus}, count...)...).expect(0)
			t.Logf("%s with %s GPUs: %q", shell.account, gpus, run.output())
			if run.stdout.String() != gpus+"\n" {
				t.Error("the job must find just what it was given")
			}
		}
	}
}

func TestGPUOwnerTheKernelStopsAJobOverItsMemory(t *testing.T) {
	team, flags := newGPUTeam(t)
	team.as("alice").expectKernelStopsHog(team.restarter("a", flags...))
}

func TestGPUOwnerTwoUsersKernelJobsShareTheGPU(t *testing.T) {
	team, _ := newGPUTeam(t)
	team.expectUsersShareAGPU()
}
