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
