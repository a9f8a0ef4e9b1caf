package execute

import (
	"context"
	"slices"

	"github.com/muster-gpu/muster/internal/kernel/plan"
)

// A kernel may change any array whose pointer is not const. Which ones it really changes is found here, from checksums.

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

// loopWatch finds the whole arrays that kernels change only after their first runs, as after a burn-in. It looks a few times in
// an outermost loop, so it suits only the arrays for which it does not matter which of the loop's steps has changed them.
type loopWatch struct {
	arrays  []*array
	writers [][]*step
	before  []checksum
}

// watchLoop starts a watch as a loop starts. It is empty if the loop is within another.
func (r *runner) watchLoop(ctx context.Context, loop *step) (_ *loopWatch, err error) {
	w := &loopWatch{}
	if r.layout.Size == 1 || len(r.path) > 0 {
		return w, nil
	}
	for _, a := range r.arraysWhere(func(a *array) bool { return !a.Shard && slices.Contains(loop.writes, a) }) {
		writers := slices.DeleteFunc(flatten(loop.body), func(s *step) bool { return !slices.Contains(s.writes, a) })
		alike := !slices.ContainsFunc(writers, func(s *step) bool { return !s.launchesOnShard() })
		if alike || len(writers) == 1 && writers[0].Kind == plan.Launch {
			w.arrays, w.writers = append(w.arrays, a), append(w.writers, writers)
		}
	}
	w.before, err = r.checksums(ctx, w.arrays, pieceBytes)
	return w, err
}

// look notes the changes so far. The passes that follow then trace what is computed from those arrays.
func (w *loopWatch) look(ctx context.Context, r *runner) error {
	now, err := r.checksums(ctx, w.arrays, pieceBytes)
	for i := len(now) - 1; i >= 0; i-- {
		if now[i] == w.before[i] {
			continue
		}
		a := w.arrays[i]
		for _, s := range w.writers[i] {
			s.changes = append(s.changes, a)
		}
		if a.writer.launchesOnShard() {
			a.partial = a.writer.name
		}
		w.arrays, w.writers, w.before = slices.Delete(w.arrays, i, i+1), slices.Delete(w.writers, i, i+1), slices.Delete(w.before, i, i+1)
	}
	return err
}

func (s *step) launchesOnShard() bool {
	return s.Kind == plan.Launch && slices.ContainsFunc(s.arrays, func(a *array) bool { return a.Shard })
}
