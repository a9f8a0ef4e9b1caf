package execute

import (
	"context"
	"fmt"
	"math"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/plan"
)

// step is a plan.Step bound to a rank's arrays and kernels.
type step struct {
	*plan.Step
	arrays  []*array
	account *account
	launch  *launch // of a kernel step
	body    []*step // of a loop
	visits  int
	graph   *graph // that starts with this step
}

func (r *runner) bind(kernels *library, planned []*plan.Step) ([]*step, error) {
	steps := make([]*step, len(planned))
	for i, p := range planned {
		s := &step{Step: p}
		for _, a := range p.Arrays {
			s.arrays = append(s.arrays, r.arrays[a])
		}
		var written []*array
		var err error
		switch p.Kind {
		case plan.Launch:
			s.account = r.meter.account(phaseKernel, p.Call.Kernel)
			if s.launch, err = r.bindLaunch(kernels, p); err != nil {
				return nil, p.Explain(err)
			}
			written = s.launch.writes
		case plan.Zero:
			s.account, written = r.meter.account(phaseKernel, "(zero)"), s.arrays
		case plan.Allreduce, plan.Broadcast:
			s.account, written = r.meter.account(phaseCollective, string(p.Kind)), s.arrays
		case plan.Allgather:
			s.account, written = r.meter.account(phaseCollective, string(p.Kind)), s.arrays[1:]
		case plan.Repeat:
			s.account = r.meter.account(phaseCheckpoint, "")
			if s.body, err = r.bind(kernels, p.Loop.Steps); err != nil {
				return nil, err
			}
		}
		for _, a := range written {
			a.written = true
		}
		steps[i] = s
	}
	return steps, nil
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
		if s.Loop != nil {
			if err := r.runLoop(ctx, s, i, scope, resume); err != nil {
				return err
			}
			continue
		}
		replayed, err := r.replay(ctx, steps[i:], scope)
		if replayed > 0 {
			i += replayed - 1
		} else if err == nil {
			err = r.runStep(ctx, s, scope)
		}
		if err != nil {
			return s.Explain(err)
		}
	}
	return nil
}

// streams reports whether any of the step's arrays streams.
func (s *step) streams() bool {
	for _, a := range s.arrays {
		if a.streamed != nil {
			return true
		}
	}
	return false
}

// idle reports whether the step has nothing to do on this rank.
func (r *runner) idle(s *step, scope plan.Scope) (bool, error) {
	switch s.Kind {
	case plan.Allreduce:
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
		return r.print(ctx, s.arrays)
	case s.Kind == plan.Launch && s.streams():
		return r.launchChunks(ctx, s, scope)
	}
	return r.meter.onDevice(ctx, func() error { return r.enqueue(ctx, r.main, s, scope) }, s.account)
}

// enqueue gives a step's work to a stream, which for a collective is the main one.
func (r *runner) enqueue(ctx context.Context, stream *cuda.Stream, s *step, scope plan.Scope) error {
	switch s.Kind {
	case plan.Launch:
		return s.launch.enqueue(stream)
	case plan.Allgather:
		return r.allgather(ctx, s.arrays[0], s.arrays[1])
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
	default:
		op, err := collective.ParseOp(s.Op)
		if err != nil {
			return err
		}
		return r.onMain.AllReduce(ctx, buffer, buffer, op)
	}
}

// allgather first puts the rank's rows in their place, so the collective is the same whether or not they stream.
func (r *runner) allgather(ctx context.Context, from, into *array) error {
	counts, offset := make([]int, r.layout.Size), from.start()
	for rank := range counts {
		counts[rank] = int(r.layout.Held(from.Array, rank).Rows * from.Shape.Cols())
	}
	if !from.Shard {
		offset = int64(r.rank) * from.bytes()
	}
	own, err := byteRange(into.memory, offset, from.bytes())
	if err != nil {
		return err
	}
	if from.streamed != nil {
		err = r.write(ctx, &array{memory: own}, reader{ctx, r, from}, 0, from.bytes())
	} else {
		err = r.main.Copy(own, from.memory)
	}
	if err != nil || r.layout.Size == 1 {
		return err
	}
	return r.onMain.AllGatherV(ctx, collective.Device(into.memory), collective.Device(own), counts)
}

func (r *runner) runLoop(ctx context.Context, s *step, index int, outer plan.Scope, resume []plan.Pass) error {
	count, err := s.Loop.Count.Count(outer)
	if err != nil {
		return s.Explain(err)
	}
	var iteration int64
	if len(resume) > 0 {
		iteration, resume = resume[0].Iteration, resume[1:]
	}
	depth := len(r.path)
	for ; iteration < count; iteration, resume = iteration+1, nil {
		r.path = append(r.path[:depth], plan.Pass{Step: index, Iteration: iteration})
		if err := r.runSteps(ctx, s.body, iteration, resume); err != nil {
			return err
		}
		done, err := r.converged(ctx, s, iteration)
		if every := s.Loop.CheckpointEvery; err == nil && !done && every > 0 && (iteration+1)%every == 0 && iteration+1 < count {
			r.path[depth].Iteration++
			err = r.meter.onHost(ctx, s.account, func() error { return r.checkpoint(ctx) })
		}
		if err != nil {
			return s.Explain(err)
		} else if done {
			break
		}
	}
	r.path = r.path[:depth]
	return nil
}

// converged tests the loop's until. Rank 0 decides for all, since their copies may differ.
func (r *runner) converged(ctx context.Context, s *step, iteration int64) (bool, error) {
	if s.Loop.Until == nil {
		return false, nil
	}
	limit, err := s.Loop.Below.Eval(plan.Scope{Iteration: iteration})
	if err != nil {
		return false, err
	}
	element, err := r.download(ctx, s.arrays[0])
	if err != nil {
		return false, err
	}
	value := []float64{arrayfile.Get(element, s.Loop.Until.Type).Float()}
	if r.layout.Size > 1 {
		if err := r.Comm.Broadcast(ctx, collective.Host(value), 0); err != nil {
			return false, err
		}
	}
	if math.IsNaN(value[0]) {
		return false, fmt.Errorf("until: %s is NaN after iteration %d, so it can never be below %v", s.Loop.Until.Name, iteration, limit)
	}
	return value[0] < limit.Float(), nil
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

// wait must precede any use of results: a collective that lost a peer also ends, but with wrong ones.
func (r *runner) wait(ctx context.Context) error {
	if err := r.onMain.Wait(ctx); err != nil {
		return err
	}
	return r.meter.settle(ctx)
}
