package test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// startSurvivors returns once all the ranks have made an allreduce.
func (r *rig) startSurvivors(ranks int, args string) *process {
	run := r.start("muster", strings.Fields("run --recover "+args)...)
	for rank := range ranks {
		run.await(fmt.Sprintf("rank %d of %d", rank, ranks))
	}
	return run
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
	r := newImpatientCluster(t, "a", "b", "c")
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

func TestGPUSurvivorsGoOn(t *testing.T) {
	r, _ := newGPURig(t)
	run := r.startSurvivors(3, "--local 3 --gpus-per-node 1 -e MUSTER_CUDA_IPC=0 -- survivor -until 2")
	pid, _ := strconv.Atoi(regexp.MustCompile(`rank 2 has pid (\d+)`).FindStringSubmatch(run.stdout.String())[1])
	r.signalPID(pid, syscall.SIGKILL)
	t.Logf("the survivors' next allreduce came after %v", recoveryTime(run))
}
