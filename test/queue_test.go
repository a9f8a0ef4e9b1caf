package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func (r *rig) expectWaiting(id, reason string) {
	r.t.Helper()
	r.awaitStatus(id, func(status job.Status) bool { // it waits for another reason while a node is late with its reports
		if status.State != job.Queued {
			r.t.Fatalf("job %s is %s, and should wait with %q", id, status.State, reason)
		}
		return strings.Contains(status.Reason, reason)
	})
}

func TestAShortJobFillsTheGapBeforeAGang(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	r.awaitStatus(r.submitUntilGo("--time", "1h", "--cpus-per-rank", "2"), allStarted)
	gang := r.submit("-N", "2", "--cpus-per-rank", "2", "--", "true")
	endless := r.submit("--", "true")
	r.muster("run", "--time", "30m", "--", "true")
	r.expectWaiting(gang, "needs 2 nodes with 2 free CPU slots; 1 has them; first in line, and starts by")
	r.expectWaiting(endless, "next in line after job "+gang)
	r.write("go", "")
	r.muster("wait", endless)
	if first, second := r.status(gang), r.status(endless); second.Started.Before(*first.Ended) {
		t.Errorf("the job with no limit went first: %+v, %+v", first, second)
	}
}

func TestAPreemptedJobSavesItsWorkAndRunsAgain(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	victim := r.submit("--preemptible", "--cpus-per-rank", "2", "--", "sh", "-c",
		`[ -e saved ] && exec echo resumed $TORCHELASTIC_RESTART_COUNT; trap 'echo >saved; exit' TERM; echo >ready; sleep 1000 & wait`)
	r.awaitFile("ready")
	r.muster("run", "--priority", "1", "--", "test", "-e", "saved")
	r.muster("wait", victim)
	r.expectLines(r.muster("logs", victim), "resumed 0")
	if status := r.muster("status", victim); !strings.Contains(status, "Requeued:  it was preempted by job") {
		t.Errorf("got\n%s", status)
	}
}

func TestAJobThatCameBackSmallerKeepsTheLogOfEveryRank(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("--preemptible", "-N", "1:2", "--cpus-per-rank", "2", "--", "sh", "-c", `echo $RANK of $WORLD_SIZE | tee ready$RANK; exec sleep 1000`)
	r.awaitFile("ready1")
	r.submitUntilGo("--priority", "1")
	r.awaitStatus(id, func(status job.Status) bool { return len(status.Ranks) == 1 })
	r.expectLines(r.muster("logs", id, "--rank", "1"), "1 of 2")
	r.fails(2, "no rank 2", "logs", id, "--rank", "2")
	if status := r.muster("status", id); !strings.Contains(status, "Failure:   it was preempted by job 2") {
		t.Errorf("got\n%s", status)
	}
}

func TestTimeLimitsAndDependencies(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	gate := r.submitUntilGo()
	slow := r.submit("--after", gate, "--time", "200ms", "--max-restarts", "3", "--", "sleep", "1000")
	never := r.submit("--after", gate+","+slow, "--", "true")
	always := r.submit("--after-any", slow, "--", "true")
	r.expectWaiting(never, "waits for job 1 to succeed, and for 1 more")
	r.write("go", "")
	r.fails(job.ExitOther, "time limit of 200ms", "wait", slow)
	r.fails(job.ExitOther, "cancelled because job 2 failed", "wait", never)
	r.muster("wait", always)
	r.fails(2, `no job "99"`, "run", "--after", "99", "--", "true")
}

func TestArrays(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	// With a limit of 1, no element ever finds another's lock.
	r.expectLines(r.muster("run", "--array", "4-6%1", "--", "sh", "-c", `mkdir lock && echo $MUSTER_ARRAY_INDEX $MUSTER_JOB_ID && rmdir lock`),
		"[1.4] 4 1.4", "[1.5] 5 1.5", "[1.6] 6 1.6")
	r.expectLines(r.muster("logs", "1.5"), "5 1.5")
	r.expectLines(r.muster("logs", "1", "--rank", "0"), "[1.4] 4 1.4", "[1.5] 5 1.5", "[1.6] 6 1.6")
	r.fails(2, "no rank 1", "logs", "1", "--rank", "1")
	r.fails(job.ExitOther, "no element of job 1 is running", "signal", "1", "USR1")

	r.write("sweep", "0 'two words'\n\n# a comment\n7 a\\ b\n0 \"$HOME\"\n")
	run := r.fails(7, "1 of 3 elements failed, first 2.2", "run", "--array-args", "sweep", "--", "sh", "-c", `echo "$1"; exit $0`)
	r.expectLines(run.stdout.String(), "[2.1] two words", "[2.2] a b", "[2.3] $HOME")
	r.fails(2, "has lines for 3", "run", "--array", "1-2", "--array-args", "sweep", "--", "true")

	large := r.submitUntilGo("--array", "1-3000")
	r.awaitStatus(large+".2", allStarted)
	r.muster("cancel", large)
	r.fails(job.ExitOther, "cancelled by", "wait", large+".3000")
	r.fails(job.ExitOther, "cancelled by", "wait", large)
	if table := r.muster("jobs", "-a"); len(sortedLines(table)) != 4 || !strings.Contains(table, "2 succeeded, 1 failed") {
		t.Errorf("got\n%s", table)
	}
	if all, elements := decode[[]job.Status](r, "jobs", "-a"), decode[[]job.Status](r, "jobs", large); len(all) != 3009 || len(elements) != 3000 {
		t.Errorf("got %d jobs in all, and %d elements", len(all), len(elements))
	}
}

func TestChoosingNodes(t *testing.T) {
	t.Parallel()
	r := newCluster(t)
	r.startNode("a", "--label", "rack=1")
	r.startNode("b", "--label", "rack=2", "--label", "disk=ssd")
	r.startNode("c", "--label", "rack=1")
	r.write("not-a.yaml", "exclude: [a]\nnodelist: [a, c]\nnnodes: 1:5\n")
	for flags, want := range map[string]string{
		"--on disk=ssd": "b", "--nodelist c": "c", "--exclude a,c": "b", "-N 2": "a c", "-N 2:5": "a b c", "-N 1:5 --on rack=1": "a c",
		"-N 1:5 --nodelist a --nodelist b": "a b", "-f not-a.yaml --exclude b --exclude c": "a", "-f not-a.yaml --nodelist a,b --exclude b": "a",
	} {
		var nodes []string
		for _, line := range sortedLines(r.muster(slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--", "printenv", "MUSTER_NODE"})...)) {
			nodes = append(nodes, line[len(line)-1:])
		}
		if got := strings.Join(nodes, " "); got != want {
			t.Errorf("%s ran on %s, want %s", flags, got, want)
		}
	}
	r.fails(2, "2 nodes (--on disk=ssd), and 1 is ready", "run", "-N", "2", "--on", "disk=ssd", "--", "true")
}

func TestDrain(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	running := r.submitUntilGo()
	r.awaitStatus(running, allStarted)
	drain := r.start("muster", "drain", "a", "--wait", "--reason", "new fan").await("still runs " + running)
	queued := r.submit("--", "true")
	r.coordinator.kill()
	r.startCoordinator()
	r.expectWaiting(queued, "node a, which is draining")
	if nodes := r.muster("nodes"); !strings.Contains(nodes, "draining") || !strings.Contains(nodes, "new fan") || drain.hasEnded() {
		t.Fatalf("got\n%s\n%s", nodes, drain)
	}
	r.write("go", "")
	drain.expect(0)
	r.muster("wait", running)
	r.muster("undrain", "a")
	r.muster("wait", queued)
	r.fails(2, `no node "z"`, "drain", "z")
}
