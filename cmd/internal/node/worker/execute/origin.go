package execute

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-gpu/muster/internal/kernel/plan"
)

// origin says where the contents of a whole array came from. Comparing the ranks' copies cannot tell that: three ranks that
// each count their 300 rows agree on 300, and a single rank agrees with itself.
type origin struct {
	// writer is the last step that may have changed it.
	writer *step
	// partial is a kernel step that was seen to put in it something of this rank's rows, if no collective has combined that since.
	// It refuses a job, so it errs towards nil.
	partial *step
	// rankBound says that it may depend on which rank this is, or on its rows. It only makes a job that
	// resumes on another number of ranks start over, so it errs towards true.
	rankBound bool
}

// checkCombined refuses an array that holds only one rank's part of a result.
func (a *array) checkCombined() error {
	if a.partial == nil {
		return nil
	}
	return fmt.Errorf("%s holds only what one rank made of its own rows (%v); %s", a.Name, a.partial, a.remedies())
}

// traceOrigins notes what a step that has just run did to its arrays.
func (r *runner) traceOrigins(s *step) {
	var made origin
	switch s.Kind {
	case plan.Swap: // Origins move with the contents.
		return
	case plan.Copy:
		made = s.arrays[0].origin
	case plan.Alltoall, plan.Reducescatter:
		made.rankBound = true
	case plan.Symbols:
		for _, symbol := range s.symbols {
			delete(r.partialSymbols, symbol.Name)
			if from := r.arrays[symbol.Array]; from != nil && from.partial != nil && !from.PerRank {
				r.partialSymbols[symbol.Name] = from.partial
			}
		}
	case plan.Launch:
		// Any kernel may read a variable.
		if len(r.partialSymbols) > 0 {
			made.partial = r.partialSymbols[slices.Min(slices.Collect(maps.Keys(r.partialSymbols)))]
		}
		made.rankBound = s.Call.ByRank
		for _, a := range s.arrays {
			made.rankBound = made.rankBound || a.Shard || a.PerRank || a.rankBound
			if a.Shard {
				made.partial = s
			} else if made.partial == nil {
				made.partial = a.partial
			}
		}
	}
	made.writer = s
	for _, a := range s.writes {
		before := a.origin
		a.origin = made
		// Combining what all ranks have in common counts them, as a sum of ones does.
		if s.Kind == plan.Allreduce && !before.rankBound && (s.Op == "sum" || s.Op == "prod") {
			a.rankBound = true
		}
		// A pointer that is not const may still be only read.
		if s.Kind == plan.Launch && !slices.Contains(s.changes, a) {
			a.partial = before.partial
		}
	}
}

// runWatched runs a step. In a kernel's first runs it also finds out which whole arrays the kernel really changes,
// going by the first piece of each, so that it costs next to nothing.
func (r *runner) runWatched(ctx context.Context, s *step, scope plan.Scope) error {
	if s.Kind != plan.Launch || r.layout.Size == 1 || s.watched == warmupPasses {
		return r.runStep(ctx, s, scope)
	}
	s.watched++
	watched := slices.DeleteFunc(slices.Clone(s.writes), func(a *array) bool {
		return a.Shard || slices.Contains(s.changes, a)
	})
	before, err := r.checksums(ctx, watched, pieceBytes)
	if err != nil {
		return err
	}
	if err := r.runStep(ctx, s, scope); err != nil {
		return err
	}
	after, err := r.checksums(ctx, watched, pieceBytes)
	for i := range after {
		if after[i] != before[i] {
			s.changes = append(s.changes, watched[i])
		}
	}
	return err
}

// watchLoop runs an outermost loop. It finds the whole arrays that kernels changed only after their first runs, as after a burn-in:
// those that the loop leaves changed, although none but kernels that take a shard may write them.
func (r *runner) watchLoop(ctx context.Context, loop *step, run func() error) error {
	if r.layout.Size == 1 || len(r.path) > 0 {
		return run()
	}
	watched := r.arraysWhere(func(a *array) bool {
		return !a.Shard && slices.Contains(loop.writes, a) && loop.writesOnlyFromShards(a)
	})
	before, err := r.checksums(ctx, watched, pieceBytes)
	if err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	after, err := r.checksums(ctx, watched, pieceBytes)
	for i := range after {
		if after[i] != before[i] {
			watched[i].partial = watched[i].writer
		}
	}
	return err
}

// writesOnlyFromShards reports whether all that may change a, in this step or within it, is kernels that take a shard.
func (s *step) writesOnlyFromShards(a *array) bool {
	if s.Loop != nil {
		return !slices.ContainsFunc(s.body, func(inner *step) bool { return !inner.writesOnlyFromShards(a) })
	}
	return !slices.Contains(s.writes, a) || s.Kind == plan.Launch && slices.ContainsFunc(s.arrays, func(b *array) bool { return b.Shard })
}
