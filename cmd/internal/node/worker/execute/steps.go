package execute

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/kernel/plan"
)

// step is a plan.Step bound to a rank's arrays and kernels.
type step struct {
	*plan.Step
	name    string // its String
	arrays  []*array
	writes  []*array // those that it may change; of a loop, those that its steps may
	changes []*array // the whole arrays that a kernel has been seen to change
	watched int      // how many of its runs were watched for that
	timer   *timer
	launch  *launch   // of a kernel step
	symbols []*symbol // of a symbols step
	body    []*step   // of a loop
	unmet   bool      // the loop has ended without meeting its until
	visits  int       // times that it was reached, which decides when to capture a graph
	graph   *graph    // that starts with this step
}

func (r *runner) bind(kernels *library, planned []*plan.Step) ([]*step, error) {
	steps := make([]*step, len(planned))
	for i, p := range planned {
		s := &step{Step: p, name: p.String(), arrays: r.localArrays(p.Arrays)}
		var err error
		switch p.Kind {
		case plan.Launch:
			s.timer = r.meter.timer(phaseKernel, p.Call.Kernel)
			if s.launch, err = newLaunch(kernels, p.Call); err != nil {
				return nil, p.Explain(err)
			}
			s.writes = r.localArrays(s.launch.writes)
		case plan.Symbols:
			s.timer = r.meter.timer(phaseKernel, "(symbols)")
			if s.symbols, err = findSymbols(kernels, p.Symbols); err != nil {
				return nil, p.Explain(err)
			}
		case plan.Zero:
			s.timer, s.writes = r.meter.timer(phaseKernel, "(zero)"), s.arrays
		case plan.Copy:
			s.timer, s.writes = r.meter.timer(phaseKernel, "(copy)"), s.arrays[1:]
		case plan.Swap:
			s.writes = s.arrays
			s.arrays[0].swapped, s.arrays[1].swapped = true, true
		case plan.Allreduce, plan.Broadcast, plan.Alltoall:
			s.timer, s.writes = r.meter.timer(phaseCollective, string(p.Kind)), s.arrays
		case plan.Allgather, plan.Reducescatter:
			s.timer, s.writes = r.meter.timer(phaseCollective, string(p.Kind)), s.arrays[1:]
		case plan.Exchange:
			s.timer = r.meter.timer(phaseCollective, string(p.Kind))
		case plan.Repeat:
			s.timer = r.meter.timer(phaseCheckpoint, "")
			if s.body, err = r.bind(kernels, p.Loop.Steps); err != nil {
				return nil, err
			}
			for _, inner := range s.body {
				s.writes = append(s.writes, inner.writes...)
			}
		}
		for _, a := range s.writes {
			a.written = true
		}
		steps[i] = s
	}
	return steps, nil
}

// flatten returns the steps in order, with each loop replaced by the steps within it.
func flatten(steps []*step) (flat []*step) {
	for _, s := range steps {
		if s.Loop == nil {
			flat = append(flat, s)
		}
		flat = append(flat, flatten(s.body)...)
	}
	return flat
}

// localArrays returns the rank's part of each array.
func (r *runner) localArrays(planned []*plan.Array) (arrays []*array) {
	for _, a := range planned {
		arrays = append(arrays, r.arrays[a])
	}
	return arrays
}

// runSteps runs steps, from the place that resume names if it names one.
func (r *runner) runSteps(ctx context.Context, steps []*step, iteration int64, resume []plan.Pass) error {
	scope, i := plan.Scope{Rank: r.rank, Iteration: iteration}, 0
	if len(resume) > 0 {
		i = resume[0].Step
	}
	for ; i < len(steps); i, resume = i+1, nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		s := steps[i]
		if s.Kind != plan.Launch {
			if err := r.finishExchange(ctx); err != nil {
				return err
			}
		}
		if s.Loop != nil {
			if err := r.runLoop(ctx, s, i, scope, resume); err != nil {
				return err
			}
			continue
		}
		ran, err := r.replay(ctx, steps[i:], scope)
		if ran == 0 && err == nil {
			ran, err = 1, r.runWatched(ctx, s, scope)
		}
		if err != nil {
			return s.Explain(err)
		}
		for _, done := range steps[i : i+ran] {
			r.traceOrigins(done)
		}
		if err := r.observe(ctx, s); err != nil {
			return err
		}
		i += ran - 1
	}
	return r.finishExchange(ctx)
}

// streams reports whether any of the step's arrays streams.
func (s *step) streams() bool {
	return slices.ContainsFunc(s.arrays, (*array).streams)
}

// idle reports whether the step has nothing to do on this rank.
func (r *runner) idle(s *step, scope plan.Scope) (bool, error) {
	switch s.Kind {
	case plan.Allreduce, plan.Alltoall:
		return r.layout.Size == 1, nil
	case plan.Broadcast:
		_, err := r.root(s, scope)
		return r.layout.Size == 1, err
	case plan.Launch:
		if s.streams() {
			return false, nil
		}
		err := r.prepare(s.launch, scope, nil)
		return s.launch.geometry.Empty(), err
	}
	return false, nil
}

func (r *runner) root(s *step, scope plan.Scope) (int, error) {
	root, err := s.Root.Int(scope, 0, int64(r.layout.Size-1))
	if err != nil {
		return 0, fmt.Errorf("root: %w", err)
	}
	return int(root), nil
}

func (r *runner) runStep(ctx context.Context, s *step, scope plan.Scope) error {
	idle, err := r.idle(s, scope)
	switch {
	case idle || err != nil:
		return err
	case s.Kind == plan.Print:
		return r.print(ctx, s)
	case s.Kind == plan.Swap:
		return r.swap(s.arrays[0], s.arrays[1])
	case s.Kind == plan.Exchange:
		return r.startExchange(ctx, s)
	case s.Kind == plan.Launch && r.awaitsHalos(s):
		return r.launchAroundExchange(ctx, s, scope)
	case s.Kind == plan.Launch && s.streams():
		return r.launchChunks(ctx, s, scope)
	}
	return r.meter.onDevice(ctx, func() error { return r.enqueue(ctx, r.main, s, scope) }, s.timer)
}

// enqueue gives a step's work to a stream, which for a collective is the main one.
func (r *runner) enqueue(ctx context.Context, stream *cuda.Stream, s *step, scope plan.Scope) error {
	switch s.Kind {
	case plan.Launch:
		return s.launch.enqueue(stream)
	case plan.Allgather:
		return r.allgather(ctx, s.arrays[0], s.arrays[1])
	case plan.Reducescatter:
		return r.reducescatter(ctx, s.arrays[0], s.arrays[1], s.Op)
	case plan.Copy:
		return r.copy(ctx, stream, s.arrays[0], s.arrays[1])
	case plan.Symbols:
		return r.setSymbols(ctx, s.symbols, scope)
	}
	for _, a := range s.arrays {
		if err := r.enqueueArray(ctx, stream, s, a, scope); err != nil {
			return fmt.Errorf("%s: %w", a.Name, err)
		}
	}
	return nil
}

func (r *runner) enqueueArray(ctx context.Context, stream *cuda.Stream, s *step, a *array, scope plan.Scope) error {
	switch buffer := collective.Device(a.memory); s.Kind {
	case plan.Zero:
		return r.fill(ctx, stream, a, make([]byte, a.Type.Size()))
	case plan.Broadcast:
		root, err := r.root(s, scope)
		if err != nil {
			return err
		}
		return r.onMain.Broadcast(ctx, buffer, root)
	case plan.Alltoall:
		if a.bytes() == 0 {
			return nil
		}
		return cmp.Or(stream.Copy(a.outgoing, a.memory), r.onMain.AllToAll(ctx, buffer, collective.Device(a.outgoing)))
	default:
		op, err := collective.ParseOp(s.Op)
		if err != nil {
			return err
		}
		return r.onMain.AllReduce(ctx, buffer, buffer, op)
	}
}

// download waits for the work so far, and returns a small array.
func (r *runner) download(ctx context.Context, a *array) ([]byte, error) {
	if err := r.wait(ctx); err != nil {
		return nil, err
	}
	data := make([]byte, a.bytes())
	_, err := reader{ctx, r, a}.ReadAt(data, 0)
	return data, err
}

// wait waits for the work so far. Call it before using any result: a collective that lost a peer also ends, with wrong data.
func (r *runner) wait(ctx context.Context) error {
	if err := r.onMain.Wait(ctx); err != nil {
		return err
	}
	return r.meter.drain(ctx)
}
