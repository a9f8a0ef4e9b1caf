package main

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"
)

var manyNodes = flag.Int("nodes", 0, "run one gang on this many real nodes")

func TestManyNodesRunOneGang(t *testing.T) {
	if *manyNodes == 0 {
		t.Skip("needs -nodes N")
	}
	r := newRig(t)
	r.startCoordinator("--node-timeout", "5s")
	start := time.Now()
	for i := range *manyNodes {
		r.startNode(fmt.Sprintf("n%03d", i))
	}
	t.Logf("%d nodes joined, one after another, in %s", *manyNodes, time.Since(start).Round(time.Millisecond))
	start = time.Now()
	output := r.muster("run", "-N", strconv.Itoa(*manyNodes), "--no-requeue", "--", "printenv", "MUSTER_NODE")
	t.Logf("the gang ran in %s", time.Since(start).Round(time.Millisecond))
	var want []string
	for i := range *manyNodes {
		want = append(want, fmt.Sprintf("[%d] n%03d", i, i))
	}
	r.expectLines(output, slices.Sorted(slices.Values(want))...)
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
