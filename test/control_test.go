package test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/job"
)

func TestChangingJobsThatAreSubmitted(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	whole := func(name string) string {
		return r.submit("--cpus-per-rank", "2", "--", "sh", "-c", `echo "$0" >>order`, name)
	}
	blocker := r.submitUntilGo("--cpus-per-rank", "2")
	held, plain, urgent := whole("held"), whole("plain"), whole("it's urgent")
	r.muster("hold", held)
	r.muster("update", urgent, "--priority", "3", "--name", "renamed", "--time", "1h")
	r.fails(2, "only a queued job can be held", "hold", blocker)
	r.fails(2, "nothing to change", "update", held)
	r.fails(2, "with its unit", "update", held, "--time", "5")
	r.fails(2, "there is no job", "wait", blocker, "99")
	r.coordinator.kill()
	r.startCoordinator()

	text := r.muster("status", urgent)
	for _, want := range []string{"(renamed)", `sh -c 'echo "$0" >>order' 'it'\''s urgent'`, "Directory: " + r.dir, "Priority:  3", "Limit:     1h"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	r.write("go", "")
	if ended := decode[[]job.Status](r, "wait", plain, urgent); len(ended) != 2 || ended[1].Priority != 3 {
		t.Errorf("got %+v", ended)
	}
	if queued := decode[[]job.Status](r, "jobs", "--state", "queued"); len(queued) != 1 || queued[0].ID != held || queued[0].ReasonCode != job.WaitsForRelease {
		t.Errorf("got %+v", queued)
	}
	r.muster("release", held)
	r.muster("wait", held)
	r.expectFile("order", "it's urgent\nplain\nheld\n")

	running, waiting := r.submit("--cpus-per-rank", "2", "sleep", "1000"), whole("too late")
	r.fails(2, "needs a name", "cancel", "--user", "")
	r.muster("cancel", "--user", r.status(running).User)
	r.fails(125, "job "+waiting+" was cancelled", "wait", running, waiting)
	r.expectFile("order", "it's urgent\nplain\nheld\n")
}

// With the coordinator frozen, only a supervisor can stop a job. So each must have taken the new limit for the old one.
func TestANewTimeLimitReachesTheSupervisor(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	script := `trap 'echo >$0; exit' TERM; while :; do sleep 0.05; done`
	longer := r.submit("--time", "6s", "--", "sh", "-c", script, "longer")
	r.awaitStatus(longer, allStarted)
	r.muster("update", longer, "--time", "none")
	shorter := r.submit("--time", "1h", "--", "sh", "-c", script, "shorter")
	r.awaitStatus(shorter, allStarted)
	r.muster("update", shorter, "--time", "6s")
	r.awaitStatus(shorter, func(status job.Status) bool { return status.TimeLimit < time.Hour })
	r.coordinator.signal(syscall.SIGSTOP)
	r.awaitFile("shorter")
	r.coordinator.signal(syscall.SIGCONT)
	r.fails(125, "time limit of 6s", "wait", shorter)
	if status := r.status(longer); status.State != job.Running || status.Reason != "" {
		t.Errorf("got %+v", status)
	}
}

func TestRerunning(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	rerun := func(r *rig, args ...string) string {
		r.t.Helper()
		return strings.TrimSpace(r.muster(append([]string{"rerun"}, args...)...))
	}

	r.write("sweep", "a\nb\nc 'd e'\nf\n")
	array := r.with("BAD=4 30").submit("--array", "4,17,30-31", "--array-args", "sweep", "--", "sh", "-c",
		`echo $MUSTER_ARRAY_INDEX $0; for bad in $BAD; do [ $bad != $MUSTER_ARRAY_INDEX ] || exit 3; done`)
	r.fails(3, "2 of 4 elements failed", "wait", array)
	if failed := decode[[]job.Status](r, "jobs", array, "--state", "failed"); len(failed) != 2 || !slices.Equal(failed[1].Command[3:], []string{"c", "d e"}) {
		t.Errorf("got %+v", failed)
	}
	again := rerun(r, array, "--failed")
	r.expectLines(r.muster("logs", "-f", again), "[2.30] 30 c", "[2.4] 4 a")
	r.muster("wait", again)
	r.fails(2, "no element of job 2 is failed", "rerun", again, "--failed")

	r.write("project/sent", "old\n")
	r.write("vars", "FILED=old\n")
	first := r.submit("--upload", "project", "--export", "none", "-e", "GIVEN=old", "--env-file", "vars", "--", "sh", "-c", `echo $(cat sent) $GIVEN $FILED ${OTHER-unset}`)
	r.muster("wait", first)
	r.write("project/sent", "new\n")
	r.write("vars", "FILED=new\n")
	r.fails(2, "-e GIVEN=VALUE", "rerun", first)
	elsewhere := r.with("GIVEN=new", "OTHER=secret")
	elsewhere.dir = r.mkdir("elsewhere")
	second := rerun(elsewhere, first)
	r.expectLines(r.muster("logs", "-f", second), "old new new unset")
	if err := os.Remove(r.path("vars")); err != nil {
		t.Fatal(err)
	}
	r.fails(2, "--env-file", "rerun", second, "-e", "GIVEN=third")
	r.expectLines(r.muster("logs", "-f", rerun(r, second, "-e", "GIVEN=third", "--env-file", os.DevNull)), "old third unset")
}

func TestAKernelJobWithNoOutputsSaysSo(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.writeCountingJob()
	r.write("count/job.yaml", strings.Replace(countingJob, "outputs: {x: out/x.csv}\n", "", 1))
	r.fails(0, "job 1 has no outputs: its job file", "run", "-f", "count/job.yaml", "--out", "results")
	r.fails(0, "job 1 has no outputs: its job file", "fetch", "1")
}

func TestAPythonJobHasItsScriptsNameAndTraceback(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("there is no python3 on PATH")
	}
	r := newCluster(t, "a")
	r.write("train.py", "import sys\nprint('step\\n' * 50000, file=sys.stderr)\nint('secret')\n")
	id := r.submit("python3", "-u", "train.py")
	r.fails(1, "exited with code 1: ValueError", "wait", id)
	if text := r.muster("status", id); !strings.Contains(text, "(train.py)") || !strings.Contains(text, `train.py", line 3`) {
		t.Errorf("got %s", text)
	}
	r.write("short.py", "int('secret')\n")
	if text := r.fails(1, "exited with code 1: ValueError", "run", "python3", "short.py").output(); strings.Count(text, `short.py", line 1`) != 1 {
		t.Errorf("got %s", text)
	}
}

func TestRerunAsksAgainForVariablesThatCameFromStandardInput(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.shell(`echo KEY=old | muster run --env-file /dev/stdin -- sh -c 'echo key $KEY'`)
	r.fails(2, "give them again with --env-file", "rerun", "1")
	r.shell("echo KEY=new | muster rerun 1 --env-file /dev/stdin")
	r.expectLines(r.muster("logs", "-f", "2"), "key new")
}
