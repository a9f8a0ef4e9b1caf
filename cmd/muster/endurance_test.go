package main

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator"
	"github.com/muster-gpu/muster/job"
)

var saturateFor = flag.Duration("saturate", 0, "keep every core busy for this long, and want no node lost")

// newDefaultCluster has the node timeout that users get.
func newDefaultCluster(t testing.TB, names ...string) *rig {
	r := newRig(t)
	r.startCoordinator("--node-timeout", coordinator.DefaultNodeTimeout.String())
	for _, name := range names {
		r.startNode(name)
	}
	return r
}

func TestSaturatedCoresLoseNoNode(t *testing.T) {
	if *saturateFor == 0 {
		t.Skip("needs -saturate DURATION")
	}
	r := newDefaultCluster(t, "a", "b", "c", "d")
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

// token returns the one that the rig's commands get.
func (r *rig) token() (token cluster.Token) {
	for _, variable := range r.env {
		if secret, found := strings.CutPrefix(variable, "MUSTER_TOKEN="); found {
			token, _ = cluster.ParseToken(secret)
		}
	}
	return token
}
