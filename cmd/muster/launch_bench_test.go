package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkLaunch starts two ranks of `true` on a standing cluster, in turn with each peer that is installed.
// The peers listen on every address, so run it in a network namespace.
func BenchmarkLaunch(b *testing.B) {
	r := newCluster(b, "a", "b").with("OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	commands := [][]string{strings.Fields("muster run -N 2 -- true")}
	for _, peer := range []string{"mpirun.openmpi -n 2 true", "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --no-python true"} {
		if _, err := exec.LookPath(strings.Fields(peer)[0]); err == nil {
			commands = append(commands, strings.Fields(peer))
		}
	}
	times := make([][]time.Duration, len(commands))
	for b.Loop() {
		for i, command := range commands {
			start := time.Now()
			r.start(command[0], command[1:]...).expect(0)
			times[i] = append(times[i], time.Since(start))
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1000 }
	for i, command := range commands {
		if b.ReportMetric(median(i), command[0]+"-ms"); i > 0 {
			b.ReportMetric(median(0)/median(i), "muster/"+command[0])
		}
	}
	b.ReportMetric(0, "ns/op")
}

// BenchmarkArray takes turns between 1,000 elements on a node of 2 slots, and xargs with 2 processes.
func BenchmarkArray(b *testing.B) {
	r := newCluster(b, "a")
	var muster, xargs time.Duration
	for b.Loop() {
		start := time.Now()
		r.muster("run", "--array", "1-1000", "--", "true")
		between := time.Now()
		r.start("sh", "-c", "seq 1000 | xargs -P 2 -n 1 true").expect(0)
		muster, xargs = muster+between.Sub(start), xargs+time.Since(between)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(muster.Seconds()/float64(b.N), "s/array")
	b.ReportMetric(xargs.Seconds()/float64(b.N), "s/xargs")
	b.ReportMetric(float64(muster)/float64(xargs), "ratio")
}
