package execute

import (
	"context"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/job"
)

// A resume gives every rank exactly the state that it had: its rows, its halos, its copy of each whole array, and its
// variables. Another number of ranks can take over only state that belongs to no rank in particular. Otherwise they start over.

// findCheckpoint returns the checkpoint to resume from, which is empty to start from the beginning.
func (r *runner) findCheckpoint(ctx context.Context, steps []*step) (*plan.Snapshot, error) {
	checkpoint, err := plan.LoadSnapshot(ctx, r.Store, r.Resume)
	if err != nil || checkpoint.Resume == nil {
		return checkpoint, err
	}
	if obstacle := r.obstacleTo(checkpoint, steps); obstacle != "" {
		r.announce(job.NoteStartedOver, "starting from the beginning: "+obstacle)
		return &plan.Snapshot{}, nil
	}
	if r.rank == 0 {
		r.notes = checkpoint.Notes
		fmt.Fprintf(r.Log, "resuming from the checkpoint before iteration %d\n", checkpoint.Resume[len(checkpoint.Resume)-1].Iteration)
	}
	return checkpoint, nil
}

// obstacleTo says why the job cannot resume from a checkpoint, or returns "". Every rank finds the same.
func (r *runner) obstacleTo(checkpoint *plan.Snapshot, steps []*step) string {
	if checkpoint.Ranks == 0 {
		return "the checkpoint is from an older Muster, which did not keep each rank's own state"
	}
	for _, part := range checkpoint.Parts {
		i := slices.IndexFunc(r.layout.Arrays, func(a *plan.Array) bool { return a.Name == part.Array })
		if i < 0 || r.layout.Arrays[i].Type != part.Header.Type || !slices.Equal(r.layout.Arrays[i].Shape, part.Header.Shape) {
			return fmt.Sprintf("%s no longer has its checkpoint's shape, %v", part.Array, part.Header.Shape)
		}
	}
	for _, private := range checkpoint.Private {
		known := slices.ContainsFunc(r.variables, func(v *variable) bool { return v.name == private.Name && v.memory.Size() == private.Content.Size })
		switch {
		case private.Kind == plan.Address:
			return fmt.Sprintf("the variable %s may hold an address, which a checkpoint cannot keep", private.Name)
		case private.Kind == plan.Variable && !known:
			return fmt.Sprintf("the kernels, as compiled here, lack the checkpoint's variable %s", private.Name)
		case checkpoint.Ranks != r.layout.Size && !slices.Contains(haloKinds[:], private.Kind):
			return fmt.Sprintf("each of the checkpoint's %d ranks had its own %s, and the job now has %d", checkpoint.Ranks, private.Name, r.layout.Size)
		}
	}
	if checkpoint.Ranks == r.layout.Size {
		return ""
	}
	if tie := r.tieToRanks(steps); tie != "" {
		return fmt.Sprintf("the checkpoint is of %d ranks, the job now has %d, and its state may depend on that, since it %s", checkpoint.Ranks, r.layout.Size, tie)
	}
	return ""
}

// tieToRanks says how state that looks the same on all ranks may still hold only for that number of them, or returns "".
func (r *runner) tieToRanks(steps []*step) string {
	if r.layout.TiedToRanks != "" {
		return "uses " + r.layout.TiedToRanks
	}
	// A variable that seems unchanged may have been set to its first value, as to the offset 0 of a single rank.
	for _, v := range r.variables {
		if !v.constant {
			return fmt.Sprintf("has the variable %s, which is not const", v.name)
		}
	}
	if a := possibleRowNumbers(flatten(steps)); a != nil {
		return fmt.Sprintf("computes the integers of %s, which may be row numbers; give %[1]s stream: true if its kernels do not depend on how its rows are split", a.Name)
	}
	return ""
}

// possibleRowNumbers returns a shard of integers, or of the bytes of structs, that a kernel writes, or nil. It may be a list of rows or a
// sort order, whose numbers count from the rank's first row. A kernel that takes a shard with stream: true
// has promised not to depend on the split.
func possibleRowNumbers(steps []*step) *array {
	for _, s := range steps {
		if s.Kind != plan.Launch || slices.ContainsFunc(s.arrays, func(a *array) bool { return a.Stream }) {
			continue
		}
		for _, a := range s.writes {
			if a.Shard && !a.Type.IsFloat() {
				return a
			}
		}
	}
	return nil
}

// restorePrivate gives the rank its own state, once the arrays have what all ranks had in common.
func (r *runner) restorePrivate(ctx context.Context, checkpoint *plan.Snapshot) (err error) {
	if checkpoint.Ranks != r.layout.Size {
		return r.restoreEnds(ctx, checkpoint)
	}
	restore := func(kind plan.PrivateKind, name string, memory cuda.Array) {
		if private := checkpoint.Find(kind, name, r.rank); private != nil && err == nil {
			err = r.write(ctx, over(memory), private.Content.Open(ctx, r.Store), 0, memory.Size())
		}
	}
	for _, a := range r.arraysWhere(func(a *array) bool { return a.written }) {
		restore(plan.WholeCopy, a.Name, a.memory)
		for side, halo := range a.halos {
			restore(haloKinds[side], a.Name, halo)
		}
	}
	for _, v := range r.variables {
		restore(plan.Variable, v.name, v.memory)
	}
	return err
}

// restoreEnds gives another number of ranks the rows of the halos that lie beyond an array's ends, which a kernel may have set.
// The first rank that had halos had all those before the array, and the last one all those after it.
func (r *runner) restoreEnds(ctx context.Context, checkpoint *plan.Snapshot) error {
	for _, a := range r.arraysWhere(func(a *array) bool { return a.written && a.hasHalos() }) {
		outermost := [2]int{0, int(min(int64(checkpoint.Ranks), a.Groups())) - 1}
		err := r.eachEnd(a, func(side int, rows cuda.Array, offset int64) error {
			end := checkpoint.Find(haloKinds[side], a.Name, outermost[side])
			if end == nil {
				return nil
			}
			return r.write(ctx, over(rows), end.Content.Open(ctx, r.Store), offset, rows.Size())
		})
		if err != nil {
			return err
		}
	}
	return nil
}
