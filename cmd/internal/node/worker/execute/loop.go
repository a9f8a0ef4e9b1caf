package execute

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/scalar"
	"github.com/muster-gpu/muster/job"
)

func (r *runner) runLoop(ctx context.Context, s *step, index int, outer plan.Scope, resume []plan.Pass) error {
	count, err := s.Loop.Count.Count(outer)
	if err != nil {
		return s.Explain(err)
	}
	var iteration int64
	if len(resume) > 0 {
		iteration, resume = resume[0].Iteration, resume[1:]
	}
	watch, err := r.watchLoop(ctx, s)
	if err != nil {
		return s.Explain(err)
	}
	depth := len(r.path)
	for ; iteration < count; iteration, resume = iteration+1, nil {
		last := iteration+1 == count
		if last || bits.OnesCount64(uint64(iteration)) == 1 {
			if err := watch.look(ctx, r); err != nil {
				return s.Explain(err)
			}
		}
		r.path = append(r.path[:depth], plan.Pass{Step: index, Iteration: iteration})
		if err := r.runSteps(ctx, s.body, iteration, resume); err != nil {
			return err
		}
		done, err := r.converged(ctx, s, iteration, last)
		if every := s.Loop.CheckpointEvery; err == nil && !done && !last && every > 0 && (iteration+1)%every == 0 {
			r.path[depth].Iteration++
			err = r.meter.onHost(ctx, s.timer, func() error { return r.checkpoint(ctx, s) })
		}
		if err != nil {
			return s.Explain(err)
		} else if done {
			break
		}
	}
	r.path = r.path[:depth]
	return watch.look(ctx, r)
}

// converged tests the loop's until. After the last pass, it also reports an until that was never met.
func (r *runner) converged(ctx context.Context, s *step, iteration int64, last bool) (bool, error) {
	if s.Loop.Until == nil {
		return false, nil
	}
	limit, err := s.Loop.Below.Eval(plan.Scope{Iteration: iteration})
	if err != nil {
		return false, err
	}
	name := s.Loop.Until.Name
	value, err := r.testedValue(ctx, s.arrays[0])
	switch {
	case err != nil:
		return false, fmt.Errorf("until: %w", err)
	case math.IsNaN(value):
		return false, fmt.Errorf("until: %s is NaN after iteration %d, so it can never be below %v", name, iteration, limit)
	case math.IsInf(value, -1), math.IsInf(value, 1) && last:
		return false, fmt.Errorf("until: %s is %v after iteration %d, so the loop has diverged", name, value, iteration)
	case value < limit.Float():
		return true, nil
	}
	// A loop within another may end like this many times, and only the first is told.
	if last && !s.unmet {
		s.unmet = true
		r.announce(job.NoteUntilNotMet, fmt.Sprintf("%v: until was not met in %d passes: %s is %.6g, which is not below %v", s, iteration+1, name, value, limit))
	}
	return false, nil
}

// testedValue returns the same number on every rank, so that all leave the loop together. It is rank 0's,
// or of a per_rank array the largest, unless some rank's is not finite.
func (r *runner) testedValue(ctx context.Context, a *array) (float64, error) {
	own, err := r.download(ctx, a)
	if err != nil {
		return 0, err
	} else if r.layout.Size == 1 {
		return scalar.Get(own, a.Type).Float(), nil
	}
	all := make([]byte, len(own)*r.layout.Size)
	if err := r.Comm.AllGather(ctx, collective.Host(all), collective.Host(own)); err != nil {
		return 0, err
	}
	var values []float64
	for element := range slices.Chunk(all, len(own)) {
		if !a.PerRank && firstDifference(a.Type, all[:len(own)], element, 1) >= 0 {
			return 0, a.disagreement(0, len(values), all, element)
		}
		values = append(values, scalar.Get(element, a.Type).Float())
	}
	switch {
	case !a.PerRank:
		return values[0], a.checkCombined()
	case slices.Contains(values, math.Inf(-1)):
		return math.Inf(-1), nil
	}
	return slices.Max(values), nil
}
