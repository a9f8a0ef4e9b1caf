package benchmark

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/cli/benchmark/tuning"
	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/terminal"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

const (
	// A run measures the largest size, and every eighth of it down to smallestTuned.
	sizeStep, smallestTuned = 8, 8
	// A run makes as many calls at each size as fit in callTime, within these bounds.
	leastCalls, mostCalls = 3, 50
	callTime              = 1500 * time.Millisecond
	// Settings that hang cost the search hangFactor times its first run, and hangSlack.
	hangFactor, hangSlack = 3, 20 * time.Second
	cancelTimeout         = 5 * time.Second
)

var errOutOfTime = errors.New("the time ran out before the search could judge any settings")

// trialSpec describes the runs of a search. They take no NCCL variable from the shell, since other users' jobs would not have it.
func trialSpec(maxBytes int64) *job.Spec {
	config := job.DefaultBench("allreduce")
	config.MinBytes, config.MaxBytes, config.StepFactor, config.Iterations, config.Warmup = maxBytes, maxBytes, sizeStep, leastCalls, 1
	for config.MinBytes/sizeStep >= smallestTuned {
		config.MinBytes /= sizeStep
	}
	return &job.Spec{Name: "tune", Bench: &config, Device: job.GPU, ExportNone: true, NoRequeue: true, Grace: new(time.Second)}
}

// trials runs a benchmark job for each measurement, since NCCL reads its settings once in a process.
type trials struct {
	client *client.Client
	spec   job.Spec
	runs   int // that have been timed
	ended  int // in any way, the first included
}

// calibrate makes a first run, fits the later ones to it, and describes what is measured.
func (t *trials) calibrate(ctx context.Context, nodes []job.Node) (*tuneReport, error) {
	status, first, err := t.run(ctx, t.spec.Nodes, nil)
	if err != nil {
		return nil, err
	}
	if first.Backend != "nccl" || first.Ranks < 2 {
		return nil, cmdline.UsageErrorf("NCCL carries no data on a single GPU, so there is nothing to tune; take 2 or more nodes or GPUs")
	}
	report := &tuneReport{Nodes: first.Nodes, Ranks: first.Ranks, Path: first.Path}
	var oneOfEach float64
	for _, result := range first.Results {
		report.measured = append(report.measured, result.Size)
		oneOfEach += 2 * (result.OutOfPlace.Time + result.InPlace.Time) // each form is timed in two passes
	}
	for _, node := range nodes {
		if at := slices.IndexFunc(node.Devices, func(d job.Device) bool { return d.UUID == status.Grants[0].GPUs[0].UUID }); at >= 0 {
			report.GPU = node.Devices[at].Name
		}
	}
	t.spec.Bench.Iterations = int(min(max(float64(callTime.Microseconds())/oneOfEach, leastCalls), mostCalls))
	t.spec.Time = (hangFactor*status.Ended.Sub(*status.Started) + hangSlack).Round(time.Second)
	return report, nil
}

// time returns each size's median, in µs, averaged over the two forms.
func (t *trials) time(ctx context.Context, nodes int, settings []string) (times tuning.Times, _ error) {
	_, report, err := t.run(ctx, nodes, settings)
	if err != nil {
		return nil, err
	}
	for _, result := range report.Results {
		times = append(times, (result.OutOfPlace.P50+result.InPlace.P50)/2)
	}
	t.runs++
	where := ""
	if nodes < t.spec.Nodes {
		where = " within one node"
	}
	terminal.Say("run %d: %.0f µs for %s%s with %s", t.runs, times[len(times)-1], units.FormatSize(report.Results[len(times)-1].Size), where,
		cmp.Or(strings.Join(settings, " "), "NCCL's defaults"))
	return times, nil
}

// run measures on the first few nodes. It removes a job that has succeeded, and keeps one that has failed, for its log.
func (t *trials) run(ctx context.Context, nodes int, settings []string) (*job.Status, *job.BenchReport, error) {
	spec, config := t.spec, *t.spec.Bench
	config.Trial = &job.Trial{Settings: settings}
	spec.Bench, spec.Nodes, spec.NodeList = &config, nodes, spec.NodeList[:nodes]
	// A submission that was cut short could leave a job whose id we do not know. The client has its own timeout.
	status, err := t.client.Submit(context.WithoutCancel(ctx), &spec)
	if err != nil {
		return nil, nil, err
	}
	ended, err := t.client.Wait(ctx, status.ID)
	if err != nil {
		return nil, nil, t.abandon(ctx, status.ID, err)
	}
	t.ended++
	switch ended.State {
	case job.Succeeded:
	case job.Failed:
		reason, _, _ := strings.Cut(ended.Reason, "\n")
		return nil, nil, fmt.Errorf("%w as job %s: %s", tuning.ErrFailed, ended.ID, reason)
	default:
		return nil, nil, fmt.Errorf("the search ends, since job %s was %s", ended.ID, ended.Reason)
	}
	report, err := t.client.BenchReport(context.WithoutCancel(ctx), ended.ID)
	if err == nil {
		_ = t.client.Remove(ctx, ended.ID, false) // If it stays, it only lengthens the list of jobs.
	}
	return ended, report, err
}

// abandon cancels the job that a search was waiting for, and says why the search has ended.
func (t *trials) abandon(ctx context.Context, id string, cause error) error {
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		cause = errOutOfTime
		if status, err := t.client.Status(leaving, id); err == nil && status.State == job.Queued {
			cause = fmt.Errorf("the time ran out while job %s was queued (%s); search when the nodes are idle, or on fewer with -N", id, status.Reason)
		}
	}
	_, err := t.client.Cancel(leaving, id, client.CancelOptions{Kill: true})
	return errors.Join(cause, err)
}

// adviseOnTime adds how much time a search needs to an error which says that the time it was given was too short.
func (t *trials) adviseOnTime(err error, given time.Duration, inNode bool) error {
	var needed time.Duration
	if short, isShort := errors.AsType[*tuning.TooShortError](err); isShort {
		needed = given + short.Lacking
	} else if errors.Is(err, errOutOfTime) {
		run := given / time.Duration(max(t.ended, 1))
		needed = max(run+tuning.LeastTime(run, inNode), 2*given)
	} else {
		return err
	}
	return cmdline.UsageErrorf("%w; give --time %dm or more, or a smaller -e", err, needed/time.Minute+1)
}
