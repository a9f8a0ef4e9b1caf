package main

import (
	"slices"
	"testing"
	"time"
)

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
