package main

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

// timeRecovery times from kill until both ranks of the gang's next attempt have begun. There is a node to spare.
func timeRecovery(b *testing.B, kill func(*rig, job.Rank)) {
	r := newDefaultCluster(b, "a", "b", "c")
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
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2], "median-s")
	b.ReportMetric(times[len(times)-1], "longest-s")
	b.ReportMetric(0, "ns/op")
}

func BenchmarkRestartAfterAKilledRank(b *testing.B) {
	timeRecovery(b, func(_ *rig, victim job.Rank) {
		if err := syscall.Kill(victim.PID, syscall.SIGKILL); err != nil {
			b.Fatal(err)
		}
	})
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
