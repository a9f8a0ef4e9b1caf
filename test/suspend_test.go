package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/testrig/standin"
	"github.com/muster-gpu/muster/job"
)

func isSuspended(status job.Status) bool { return status.State == job.Suspended }

func (r *rig) expectRunsOn(id string) {
	r.t.Helper()
	if status := r.status(id); status.State != job.Running || status.Attempt != 0 || processState(status.Ranks[0].PID) == "T" {
		r.t.Fatalf("job %s is %+v", id, status)
	}
}

// startOrdinaryNode starts a node that is not root, and so neither are its jobs. Where the tests are root, it has the account nobody.
func (r *rig) startOrdinaryNode(name string, args ...string) {
	r.t.Helper()
	const nobody = 65534
	r.nodes[name] = r.with("MUSTER_CACHE_DIR=").startWith(func(cmd *exec.Cmd) {
		if os.Geteuid() == 0 {
			r.must(os.Chmod(filepath.Dir(r.dir), 0o755), os.Chmod(r.dir, 0o755), os.Chmod(r.path("tmp"), 0o777|os.ModeSticky))
			cmd.Env = append(cmd.Env, "HOME="+r.mkdir("nobody"))
			r.must(os.Chown(r.path("nobody"), nobody, nobody))
			cmd.Path, cmd.SysProcAttr.Credential = r.share(cmd.Path, "bin/muster"), &syscall.Credential{Uid: nobody, Gid: nobody}
		}
	}, "muster", append([]string{"node", "--join", r.addr, "--name", name}, args...)...).await("is ready")
}

func (r *rig) expectNotRoot(status job.Status) {
	r.t.Helper()
	if r.uidOf(status.Ranks[0].PID) == 0 {
		r.t.Fatalf("job %s runs as root", status.ID)
	}
}

func TestASuspendedJobOutlivesBothDaemonsAndGoesOn(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	var input *os.File
	run := r.startWith(func(cmd *exec.Cmd) { cmd.Stdin, input, _ = os.Pipe() },
		"muster", "run", "-N", "2", "--cpus-per-rank", "2", "--", "sh", "-c", `setsid sleep 1000 & echo $! >child$RANK; echo before; cat; `+waitForGo)
	defer input.Close()
	children := []int{r.awaitPID("child0"), r.awaitPID("child1")}
	r.muster("suspend", "1")
	for _, pid := range children {
		r.awaitProcessState(pid, "T")
	}
	r.muster("suspend", "1")
	r.fails(job.ExitOther, "`muster resume 1`", "exec", "1", "--", "true")
	r.fails(job.ExitOther, "`muster resume 1`", "signal", "1", "CONT")
	fmt.Fprintln(input, "sent meanwhile")
	input.Close()

	r.coordinator.kill()
	r.nodes["a"].kill()
	r.startCoordinator()
	r.startNode("a")
	other := r.submit("-N", "2", "--cpus-per-rank", "2", "--", "sleep", "1000")
	r.awaitStatus(other, allStarted)
	r.write("go", "")
	resume := r.start("muster", "resume", "1").await("needs 2 free CPU slots on node a")
	if status := r.status("1"); !isSuspended(status) || processState(children[0]) != "T" {
		t.Fatalf("it is %+v", status)
	}
	r.muster("cancel", other)
	resume.expect(0)
	r.expectLines(run.expect(0, "job 1 is suspended").stdout.String(), "[0] before", "[0] sent meanwhile", "[1] before")
	r.expectFirstAttempt("1")
	r.expectFirstAttempt(other)
}

func TestAJobThatWaitsToResumeHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.startOrdinaryNode("b", "--cpus", "2", "--memory", "1G")
	first := r.submit("--nodelist", "a", "--cpus-per-rank", "2", "--", "sleep", "1000")
	array := r.submit("--nodelist", "b", "--array", "0-1", "--", "sleep", "1000")
	r.expectNotRoot(r.awaitStatus(array+".1", allStarted))
	r.muster("suspend", first, array+".0")
	r.fails(job.ExitOther, "`muster resume "+array+".0`", "signal", array, "CONT")
	r.start("muster", "drain", "b").expect(0, "still runs "+array+".1", "cancelled before it is idle: "+array+".0")
	if nodes := r.muster("nodes"); !strings.Contains(nodes, "runs "+array+".1; suspended: "+array+".0") {
		t.Errorf("the nodes are %s", nodes)
	}
	r.start("muster", "forward", first, "0:8888").await("is suspended").kill()

	other := r.submit("--nodelist", "a", "--", "sleep", "1000")
	resume := r.start("muster", "resume", first, array+".0").await("needs 2 free CPU slots on node a")
	r.awaitStatus(array+".0", func(s job.Status) bool { return s.State == job.Running })
	r.muster("cancel", other)
	resume.expect(0)
}

func TestASuspendableJobMakesRoomWithItsClockStopped(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	low := r.submit("--suspendable", "--cpus-per-rank", "2", "--", "sh", "-c", `trap 'echo saved; exit' TERM; echo >ready; sleep 1000 & wait`)
	r.awaitFile("ready")
	session := r.start("muster", "exec", low, "--", "sh", "-c", untilGo).await("before")
	high := r.submit("--priority", "1", "--", "sh", "-c", `until [ -e done ]; do sleep 0.05; done`)
	r.awaitStatus(high, allStarted)

	// With this limit it has seconds left to run, and the test lets more than that pass.
	status := r.awaitStatus(low, isSuspended)
	limit := status.RunTime(time.Now()) + 4*time.Second
	r.muster("update", low, "--time", limit.Round(time.Millisecond).String())
	r.awaitStatus(low, func(s job.Status) bool { return s.SuspendedTime(time.Now()) > 5*time.Second })
	r.muster("update", low, "--time", "none")
	r.write("go", "")
	r.write("done", "")
	r.expectLines(session.expect(0).stdout.String(), "after 0", "before")
	r.muster("resume", low)

	r.muster("suspend", low)
	r.muster("cancel", low)
	r.fails(job.ExitOther, "cancelled", "wait", low)
	r.expectLines(r.muster("logs", low), "saved")
}

// gpuHost is a node with one stand-in GPU, on which jobs hold what the test says.
type gpuHost struct {
	*rig
	*standin.Holdings
	uuid string
}

func newGPUHost(t *testing.T, env ...string) *gpuHost {
	h := &gpuHost{rig: newCluster(t), Holdings: standin.NewHoldings(t), uuid: standin.UUIDs(1, "a")[0]}
	h.showGPUs()
	h.env = append(append(h.env, standin.Env(t, 1, "a")...), append(env, h.Env())...)
	h.startNode("a")
	return h
}

// hold starts a job whose every rank has so much GPU memory, and returns its id and the pid of rank 0.
func (h *gpuHost) hold(bytes int64, args ...string) (id string, pid int) {
	id = h.submit(append([]string{"--gpus-per-node", "1"}, args...)...)
	ranks := h.awaitStatus(id, allStarted).Ranks
	for _, rank := range ranks {
		h.Set(h.uuid, rank.PID, bytes)
	}
	return id, ranks[0].PID
}

// end cancels a job that hold has started.
func (h *gpuHost) end(id string) {
	for _, rank := range h.status(id).Ranks {
		h.Set(h.uuid, rank.PID, 0)
	}
	h.muster("cancel", id)
	h.fails(job.ExitOther, "cancelled", "wait", id)
}

func (h *gpuHost) expectCheckpoint(pid int, want string) {
	h.t.Helper()
	if got := h.Checkpoint(pid); got != want {
		h.t.Fatalf("to the driver, process %d is %s, want %s", pid, got, want)
	}
}

func TestGPUMemoryMovesToTheHostAndComesBackOnlyWhenItFits(t *testing.T) {
	t.Parallel()
	const held = 400 << 20
	h := newGPUHost(t)
	id, pid := h.hold(held, "--suspendable", "--", "sleep", "1000")
	urgent := h.submit("--priority", "1", "--gpus-per-node", "1", "--", "sleep", "1000")
	grant := h.awaitStatus(urgent, allStarted).Grants[0]
	h.expectCheckpoint(pid, "checkpointed")
	h.awaitProcessState(pid, "T")
	if !grant.GPUs[0].Whole || grant.Memory > 1<<30-held {
		t.Errorf("the urgent job has %+v", grant)
	}

	// The next daemon must know how much is to come back.
	h.nodes["a"].kill()
	h.startNode("a")
	h.Set(h.uuid, os.Getpid(), standin.Memory-held/2)
	h.muster("cancel", urgent)
	h.awaitStatus(id, func(s job.Status) bool { return strings.Contains(s.Reason, "other processes leave too little") })
	h.expectCheckpoint(pid, "checkpointed")
	h.Set(h.uuid, os.Getpid(), 0)
	h.muster("resume", id)
	h.expectCheckpoint(pid, "running")
	h.expectRunsOn(id)

	// A job that the driver fails to bring back has lost its state, so it runs again.
	h.muster("suspend", id)
	h.Fail(pid, "Restore")
	h.fails(job.ExitOther, "will run again", "resume", id)
	if status := h.awaitStatus(id, allStarted); status.Attempt != 1 || !strings.Contains(status.Failure.Message, "cuCheckpointProcessRestore failed") {
		t.Errorf("it is %+v, after %v", status, status.Failure)
	}
	h.end(id)

	// It must not run for a grace while its GPU may be another job's.
	id, _ = h.hold(held, "--", "sh", "-c", `trap 'echo >ran' TERM CONT; while :; do sleep 1000 & wait; done`)
	h.muster("suspend", id)
	h.end(id)
	h.start("test", "-e", "ran").expect(1)
}

func TestAJobThatWouldNotSurviveIsNotSuspended(t *testing.T) {
	t.Parallel()
	h := newGPUHost(t)
	id, pid := h.hold(0, "--", "sleep", "1000")
	container := h.start("sleep", "1000").cmd.Process.Pid
	h.Set(h.uuid, container, 1<<30)
	h.fails(job.ExitOther, "has 1 GiB on its GPU and is outside the job", "suspend", id)
	h.Set(h.uuid, container, 0)
	h.Set(h.uuid, pid, 2<<30)
	h.fails(job.ExitOther, "the host has no room for the 2 GiB", "suspend", id)
	h.Set(h.uuid, pid, 100<<20)
	h.Fail(pid, "Checkpoint")
	h.fails(job.ExitOther, "cuCheckpointProcessCheckpoint failed", "suspend", id)
	h.expectCheckpoint(pid, "running")
	h.expectRunsOn(id)
	h.end(id)

	// This program maps a file as an NCCL communicator does.
	file, err := os.CreateTemp("/dev/shm", "nccl-")
	if err != nil {
		t.Skip(err)
	}
	defer os.Remove(file.Name())
	file.Close()
	h.write("map.c", `#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
static void save(int signal) { _exit(write(1, "saved\n", 6) < 0); }
int main(int count, char **words) {
	signal(SIGTERM, save);
	if (mmap(0, 4096, PROT_READ, MAP_SHARED, open(words[1], O_RDONLY), 0) == MAP_FAILED) return 1;
	return write(1, "mapped\n", 7) < 0 || pause();
}`)
	h.shell("cc -o map map.c")
	id, pid = h.hold(100<<20, "--suspendable", "--nproc-per-node", "2", "--", filepath.Join(h.dir, "map"), file.Name())
	h.awaitLog(id, "mapped", 2)
	h.fails(job.ExitOther, "has an NCCL communicator", "suspend", id)
	h.expectRunsOn(id)
	h.muster("run", "--priority", "1", "--gpus-per-node", "1", "--", "true")
	h.awaitLog(id, "saved", 2)
	if failure := h.status(id).Failure; failure.Code != job.FailurePreempted || !strings.Contains(failure.Message, "could not be suspended") {
		t.Errorf("it was stopped with %+v", failure)
	}
	h.expectCheckpoint(pid, "running")
}

// expectSharersRunOn starts two ranks that reduce on one GPU, and requires that they outlive an attempt to suspend them.
func (r *rig) expectSharersRunOn(started func(job.Status), flags ...string) {
	r.t.Helper()
	id := r.submit(append(flags, "--gpus-per-node", "1", "--nproc-per-node", "2", "--recover", "-e", withoutNCCL, "--", "survivor")...)
	r.awaitLog(id, "of 2", 2)
	started(r.status(id))
	r.fails(job.ExitOther, "shares GPU memory with other ranks through CUDA IPC", "suspend", id)
	r.expectRunsOn(id)
	r.signalRank(id, 1, syscall.SIGKILL)
	r.muster("wait", id)
}

func TestRanksThatUseCUDAIPCAreNotSuspended(t *testing.T) {
	t.Parallel()
	h := newGPUHost(t)
	h.expectSharersRunOn(func(status job.Status) {
		for _, rank := range status.Ranks {
			h.Set(h.uuid, rank.PID, 100<<20)
		}
	}, "-e", "MUSTER_STANDIN_GPUS")
}

func (r *rig) awaitLog(id, word string, times int) {
	r.t.Helper()
	r.eventually(func() error {
		if log := r.muster("logs", id); strings.Count(log, word) < times {
			return fmt.Errorf("the log is %q", log)
		}
		return nil
	})
}

func TestAnOldDriverSuspendsNoGPUMemory(t *testing.T) {
	t.Parallel()
	h := newGPUHost(t, "MUSTER_STANDIN_CUDA_VERSION=12070")
	id, _ := h.hold(100<<20, "--", "sleep", "1000")
	h.fails(job.ExitOther, "takes driver 570 or later", "suspend", id)
	h.expectRunsOn(id)
}

func TestALeaseThatComesBackDoesNotWakeASuspendedJob(t *testing.T) {
	t.Parallel()
	r := newImpatientCluster(t, "a")
	id := r.submit("--", "sh", "-c", `trap 'echo >>woken' CONT; echo >ready; `+waitForGo)
	r.awaitFile("ready")
	r.muster("suspend", id)
	_ = os.Remove(r.path("woken")) // on a busy host the lease may have run out before
	awaitPaused := func(want bool) {
		r.eventually(func() error {
			if log := r.nodes["a"].output(); strings.LastIndex(log, "paused=true") > strings.LastIndex(log, "paused=false") != want {
				return fmt.Errorf("the log does not end with paused=%t: %s", want, log)
			}
			return nil
		})
	}
	r.coordinator.signal(syscall.SIGSTOP)
	awaitPaused(true)
	r.coordinator.signal(syscall.SIGCONT)
	awaitPaused(false)
	r.muster("run", "--cpus-per-rank", "2", "--", "test", "!", "-e", "woken")
	r.write("go", "")
	r.muster("resume", id)
	r.muster("wait", id)
	r.expectFirstAttempt(id)
}
