package execute

import (
	"context"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/plan"
)

const (
	// A step first runs on its own this often, which gives its share of a graph's time.
	passesApart = 3
	// Beside a step that takes longer, a launch costs nothing, and apart it is timed exactly.
	maxReplayedStep = 200 * time.Microsecond
)

// graph is a run of steps that are the same on every pass.
type graph struct {
	captured *cuda.Graph
	steps    int
	accounts []*account
}

// replay runs the first steps as a graph if it can, and returns how many.
func (r *runner) replay(ctx context.Context, steps []*step, scope plan.Scope) (int, error) {
	first := steps[0]
	if first.visits++; first.visits == passesApart+1 {
		if err := r.meter.settle(ctx); err != nil {
			return 0, err
		}
		var err error
		if first.graph, err = r.capture(ctx, steps, scope); err != nil {
			return 0, err
		}
	}
	g := first.graph
	if g == nil {
		return 0, nil
	}
	return g.steps, r.meter.onDevice(ctx, func() error { return r.main.Replay(g.captured) }, g.accounts...)
}

// capture returns nil unless at least two steps can be replayed together.
func (r *runner) capture(ctx context.Context, steps []*step, scope plan.Scope) (*graph, error) {
	g := &graph{}
	var work []*step
	for _, s := range steps {
		if !r.replayable(s) {
			break
		}
		idle, err := r.idle(s, scope)
		if err != nil {
			return nil, err
		}
		if g.steps++; !idle {
			work, g.accounts = append(work, s), append(g.accounts, s.account)
		}
	}
	if len(work) < 2 {
		return nil, nil
	}
	var err error
	g.captured, err = r.device.Capture(func(stream *cuda.Stream) error {
		for _, s := range work {
			if err := r.enqueue(ctx, stream, s, scope); err != nil {
				return err
			}
		}
		return nil
	})
	return g, err
}

func (r *runner) replayable(s *step) bool {
	switch s.Kind {
	case plan.Allreduce, plan.Broadcast:
		return r.layout.Size == 1
	case plan.Launch, plan.Zero:
		return !s.streams() && s.account.latest < maxReplayedStep && (s.Call == nil || !s.Call.Varies)
	}
	return false
}
