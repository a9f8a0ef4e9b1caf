package test

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/job"
)

// mountHung mounts a file system that takes requests and never answers them, as a dead NFS server does. Closing the file ends that.
func (r *rig) mountHung(name string) *os.File {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		r.t.Skipf("cannot use FUSE: %v", err)
	}
	path := r.mkdir(name)
	if err := unix.Mount("hung", path, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", fd, os.Getuid(), os.Getgid())); err != nil {
		unix.Close(fd)
		r.t.Skipf("cannot mount, which takes root: %v", err)
	}
	device := os.NewFile(uintptr(fd), "fuse")
	r.t.Cleanup(func() {
		device.Close()
		_ = unix.Unmount(path, unix.MNT_DETACH) // removing the rig's directory would fail too
	})
	go func() {
		const initRequest, replySize, major, minor = 26, 40, 7, 22
		request, order := make([]byte, 1<<20), binary.NativeEndian
		for {
			if _, err := device.Read(request); err != nil {
				return
			}
			if order.Uint32(request[4:]) == initRequest {
				reply := make([]byte, replySize)
				order.PutUint32(reply, replySize)
				copy(reply[8:16], request[8:16])
				order.PutUint32(reply[16:], major)
				order.PutUint32(reply[20:], minor)
				_, _ = device.Write(reply) // without it, the mount hangs all the same
			}
		}
	}()
	return device
}

func (r *rig) awaitNotices(want int) (notices string) {
	r.t.Helper()
	r.eventually(func() error {
		var all []string
		for _, node := range decode[[]job.Node](r, "nodes") {
			all = append(all, node.Notices...)
		}
		if notices = strings.Join(all, "\n"); len(all) != want {
			return fmt.Errorf("the notices are %q", all)
		}
		return nil
	})
	return notices
}

func TestAHungMountHoldsOnlyItsJobsShare(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--cpus", "3")
	r.startNode("b")
	mount := r.mountHung("hung")
	unstarted := r.submit("--nodelist", "a", "--time", "4s", "--chdir", r.path("hung/project"), "--", "true")
	// A rank that is waiting for such an answer cannot be killed.
	gang := r.submit("-N", "2", "--", "sh", "-c", `[ $MUSTER_NODE = a ] || exec sleep 1000; echo $$ >pid; exec ls hung/file`)
	pid := r.awaitPID("pid")
	r.awaitStatus(unstarted, func(s job.Status) bool { return strings.Contains(s.Reason, "does not answer") || s.Failure != nil })
	r.muster("cancel", "--kill", gang)
	r.fails(job.ExitOther, "cancelled", "wait", gang)
	r.fails(job.ExitOther, "time limit", "wait", unstarted)

	named := fmt.Sprintf("process %d (ls) of job %s cannot be killed", pid, gang)
	if notices := r.awaitNotices(2); !strings.Contains(notices, named) || !strings.Contains(r.muster("nodes"), "cannot be killed") {
		t.Errorf("the notices are %s", notices)
	}
	r.muster("run", "--nodelist", "b", "--nproc-per-node", "2", "--", "true")
	r.muster("run", "--nodelist", "a", "--", "true")
	waiting := r.submit("--nodelist", "a", "--nproc-per-node", "2", "--", "true")
	r.nodes["a"].signal(syscall.SIGTERM)
	r.nodes["a"].expect(0)
	r.startNode("a", "--cpus", "3")
	r.awaitNotices(2)
	if status := r.status(waiting); status.State != job.Queued {
		t.Errorf("a job got the share of processes that are still there: %+v", status)
	}
	mount.Close()
	r.muster("wait", waiting)
	r.awaitNotices(0)
}

// holdMemory has one process keep so many MiB until the test writes the file "go".
func holdMemory(mebibytes int) string {
	return fmt.Sprintf(`dd if=/dev/zero bs=%dM count=1 | { head -c 1 >/dev/null; echo holding; %s; }`, mebibytes, waitForGo)
}

// expectTheHogToGo runs a job that keeps to its share, and beside it one whose processes are all smaller than that job's.
// That one grows by 4 MiB at a time, whenever the shell's test mayGrow holds.
func (r *rig) expectTheHogToGo(mayGrow, words string) {
	modest := r.start("muster", "run", "--memory", "150M", "--", "sh", "-c", holdMemory(120)).await("holding")
	hog := r.submit("--", "sh", "-c", `for i in $(seq 60); do until `+mayGrow+`; do sleep 0.05; done
		(dd if=/dev/zero bs=4M count=1 &) | { head -c 1 >/dev/null; exec 3<&0; sleep 1000 <&3 & }; done; sleep 1000`)
	r.fails(job.ExitOther, words, "wait", hog)
	if failure := r.status(hog).Failure; failure.Code != job.FailureMemory {
		r.t.Errorf("got %+v", failure)
	}
	r.write("go", "")
	modest.expect(0)
}

func TestTheJobFurthestOverItsShareIsEndedWhenTheBudgetIsSpent(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--cpus", "8", "--memory", "256M")
	r.expectTheHogToGo("true", "and it offers 256 MiB), and this job was furthest over its share")
}

func TestTheJobFurthestOverItsShareIsEndedBeforeTheKernelKills(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	// Version 2 would not let a group that has the test in it limit another below it.
	own := strings.TrimSpace(r.shell(`sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup`))
	group := filepath.Join("/sys/fs/cgroup/memory", own, "muster-test-"+rand.Text())
	if own == "" || os.Mkdir(group, 0o755) != nil {
		t.Skip("cannot make a memory cgroup of version 1, which takes root")
	}
	t.Cleanup(func() {
		r.killSupervisors()
		r.eventually(func() error { return os.Remove(group) })
	})
	r.startNode("a", "--cpus", "32")
	r.shell(fmt.Sprintf("echo 320M >%s/memory.limit_in_bytes; echo %s >%[1]s/cgroup.procs", group, strconv.Itoa(r.nodes["a"].cmd.Process.Pid)))
	// The node acts once less than 20 MiB is left. The hog stops at 16, so that the node may take its time.
	held := `$(awk '/^total_(in)?active_file / {cached += $2} FNR < NR {print $1 - cached}' ` + group + `/memory.stat ` + group + `/memory.usage_in_bytes)`
	r.expectTheHogToGo(fmt.Sprintf("[ %s -lt %d ]", held, 304<<20), "of the host's memory was left")
	r.shell("grep -x 'oom_kill 0' " + group + "/memory.oom_control")
}
