package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/job"
)

// startSurvivors returns once all the ranks have made an allreduce.
func (r *rig) startSurvivors(ranks int, args string) *process {
	run := r.start("muster", strings.Fields("run --recover "+args)...)
	for rank := range ranks {
		run.await(fmt.Sprintf("rank %d of %d", rank, ranks))
	}
	return run
}

func (r *rig) signalRank(id string, rank int, signal syscall.Signal) {
	if err := syscall.Kill(r.awaitStatus(id, allStarted).Ranks[rank].PID, signal); err != nil {
		r.t.Fatal(err)
	}
}

// recoveryTime waits for a job to succeed with two survivors, and returns how long the slower went without an allreduce.
func recoveryTime(run *process) (longest time.Duration) {
	const survivors = 2
	matches := regexp.MustCompile(fmt.Sprintf(`of %d after (\S+)`, survivors)).FindAllStringSubmatch(run.expect(0).stdout.String(), -1)
	if len(matches) != survivors {
		run.rig.t.Fatalf("want %d survivors: %s", survivors, run)
	}
	for _, match := range matches {
		gap, _ := time.ParseDuration(match[1])
		longest = max(longest, gap)
	}
	return longest
}

func TestSurvivorsGoOnThroughTwoDeaths(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	// Rank 3 dies while the others are regrouping after rank 0.
	run := r.startSurvivors(4, "-N 2 --nproc-per-node 2 -- survivor -until 2 -follower 3")
	r.signalRank("1", 0, syscall.SIGKILL)
	recoveryTime(run.await("[1] rank 0 of 2").await("[2] rank 1 of 2"))
	if status := r.status("1"); status.Attempt != 0 || status.Failure != nil || *status.Ranks[3].ExitCode != 137 {
		t.Errorf("got %+v", status)
	}
}

func TestSurvivorsGoOnWithoutANode(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b", "c")
	run := r.startSurvivors(3, "-N 3 -- survivor -until 2")
	r.nodes[r.status("1").Ranks[1].Node].kill()
	recoveryTime(run)
	if attempt := r.status("1").Attempt; attempt != 0 {
		t.Errorf("the job ran %d more times", attempt)
	}
	if status := r.muster("status", "1"); !regexp.MustCompile(`(?m)^1 .* lost$`).MatchString(status) {
		t.Errorf("rank 1 is not shown as lost:\n%s", status)
	}
}

func TestAFailureThatNobodyRecoveredFromFailsTheJob(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	r.fails(3, "rank 1 on node b", "run", "--recover", "-N", "2", "--", "sh", "-c", `testrank; exit $((RANK * 3))`)

	run := r.startSurvivors(2, "-N 2 -- survivor -follower 0")
	r.signalRank("2", 1, syscall.SIGKILL)
	run.expect(137, "failed: rank 1")

	r.muster("example", "kmeans")
	r.fails(2, "--recover is for commands", "run", "--recover", "-f", "kmeans/job.yaml")
}

func recoverOnGPU(r *rig) time.Duration {
	run := r.startSurvivors(3, "--local 3 --gpus-per-node 1 -- survivor -until 2")
	victim := regexp.MustCompile(`rank 2 has pid (\d+)`).FindStringSubmatch(run.stdout.String())
	pid, _ := strconv.Atoi(victim[1])
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		r.t.Fatal(err)
	}
	return recoveryTime(run)
}

func TestGPUSurvivorsGoOn(t *testing.T) {
	r, _ := newGPURig(t)
	t.Logf("the survivors' next allreduce came after %v", recoverOnGPU(r))
}

// BenchmarkRecovery gives the median time from a rank's last allreduce to its survivors' next.
func BenchmarkRecovery(b *testing.B) {
	r := newCluster(b, "a", "b", "c")
	var times []time.Duration
	for b.Loop() {
		run := r.startSurvivors(3, "-N 3 -- survivor -until 2")
		r.signalRank(fmt.Sprint(len(times)+1), len(times)%3, syscall.SIGKILL)
		times = append(times, recoveryTime(run))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms-median")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "ms-worst")
}

func TestTheStatusSaysWhoHasNotArrived(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	id := r.submit("-N", "2", "--nproc-per-node", "2", "--", "latecomer", "03")
	r.awaitStatus(id, func(s job.Status) bool {
		return s.Reason == "ranks 0 and 3 have not arrived at call 2, allreduce of 2 float32 by sum"
	})
	r.write("go", "")
	r.awaitStatus(id, func(s job.Status) bool { return s.Reason == "" && s.State == job.Running })
	r.write("end", "")
	r.muster("wait", id)
}

func TestTheStallTimeoutEndsTheAttemptWithItsVerdict(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	run := func(args ...string) []string {
		return append([]string{"run", "-N", "2", "--grace", "0s", "--stall-timeout", "3s", "--"}, args...)
	}
	started := map[string]*process{
		"stalled for 3s: rank 1 has not arrived at call 2, allreduce": r.start("muster", run("latecomer", "1")...),
		"stalled for 3s: rank 0 waits in a receive from rank 1":       r.start("muster", run("latecomer", "1", "send")...),
		"stalled for 3s: rank 1 has not called Join":                  r.start("muster", run("sh", "-c", `[ $RANK = 1 ] && sleep 1000; testrank`)...),
	}
	for words, p := range started {
		p.expect(125, words, "failed: rank 1 on node")
	}
}

func TestAFrozenRankIsNamedEvenIfItIsRank0(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a", "b")
	var runs []*process
	for rank := range 2 {
		runs = append(runs, r.startSurvivors(2, "-N 2 --grace 0s --stall-timeout 3s -- survivor"))
		r.signalRank(fmt.Sprint(rank+1), rank, syscall.SIGSTOP)
	}
	for rank, run := range runs {
		run.expect(125, fmt.Sprintf("stalled for 3s: rank %d ", rank), fmt.Sprintf("failed: rank %d on node", rank))
	}
}

func TestARankThatExitsEarlyWithCode0IsBlamed(t *testing.T) {
	t.Parallel()
	// The first kind of rank ends after two calls, and the second goes on.
	newCluster(t, "a", "b").fails(125, "rank 1 on node b: exited with code 0 while rank 0 still needed it",
		"run", "-N", "2", "--", "sh", "-c", `[ $RANK = 1 ] && { testrank; exit 0; }; testrank forever`)
}
