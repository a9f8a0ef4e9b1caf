package test

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/job"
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

var saturateFor = flag.Duration("saturate", 0, "keep every core busy for this long, and want no node lost")

func TestSaturatedCoresLoseNoNode(t *testing.T) {
	if *saturateFor == 0 {
		t.Skip("needs -saturate DURATION")
	}
	r := newCluster(t, "a", "b", "c", "d")
	// Each of the 4 ranks spins on every core.
	spinners := r.submit("-N", "4", "--no-requeue", "--grace", "0s", "--", "sh", "-c",
		fmt.Sprintf(`for core in $(seq %d); do while :; do :; done & done; wait`, runtime.NumCPU()))
	r.awaitStatus(spinners, allStarted)
	gangs := 0
	for start := time.Now(); time.Since(start) < *saturateFor; gangs++ {
		r.muster("run", "-N", "4", "--no-requeue", "true")
		time.Sleep(time.Second)
	}
	if status := r.status(spinners); status.State != job.Running || strings.Contains(r.coordinator.stderr.String(), "state=lost") {
		t.Fatalf("a node was lost: %+v\n%s", status, r.coordinator)
	}
	r.muster("cancel", spinners)
	t.Logf("no node was lost in %s with %d spinning processes on %d cores, and %d other gangs ran", *saturateFor, 4*runtime.NumCPU(), runtime.NumCPU(), gangs)
}
