package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

// expectFirstAttempt checks that a job has not been run again.
func (r *rig) expectFirstAttempt(id string) {
	r.t.Helper()
	if status := r.status(id); status.Attempt != 0 {
		r.t.Errorf("job %s ran again: %+v", id, status)
	}
}

func (r *rig) signalNamed(name string, signal syscall.Signal) {
	for _, d := range r.descendants() {
		if strings.HasPrefix(d.command, name+"\x00") {
			r.signalPID(d.pid, signal)
		}
	}
}

// awaitEmpty waits until nothing matches a pattern of paths.
func (r *rig) awaitEmpty(pattern string) {
	r.t.Helper()
	r.eventually(func() error {
		if left, _ := filepath.Glob(r.path(pattern)); len(left) > 0 {
			return fmt.Errorf("%q are left", left)
		}
		return nil
	})
}

func TestJobsOutliveAKilledNode(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	dir := strings.Repeat("long", 30) // more than a socket's path may have
	r.startNode("a", "--data-dir", dir)
	ending := r.submit("--env", "KEY=hush-hush", "--", "sh", "-c",
		`echo before; `+waitForGo+`; seq 50000; echo weights >$MUSTER_OUTPUT_DIR/model; echo $$ >ending; exit 7`)
	lasting := r.start("muster", "run", "--", "sh", "-c", `trap 'echo after; exit 0' USR1; echo before; while :; do sleep 0.05; done`).await("before")
	r.awaitStatus(ending, allStarted)
	r.nodes["a"].kill()
	r.start("grep", "-r", "-D", "skip", "hush-hush", dir).expect(1)
	r.write("go", "")
	r.awaitProcessState(r.awaitPID("ending"), "")

	r.startNode("a", "--data-dir", dir)
	r.fails(7, "exited with code 7", "wait", ending)
	if log := r.muster("logs", ending); log != "before\n"+r.shell("seq 50000") {
		t.Errorf("the log has %d bytes: %.100q", len(log), log)
	}
	r.muster("fetch", ending, "--out", "out")
	r.expectLines(r.shell("find out -name model | xargs cat"), "weights")
	r.expectLines(r.muster("exec", "2", "--", "printenv", "MUSTER_ATTEMPT"), "0")
	r.signalRank("2", 0, syscall.SIGUSR1)
	r.expectLines(lasting.expect(0).stdout.String(), "after", "before")
	r.awaitEmpty(dir + "/attempts/*")
	r.awaitEmpty(dir + "/scratch/*")
}

func TestRanksMeetAcrossKilledNodes(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--nproc-per-node", "2", "--", "sh", "-c", waitForGo+`; echo >joining$RANK; exec testrank`)
	r.awaitStatus(id, allStarted)
	r.nodes["a"].kill()
	r.nodes["b"].kill()
	r.write("go", "")
	r.awaitFile("joining0")
	r.awaitFile("joining3")
	r.startNode("a")
	r.startNode("b")
	r.muster("wait", id)
	r.expectFirstAttempt(id)
	if log := r.muster("logs", id); strings.Count(log, "\n") != 4 {
		t.Errorf("got %q", log)
	}
}

func TestAHangUpReplacesTheNodesProgram(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.shell("ln -s " + programPath("muster") + " program")
	node := r.start(r.path("program"), "node", "--join", r.addr, "--name", "a").await("is ready")
	run := r.start("muster", "run", "--", "sh", "-c", untilGo).await("before")

	r.shell("echo garbage >broken; chmod +x broken; ln -sf broken program")
	node.signal(syscall.SIGHUP)
	node.await("cannot reload, so the node carries on")

	r.shell("cp " + programPath("muster") + " next; ln -sf next program")
	node.signal(syscall.SIGHUP)
	node.await("found a job again")
	if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", node.cmd.Process.Pid)); filepath.Base(program) != "next" {
		t.Errorf("the node runs %s", program)
	}
	r.write("go", "")
	r.expectLines(run.expect(0).stdout.String(), "after 0", "before")
	r.eventually(func() error { // the supervisor is still the node's child
		if children := r.shell(fmt.Sprintf("cat /proc/%d/task/*/children 2>/dev/null || true", node.cmd.Process.Pid)); children != "" {
			return fmt.Errorf("the node has the children %s", children)
		}
		return nil
	})
	node.signal(syscall.SIGTERM)
	node.expect(0)
}

func TestAJobRunsAgainAloneWhenAllOfMusterIsKilled(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	id := r.submit("--", "sh", "-c",
		`[ $MUSTER_ATTEMPT = 0 ] || { ! grep -q '^State:.[RST]' /proc/$(cat child)/status; exit; }; setsid sleep 1000 & echo $! >child; wait`)
	child := r.awaitPID("child")
	r.nodes["a"].kill()
	// The supervisor is stopped first, so that it does not clean up after its reaper.
	r.signalNamed("muster-supervisor", syscall.SIGSTOP)
	r.signalNamed("muster-reaper", syscall.SIGKILL)
	r.signalNamed("muster-supervisor", syscall.SIGKILL)
	r.startNode("a")
	r.muster("wait", id)
	r.awaitProcessState(child, "")
	if status := r.status(id); status.Attempt != 1 {
		t.Errorf("got %+v", status)
	}
}

func TestAJobThatMustNotBeRequeuedFailsWithItsSupervisor(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	id := r.submit("--no-requeue", "--", "sleep", "1000")
	pid := r.awaitStatus(id, allStarted).Ranks[0].PID
	r.killSupervisors()
	r.fails(job.ExitOther, "its supervisor on the node was killed", "wait", id)
	r.awaitProcessState(pid, "")
}

func TestANodeWithADamagedRecordEndsItsJobAndKeepsTheFiles(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--data-dir", "a")
	id := r.submit("--no-requeue", "--", "sh", "-c", `echo weights >$MUSTER_OUTPUT_DIR/model; echo $$ >pid; exec sleep 1000`)
	pid := r.awaitPID("pid")
	r.nodes["a"].kill()
	r.shell("truncate -s 9 a/attempts/*/record")
	r.startNode("a", "--data-dir", "a")
	r.awaitProcessState(pid, "")
	r.fails(job.ExitOther, "its node was restarted", "wait", id)
	r.expectLines(r.shell("cat a/damaged-job-*/rank-0/model"), "weights")
}
