package test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-gpu/muster/job"
)

func reportSeconds(b *testing.B, times []float64) {
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], "median-s")
	b.ReportMetric(times[len(times)-1], "longest-s")
	b.ReportMetric(0, "ns/op")
}

// timeRecovery times from kill until both ranks of the gang's next attempt have begun. There is a node to spare.
func timeRecovery(b *testing.B, kill func(*rig, job.Rank)) {
	r := newCluster(b, "a", "b", "c")
	var times []float64
	for b.Loop() {
		id := r.submit("-N", "2", "--max-restarts", "1", "--grace", "0s", "--", "sh", "-c", `date +%s.%N >$MUSTER_JOB_ID-$MUSTER_ATTEMPT-$RANK; exec sleep 1000`)
		victim := r.awaitStatus(id, allStarted).Ranks[1]
		time.Sleep(time.Duration(1000+len(times)*137%1000) * time.Millisecond) // at another point between two reports each time
		killed := time.Now()
		kill(r, victim)
		first, _ := strconv.ParseFloat(r.awaitFile(id+"-1-0"), 64)
		second, _ := strconv.ParseFloat(r.awaitFile(id+"-1-1"), 64)
		times = append(times, max(first, second)-float64(killed.UnixMicro())/1e6)
		r.muster("cancel", id)
		r.fails(job.ExitOther, "cancelled", "wait", id)
		if r.nodes[victim.Node].hasEnded() {
			r.startNode(victim.Node)
		}
	}
	reportSeconds(b, times)
}

func BenchmarkRestartAfterAKilledRank(b *testing.B) {
	timeRecovery(b, func(r *rig, victim job.Rank) { r.signalPID(victim.PID, syscall.SIGKILL) })
}

func BenchmarkRestartAfterAKilledNode(b *testing.B) {
	timeRecovery(b, func(r *rig, victim job.Rank) { r.nodes[victim.Node].kill() })
}

// A frozen node stands for a host that has lost power: nothing refuses connections for it.
func BenchmarkRestartAfterASilentNode(b *testing.B) {
	timeRecovery(b, func(r *rig, victim job.Rank) {
		losses := func() int { return strings.Count(r.coordinator.stderr.String(), "state=lost") }
		before := losses()
		r.nodes[victim.Node].signal(syscall.SIGSTOP)
		r.eventually(func() error {
			if losses() == before {
				return fmt.Errorf("node %s is not lost", victim.Node)
			}
			return nil
		})
		r.nodes[victim.Node].kill()
	})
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

// BenchmarkTakeover kills the leading one of three coordinators, and times the next submission. A gang runs through it all.
func BenchmarkTakeover(b *testing.B) {
	p := startPeers(newRig(b))
	p.startNode("a")
	p.startNode("b")
	attached := p.start("muster", "run", "-N", "2", "--no-requeue", "--", "sh", "-c", untilGo).await("[1] before")
	var times []float64
	for b.Loop() {
		p.muster("run", "true")
		leader := p.leader()
		start := time.Now()
		p.processes[leader].kill()
		p.submit("true")
		times = append(times, time.Since(start).Seconds())
		p.startPeer(leader)
		time.Sleep(3 * time.Second) // for it to catch up, so that each round starts from three
	}
	p.write("go", "")
	p.expectLines(attached.expect(0).stdout.String(), "[0] after 0", "[0] before", "[1] after 0", "[1] before")
	reportSeconds(b, times)
}

// BenchmarkPartition cuts the leading one of three coordinators off from everyone, and times the next submission.
// It then heals the cut, which makes JetStream elect again, and times the slowest of those that follow.
func BenchmarkPartition(b *testing.B) {
	l := newLAN(newRig(b))
	coordinators, p := l.serve(3), &peers{rig: l.rig}
	for i, m := range coordinators {
		p.processes[i] = m.daemon
	}
	l.addNode("a", 2)
	slowestWithin := func(span time.Duration) (seconds float64) {
		for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
			start := time.Now()
			l.ask("run", "-d", "true")
			seconds = max(seconds, time.Since(start).Seconds())
		}
		return seconds
	}
	l.ask("run", "true")
	slowestWithin(10 * time.Second) // for the others to stand by
	var cut, healed []float64
	for b.Loop() {
		leader := coordinators[p.leader()]
		leader.moveTo("island")
		cut = append(cut, slowestWithin(10*time.Second))
		leader.moveTo("main")
		healed = append(healed, slowestWithin(10*time.Second))
	}
	b.ReportMetric(slices.Max(cut), "cut-longest-s")
	b.ReportMetric(slices.Max(healed), "healed-longest-s")
	b.ReportMetric(0, "ns/op")
}
