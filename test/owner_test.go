package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-gpu/muster/job"
)

// rootsSecret is in the environment of a team's node, and in a file that only root can read.
const rootsSecret = "only-for-root"

func TestJobsRunAsTheirOwner(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	team.write("secret/rank-0/file", rootsSecret)
	team.must(os.Chmod(team.path("secret"), 0o700))
	team.with("SECRET="+rootsSecret).startNode("a", "--data-dir", team.path("node"), "--cpus", "8")
	team.as("alice").muster("run", "--", "true")
	if hasFileHelper(team.nodes["a"]) {
		t.Error("a job that left no file started a file helper")
	}
	for name, test := range map[string]func(team, alice, bob *rig){
		"with its groups, home and pipes":        hasItsAccount,
		"its files come and go as its own":       movesItsFiles,
		"links lead the node nowhere":            followsNoLink,
		"it cannot reach another user's job":     reachesNoOtherJob,
		"what stands in its way is named":        namesWhatIsClosed,
		"each user has a worker and a cache":     hasItsOwnWorker,
		"a missing account is named":             needsAnAccount,
		"it has its limits, and stops gently":    hasItsLimitsAndStopsGently,
		"a rank that kills its reaper is killed": outlivesNoReaper,
	} {
		t.Run(name, func(t *testing.T) {
			own := team.with()
			own.t = t
			test(own, own.as("alice"), own.as("bob"))
		})
	}
	checkpointsAcrossNodes(team, team.as("alice")) // last, since it adds a node
	team.eventually(func() error {
		for _, dir := range []string{"node/scratch", "node/outbox"} {
			if left, _ := os.ReadDir(team.path(dir)); len(left) > 0 {
				return fmt.Errorf("%s still holds %s", dir, left[0].Name())
			}
		}
		return nil
	})
}

func hasItsAccount(_, alice, _ *rig) {
	const script = `echo $(id -un) $(id -Gn) $HOME $USER $SHELL ${SECRET-none} > /dev/stdout; touch made`
	alice.expectLines(alice.muster("run", "--", "sh", "-c", script), "alice alice lab "+alice.dir+" alice /bin/bash none")
	alice.expectOwner("made", "alice")
	alice.expectLines(alice.shell("ulimit -Sn 64; muster run -- sh -c 'ulimit -Sn'"), "64")
	alice.expectLines(alice.muster("run", "--nproc-per-node", "2", "--", "testrank"), "[0] 7 1", "[1] 7 1")
	alice.muster("bench", "allreduce", "--device", "cpu", "--nproc-per-node", "2", "-e", "8", "-n", "1")

	id := alice.submitUntilGo()
	alice.expectLines(alice.muster("exec", id, "--", "id", "-un"), "alice")
	if owner := alice.muster("exec", id, "--pty", "--", "sh", "-c", "stat -c %U $(tty)"); !strings.Contains(owner, "alice") {
		alice.t.Errorf("its terminal belongs to %q", owner)
	}
	alice.muster("cancel", id)
}

func hasFileHelper(node *process) bool {
	return slices.ContainsFunc(descendant{pid: node.cmd.Process.Pid}.children(), func(child descendant) bool {
		command, _ := os.ReadFile(child.proc("cmdline"))
		return string(command) == "muster-files\x00"
	})
}

func movesItsFiles(team, alice, _ *rig) {
	alice.shell("mkdir code; echo in > code/input")
	const script = `
if [ $MUSTER_ATTEMPT = 0 ]; then
	rmdir $MUSTER_OUTPUT_DIR; mkdir -p $MUSTER_OUTPUT_DIR/sub
	head -c 5000000 /dev/zero > $MUSTER_OUTPUT_DIR/sub/saved; chmod 500 $MUSTER_OUTPUT_DIR/sub; exit 1
fi
stat -c '%U %s' input $MUSTER_RESUME_DIR/rank-0/sub/saved > $MUSTER_OUTPUT_DIR/owners
echo new > made`
	id := alice.submit("--upload", "code", "--max-restarts", "1", "--", "sh", "-ec", script)
	alice.muster("wait", id)
	if !hasFileHelper(team.nodes["a"]) {
		team.t.Error("no file helper has moved them")
	}
	alice.muster("fetch", id, "--out", "outputs")
	alice.expectFile("outputs/rank-0/owners", "alice 3\nalice 5000000\n")
	alice.muster("fetch", id, "--workdir", "--out", "changed")
	alice.expectFile("changed/a/made", "new\n")
}

func followsNoLink(team, alice, _ *rig) {
	team.write("secret/error.json", `{"message": {"message": "`+rootsSecret+`"}}`)
	for _, script := range []string{
		`ln -s ` + team.path("secret/rank-0/file") + ` $MUSTER_OUTPUT_DIR/link`,
		`rmdir $MUSTER_OUTPUT_DIR; ln -s ` + team.path("secret/rank-0") + ` $MUSTER_OUTPUT_DIR`,
		`ln -s ` + team.path("secret/error.json") + ` $TORCHELASTIC_ERROR_FILE; exit 1`,
	} {
		id := alice.submit("--", "sh", "-ec", script)
		alice.start("muster", "wait", id).wait()
		fetch := alice.start("muster", "fetch", id, "--out", "fetched")
		fetch.wait()
		if seen := fetch.output() + alice.muster("status", id) + alice.shell("cat fetched/*/* || true"); strings.Contains(seen, rootsSecret) {
			alice.t.Errorf("after %s, its user saw %s", script, seen)
		}
		alice.muster("rm", id)
	}
	team.expectFile("secret/rank-0/file", rootsSecret)
}

func reachesNoOtherJob(team, alice, bob *rig) {
	id := bob.with("BOBS=private").submit("--", "sh", "-c", `echo $MUSTER_RENDEZVOUS > address; `+waitForGo)
	address, rank := bob.awaitFile("address"), bob.awaitStatus(id, allStarted).Ranks[0].PID
	closed := []string{fmt.Sprintf("/proc/%d/environ", rank), fmt.Sprintf("/proc/%d/environ", team.nodes["a"].cmd.Process.Pid), "/proc/$PPID/environ", "/proc/$PPID/mem"}
	team.must(filepath.WalkDir(team.path("node"), func(path string, _ os.DirEntry, _ error) error {
		if !strings.Contains(path, "/job-path") && !strings.Contains(path, "/job-python") { // which hold muster itself and its probe
			closed = append(closed, path)
		}
		return nil
	}))
	if list := strings.Join(closed, " "); !strings.Contains(list, "supervisor.sock") || !strings.Contains(list, "rank-0") {
		team.t.Fatalf("the node has only %s", list)
	}
	script := `for path in ` + strings.Join(closed, " ") + `; do if [ -r $path -o -w $path ]; then echo $path; fi; done
find ` + team.path("node/job-path") + ` ` + team.path("node/job-python") + ` -writable 2>/dev/null
kill -0 $(cut -d' ' -f4 /proc/$PPID/stat) 2>/dev/null && echo its supervisor
MUSTER_RENDEZVOUS=` + address + ` testrank 2>/dev/null && echo the rendezvous
true`
	if open := alice.muster("run", "--", "sh", "-c", script); open != "" {
		alice.t.Errorf("a job can reach\n%s", open)
	}
	bob.muster("cancel", id)
}

func namesWhatIsClosed(team, alice, bob *rig) {
	alice.fails(126, "the account alice may not enter the folder "+bob.dir+";", "run", "--chdir", bob.path("project"), "--", "true")

	venv := bob.path("venv")
	closed := "the account alice may not enter the folder " + bob.dir
	shell := alice.with("PATH=" + venv + "/bin:/usr/bin:/bin")
	shell.with("VIRTUAL_ENV="+venv).fails(126, closed, "run", "--", "sh", "-c", "true")
	shell.fails(127, closed, "run", "--", "train")
	alice.shell("mkdir -p tools; ln -s /bin/true tools/python")
	alice.with("PATH="+venv+"/bin:"+alice.path("tools")).fails(0, closed, "run", "--", "python")
	shell.fails(0, closed, "run", "--", "id")
	alice.shell("touch tools/id")
	alice.with("PATH="+alice.path("tools")+":/usr/bin:/bin").fails(0, "may not execute "+alice.path("tools/id"), "run", "--", "id")

	// The submitter, here root with bob's token, has the program where the job's account may not look.
	team.share("/bin/false", "secret/bin/true")
	token := strings.TrimSpace(team.muster("user", "add", "bob"))
	team.with("MUSTER_TOKEN="+token, "PATH="+team.path("secret/bin")+":/usr/bin:/bin").
		fails(126, "the account bob may not enter the folder "+team.path("secret"), "run", "--", "true")
}

// expectCount runs a small kernel job, checks its result, and returns its status.
func (r *rig) expectCount(flags ...string) job.Status {
	r.t.Helper()
	r.write("count/count.cu", countingKernels)
	r.write("count/job.yaml", countingJob)
	r.write("count/x.csv", "x\n1\n2.5\n")
	id := r.submit(append([]string{"-f", "count/job.yaml"}, flags...)...)
	status := decode[job.Status](r, "wait", id)
	r.muster("fetch", id, "--out", "counted-"+id)
	r.expectFile("counted-"+id+"/out/x.csv", "3\n4.5\n")
	return status
}

func hasItsOwnWorker(team, alice, bob *rig) {
	for _, shell := range []*rig{alice, bob} {
		if uid := team.uidOf(shell.expectCount().Ranks[0].PID); uid != teamUIDs[shell.account] {
			team.t.Errorf("%s's worker has the uid %d", shell.account, uid)
		}
		shell.expectOwner(".cache/muster/kernels", shell.account)
	}
}

// Rank 0 joins the parts of a checkpoint, one of which another node has stored.
func checkpointsAcrossNodes(team, alice *rig) {
	team.startNode("b")
	alice.writeCountingJob()
	alice.write("count/job.yaml", strings.Replace(countingJob, "repeat: passes", "repeat: passes\n    checkpoint_every: 1", 1))
	alice.muster("run", "-N", "2", "-f", "count/job.yaml", "--set", "passes=3")
}

// Only the cluster's token may stand in for an account.
func needsAnAccount(team, _, _ *rig) {
	team.expectLines(team.muster("run", "--", "id", "-un"), "root")
	stranger := team.with()
	stranger.account = "stranger"
	stranger.expectLines(stranger.fails(0, "runs as root", "run", "--", "id", "-un").stdout.String(), "root")
	for _, flags := range [][]string{{"carol"}, {"dave", "--admin"}} {
		shell := team.with("MUSTER_TOKEN=" + strings.TrimSpace(team.muster(append([]string{"user", "add"}, flags...)...)))
		id := shell.submit("--", "true")
		shell.fails(job.ExitOther, `no account "`+flags[0]+`"`, "wait", id)
		if status := shell.status(id); status.Failure.Code != job.FailureAccount || status.Attempt != 0 {
			team.t.Errorf("got %+v", status)
		}
	}
}

func outlivesNoReaper(_, alice, _ *rig) {
	id := alice.submit("--", "sh", "-c", `setsid sh -c 'echo $$ > left; exec sleep 1000' & until [ -s left ]; do sleep 0.01; done; kill -KILL $PPID; wait`)
	left := alice.awaitPID("left")
	alice.start("muster", "wait", id).wait()
	alice.eventually(func() error {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", left)); len(status) > 0 && !strings.Contains(string(status), "State:\tZ") {
			return fmt.Errorf("process %d outlived its job", left)
		}
		return nil
	})
}

func TestAJobKeepsItsOwnerThroughItsNodesRestart(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	team.startNode("a")
	alice := team.as("alice")
	id := alice.submit("--", "sh", "-c", waitForGo+`; id -un > $MUSTER_OUTPUT_DIR/who`)
	alice.awaitStatus(id, allStarted)
	team.nodes["a"].kill()
	team.startNode("a")
	team.nodes["a"].signal(syscall.SIGHUP)
	team.nodes["a"].await("reloading")
	alice.expectLines(alice.muster("exec", id, "--", "id", "-un"), "alice")
	alice.write("go", "")
	if status := decode[job.Status](alice, "wait", id); status.Attempt != 0 {
		t.Errorf("got %+v", status)
	}
	alice.muster("fetch", id, "--out", "outputs")
	alice.expectFile("outputs/rank-0/who", "alice\n")
}

func TestADataDirectoryThatUsersMayNotEnterIsNamed(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	team.must(os.Chmod(team.mkdir("closed"), 0o700))
	team.startNode("a", "--data-dir", team.path("closed/node"))
	alice := team.as("alice")
	alice.fails(job.ExitOther, "the account alice may not enter the folder "+team.path("closed")+",", "run", "--", "true")
	if status := alice.status("1"); status.Failure.Code != job.FailureAccount || status.Attempt != 0 {
		t.Errorf("got %+v", status)
	}
	team.muster("run", "--", "true")
}

func TestANodeThatIsNotRootTakesOnlyAdministratorsJobs(t *testing.T) {
	t.Parallel()
	team := newTeam(t)
	team.startCoordinator()
	alice, bob := team.as("alice"), team.as("bob").with("MUSTER_TOKEN="+strings.TrimSpace(team.muster("user", "add", "bob")))
	node := alice.start("muster", "node", "--join", team.addr, "--name", "a", "--cpus", "2").await("is ready")
	team.expectLines(team.muster("run", "--", "muster", "run", "--", "id", "-un"), "alice") // a job's own jobs run there too
	team.startNode("b")
	team.expectLines(team.muster("run", "--nodelist", "b", "--", "muster", "run", "--nodelist", "b", "--", "id", "-un"), "root")
	alice.fails(2, "take only administrators' jobs (a)", "run", "--nodelist", "b", "--", "muster", "run", "--nodelist", "a", "--", "true")
	whoami := []string{"--nodelist", "a", "--chdir", "/", "--", "id", "-un"}
	bob.fails(2, "take only administrators' jobs (a)", append([]string{"run"}, whoami...)...)
	id := bob.submit(append([]string{"--wait-for-nodes"}, whoami...)...)
	bob.awaitStatus(id, func(status job.Status) bool { return status.ReasonCode == job.WaitsForAccount })

	node.signal(syscall.SIGTERM)
	node.expect(0)
	alice.start("muster", "node", "--join", team.addr, "--name", "a", "--shared-account")
	bob.muster("wait", id)
	bob.expectLines(bob.muster("logs", id), "alice")
}
