package execute

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/plan"
)

// save stores the rank's part of the wanted arrays. It returns "" if it has none.
func (r *runner) save(ctx context.Context, wanted func(*array) bool) (blob.Digest, error) {
	if err := r.wait(ctx); err != nil {
		return "", err
	}
	var snapshot plan.Snapshot
	for _, declared := range r.layout.Arrays {
		a := r.arrays[declared]
		if !wanted(a) || r.rank != 0 && (!a.Shard || a.held.Rows == 0) {
			continue
		}
		held := arrayfile.Header{Type: a.Type, Shape: arrayfile.Shape{a.held.Rows, a.Shape.Cols()}}
		content, err := plan.Upload(ctx, r.Store, reader{ctx, r, a}, held)
		if err != nil {
			return "", fmt.Errorf("store array %q: %w", a.Name, err)
		}
		snapshot.Parts = append(snapshot.Parts, plan.Part{Array: a.Name, Header: a.Header, Offset: a.start(), Content: content})
	}
	if snapshot.Parts == nil {
		return "", nil
	}
	return snapshot.Store(ctx, r.Store)
}

// checkpoint stores every array that a step can change. It counts only once all ranks' parts are in the store.
func (r *runner) checkpoint(ctx context.Context) error {
	const digestBytes = 2 * sha256.Size
	own, err := r.save(ctx, func(a *array) bool { return a.written })
	if err != nil {
		return err
	}
	mine, all := make([]byte, digestBytes), make([]byte, digestBytes*r.layout.Size)
	copy(mine, own)
	if err := r.Comm.AllGather(ctx, collective.Host(all), collective.Host(mine)); err != nil || r.rank != 0 {
		return err
	}
	var parts []blob.Digest
	for digest := range slices.Chunk(all, digestBytes) {
		parts = append(parts, blob.Digest(strings.TrimRight(string(digest), "\x00")))
	}
	snapshot, err := plan.LoadSnapshot(ctx, r.Store, parts...)
	if err != nil {
		return err
	}
	snapshot.Resume = r.path
	digest, err := snapshot.Store(ctx, r.Store)
	if err == nil {
		r.Checkpointed(digest)
	}
	return err
}

// findCheckpoint returns the checkpoint to resume from, which is empty to start from the beginning.
func (r *runner) findCheckpoint(ctx context.Context) (*plan.Snapshot, error) {
	checkpoint, err := plan.LoadSnapshot(ctx, r.Store, r.Resume)
	if err != nil || checkpoint.Resume == nil {
		return checkpoint, err
	}
	note := fmt.Sprintf("resuming from the checkpoint before iteration %d\n", checkpoint.Resume[len(checkpoint.Resume)-1].Iteration)
	for _, part := range checkpoint.Parts {
		i := slices.IndexFunc(r.layout.Arrays, func(a *plan.Array) bool { return a.Name == part.Array })
		if i < 0 || r.layout.Arrays[i].Type != part.Header.Type || !slices.Equal(r.layout.Arrays[i].Shape, part.Header.Shape) {
			note = fmt.Sprintf("starting from the beginning: %s no longer has its checkpoint's shape, %v\n", part.Array, part.Header.Shape)
			checkpoint = &plan.Snapshot{}
			break
		}
	}
	if r.rank == 0 {
		fmt.Fprint(r.Log, note)
	}
	return checkpoint, nil
}
