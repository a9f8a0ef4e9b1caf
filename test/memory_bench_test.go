package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

// footprint is what a process holds.
type footprint struct {
	resident, peak float64 // MiB; only the peak counts the program's own pages
	files          int
}

func (p *process) footprint() (f footprint) {
	proc := descendant{pid: p.cmd.Process.Pid}
	status, _ := os.ReadFile(proc.proc("status"))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "RssAnon: %f", &f.resident)
		_, _ = fmt.Sscanf(line, "VmHWM: %f", &f.peak)
	}
	f.resident, f.peak, f.files = f.resident/1024, f.peak/1024, len(proc.openFiles())
	return f
}

// runJobs runs a command on one node or two, a few jobs at a time.
func (r *rig) runJobs(c *client.Client, command []string, count int) {
	group, ctx := errgroup.WithContext(r.t.Context())
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error {
			status, err := c.Submit(ctx, &job.Spec{Command: command, Nodes: 1 + i%2})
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

// BenchmarkMemory runs a job for each iteration. JetStream's cache of the log follows the bytes written,
// so there are jobs that fill it once in tens of thousands, and jobs that do so once in a few hundred.
func BenchmarkMemory(b *testing.B) {
	b.Run("quiet", func(b *testing.B) { measureMemory(b, "echo", "hello") })
	b.Run("talkative", func(b *testing.B) { measureMemory(b, "seq", "4000") })
}

// measureMemory reports the daemons' mean memory from a tenth to three tenths of the way, and over
// the last fifth, and logs that of each tenth. It takes means, since JetStream's caches come and go.
func measureMemory(b *testing.B, command ...string) {
	const samples = 100
	if b.N < samples {
		return // the trial run
	}
	r := newCluster(b, "a", "b")
	c, err := client.Dial(b.Context(), client.Config{Addr: r.addr, Token: r.token()})
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	daemons := map[string]*process{"coordinator": r.coordinator, "node": r.nodes["a"]}
	history := map[string][]footprint{}
	for range samples {
		r.runJobs(c, command, b.N/samples)
		for name, daemon := range daemons {
			history[name] = append(history[name], daemon.footprint())
		}
	}
	for name, all := range history {
		early, late := meanFootprint(all[samples/10:samples*3/10]), meanFootprint(all[samples*8/10:])
		b.ReportMetric(early.resident, name+"-early-MiB")
		b.ReportMetric(late.resident, name+"-late-MiB")
		var tenths []float64
		for tenth := range slices.Chunk(all, samples/10) {
			tenths = append(tenths, meanFootprint(tenth).resident)
		}
		b.Logf("%s: %.1f MiB", name, tenths)
		if late.files > early.files+16 {
			b.Errorf("the %s had %d files open, and later %d", name, early.files, late.files)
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
