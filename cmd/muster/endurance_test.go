package main

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator"
	"github.com/muster-gpu/muster/job"
)

var (
	saturateFor = flag.Duration("saturate", 0, "keep every core busy for this long, and want no node lost")
	enduredJobs = flag.Int("jobs", 0, "run this many jobs, and want the daemons' memory flat")
)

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

// footprint is what a process holds.
type footprint struct {
	resident, peak float64 // MiB; only the peak counts the program's own pages
	files, threads int
}

func (p *process) footprint() (f footprint) {
	proc := descendant{pid: p.cmd.Process.Pid}
	status, _ := os.ReadFile(proc.proc("status"))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "RssAnon: %f", &f.resident)
		_, _ = fmt.Sscanf(line, "VmHWM: %f", &f.peak)
		_, _ = fmt.Sscanf(line, "Threads: %d", &f.threads)
	}
	f.resident, f.peak, f.files = f.resident/1024, f.peak/1024, len(proc.openFiles())
	return f
}

// runJobs runs gangs that print a line, a few at a time.
func (r *rig) runJobs(c *client.Client, count int) {
	group, ctx := errgroup.WithContext(r.t.Context())
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error {
			status, err := c.Submit(ctx, &job.Spec{Command: []string{"echo", "hello"}, Nodes: 1 + i%2})
			if err == nil {
				status, err = c.Wait(ctx, status.ID)
			}
			if err == nil && status.State != job.Succeeded {
				err = fmt.Errorf("got %+v", status)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		r.t.Fatal(err)
	}
}

func TestMemoryIsFlat(t *testing.T) {
	if *enduredJobs == 0 {
		t.Skip("needs -jobs N")
	}
	r := newDefaultCluster(t, "a", "b")
	c, err := client.Dial(t.Context(), client.Config{Addr: r.addr, Token: r.token()})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	const samples = 100
	history := map[string][]footprint{}
	for i := range samples {
		r.runJobs(c, *enduredJobs/samples)
		line := fmt.Sprintf("%6d jobs", (i+1)**enduredJobs/samples)
		for _, name := range []string{"coordinator", "a", "b"} {
			daemon := r.nodes[name]
			if daemon == nil {
				daemon = r.coordinator
			}
			f := daemon.footprint()
			history[name] = append(history[name], f)
			line += fmt.Sprintf("   %s: %5.1f MiB, %2d files, %2d threads", name, f.resident, f.files, f.threads)
		}
		if (i+1)%5 == 0 {
			t.Log(line)
		}
	}
	// Means are compared, since JetStream's caches come and go. The first tenth is the warm-up.
	for _, name := range slices.Sorted(maps.Keys(history)) {
		all := history[name]
		early, late := meanFootprint(all[samples/10:samples*3/10]), meanFootprint(all[samples*8/10:])
		largest := slices.MaxFunc(all, func(a, b footprint) int { return cmp.Compare(a.resident, b.resident) })
		t.Logf("%s: %.1f MiB over jobs %d to %d, %.1f MiB over the last %d, and at most %.1f MiB",
			name, early.resident, *enduredJobs/10, *enduredJobs*3/10, late.resident, *enduredJobs/5, largest.resident)
		if late.resident > 1.1*early.resident+2 || late.files > early.files+16 {
			t.Errorf("%s is not flat: from %+v to %+v", name, early, late)
		}
	}
}

func meanFootprint(samples []footprint) (mean footprint) {
	for _, f := range samples {
		mean.resident += f.resident / float64(len(samples))
		mean.files += f.files
	}
	mean.files /= len(samples)
	return mean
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
