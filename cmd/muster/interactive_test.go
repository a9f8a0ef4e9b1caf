package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestStdinGoesToRankZero(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	// The pause lets the input back up.
	r.expectLines(r.shell(`seq 300000 | muster run -N 2 -- sh -c 'sleep 0.1; cksum'`), "[0] "+strings.TrimSpace(r.shell("seq 300000 | cksum")), "[1] 4294967295 0")
	r.expectLines(r.shell(`yes | muster run -- head -1`), "y")
}

func TestRankZeroCanHaveATerminal(t *testing.T) {
	t.Parallel()
	got := newCluster(t, "a").shell(`echo typed | muster run --pty --nproc-per-node 2 -- sh -c '[ -t 0 ] || exec echo none; read word </dev/tty; echo "read $word" $(stty size) >&2; cat'`)
	if !strings.Contains(got, "read typed 24 80\r\n") || !strings.Contains(got, "[1] none\n") {
		t.Errorf("got %q", got)
	}
}

func TestCtrlCCancelsAJobWithATerminalOnlyWhileItWaits(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	gate := r.submitUntilGo()
	term := r.newTerminal()
	cooked := term.modes()
	waiting := term.run("run", "--pty", "--after", gate, "--", "true").await("is queued")
	term.press("\x03")
	waiting.expect(job.ExitOther, "was cancelled")

	running := term.run("run", "--pty", "--after", gate, "--", "sh", "-c", `trap 'exit 7' INT; echo >ready; while :; do sleep 0.02; done`).await("is queued")
	r.write("go", "")
	running.await("is running")
	r.awaitFile("ready")
	term.press("\x03")
	if running.expect(7); term.modes() != cooked {
		t.Errorf("the terminal is left as %+v", term.modes())
	}
}

func TestExecRunsBesideARank(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--chdir", r.mkdir("work"), "-e", "KEY=value", "--", "sleep", "1000")
	r.expectLines(r.shell(`echo input | muster exec `+id+` --rank 1 -- sh -c 'echo $RANK $MUSTER_NODE $KEY ${PWD##*/} $(cat)'`), "1 b value work input")
	if got, want := r.shell(`muster exec `+id+` -- seq 500000 | cksum`), r.shell("seq 500000 | cksum"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	r.expectLines(r.muster("exec", id, "--pty", "--", "sh", "-c", "[ -t 1 ] && echo terminal"), "terminal\r")
	r.fails(3, "oops", "exec", id, "--", "sh", "-c", "echo oops >&2; exit 3")
	r.fails(127, "not found", "exec", id, "no-such-program")
	r.fails(2, "no rank 2", "exec", id, "--rank", "2", "true")

	interrupted := r.start("muster", "exec", id, "--", "sh", "-c", "echo $$ >pid; exec sleep 1000")
	pid := r.awaitPID("work/pid")
	interrupted.signal(syscall.SIGINT)
	r.awaitExit(pid)
	lingering := r.start("muster", "exec", id, "--", "sh", "-c", "echo ready; exec sleep 1000").await("ready")
	r.muster("cancel", id)
	if lingering.wait() == 0 {
		t.Errorf("it succeeded: %s", lingering)
	}
}

func (r *rig) awaitExit(pid int) {
	r.t.Helper()
	r.eventually(func() error {
		if syscall.Kill(pid, 0) == nil {
			return fmt.Errorf("process %d is left", pid)
		}
		return nil
	})
}

func TestExecOutlastsASlowReaderButNotALostClient(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	id := r.submit("--", "sleep", "1000")
	slow := r.start("/bin/sh", "-c", `muster exec `+id+` -- seq 1000000 | { read first; echo >started; `+waitForGo+`; tail -1; }`)
	r.awaitFile("started")
	lost := r.start("muster", "exec", id, "--", "sh", "-c", "echo $$ >pid; exec sleep 1000")
	pid := r.awaitPID("pid")
	lost.kill()
	r.awaitExit(pid)
	r.write("go", "")
	r.expectLines(slow.expect(0).stdout.String(), "1000000")
}

func TestASignalReachesEveryRank(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	run := r.start("muster", "run", "-N", "2", "--", "sh", "-c", `trap 'echo caught; exit' USR1; echo ready; while :; do sleep 0.02; done`).await("[0] ready").await("[1] ready")
	r.fails(2, "not a signal", "signal", "1", "NOPE")
	r.muster("signal", "1", "usr1")
	r.expectLines(run.expect(0).stdout.String(), "[0] caught", "[0] ready", "[1] caught", "[1] ready")
	r.fails(job.ExitOther, "not running", "signal", "1", "TERM")
}
