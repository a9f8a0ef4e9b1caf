package supervise

import (
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/cmd/internal/rank"
)

func TestASupervisorIsReusedOnlyAfterSuccess(t *testing.T) {
	var pool Pool
	defer pool.Close()
	supervisorOf := func(script string) (*attempt, int) {
		a := startIn(t, &pool, forever, shell(0, "echo $PPID; "+script))
		a.finish()
		return a, pidsIn(a.text(0, rank.Stdout))[0]
	}
	first, pid := supervisorOf("true")
	first.Kill() // too late, so it must not reach the next launch
	if second, again := supervisorOf("ls /proc/self/fd | wc -l >&2; exit 3"); again != pid || second.text(0, rank.Stderr) != "4\n" {
		t.Fatalf("supervisor %d, then %d, whose rank had these descriptors: %s", pid, again, second.text(0, rank.Stderr))
	} else {
		second.wantExit(0, 3, "code 3")
	}
	if isAlive(pid) {
		t.Error("a supervisor outlived a failure")
	}

	_, killed := supervisorOf("true")
	if err := syscall.Kill(killed, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the idle supervisor is dead", func() bool { return !isAlive(killed) })
	last, kept := supervisorOf("true")
	last.wantExit(0, 0, "")
	if pool.Close(); isAlive(kept) {
		t.Error("an idle supervisor outlived its pool")
	}
}
