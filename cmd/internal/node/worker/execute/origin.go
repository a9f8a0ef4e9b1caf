package execute

import (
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
	// partial names a kernel step that was seen to put in it something of this rank's rows, if no collective has combined that since.
	// It refuses a job, so it errs towards "".
	partial string
	// rankBound says that it may depend on which rank this is, or on its rows. It only makes a job that
	// resumes on another number of ranks start over, so it errs towards true.
	rankBound bool
}

// checkCombined refuses an array that holds only one rank's part of a result.
func (a *array) checkCombined() error {
	if a.partial == "" {
		return nil
	}
	return fmt.Errorf("%s holds only what one rank made of its own rows (%s); %s", a.Name, a.partial, a.remedies())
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
			if from := r.arrays[symbol.Array]; from != nil && from.partial != "" && !from.PerRank {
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
				made.partial = s.name
			} else if made.partial == "" {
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
