package execute

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/internal/kernel/plan"
)

var haloKinds = [2]plan.PrivateKind{plan.HaloBefore, plan.HaloAfter}

// variable is a __device__ or __constant__ variable.
type variable struct {
	*array
	name           string
	initial        checksum
	constant       bool // a const struct, of which only a mutable member can change
	mayHoldAddress bool // which would be wrong in another process
}

// findVariables notes how the variables start out, so that checkpoints hold only those that change.
func (r *runner) findVariables(ctx context.Context, kernels *library) error {
	takesCheckpoints := false
	for s := range plan.All(r.layout.Steps) {
		takesCheckpoints = takesCheckpoints || s.Loop != nil && s.Loop.CheckpointEvery > 0
	}
	if !takesCheckpoints {
		return nil
	}
	for i, module := range kernels.modules {
		for _, v := range module.Variables() {
			memory, err := module.Variable(v.Name)
			if err != nil {
				return err
			}
			initial, err := r.checksums(ctx, []*array{over(memory)}, math.MaxInt64)
			if err != nil {
				return err
			}
			r.variables = append(r.variables, &variable{
				array: over(memory), name: fmt.Sprintf("%s of %s", v.Name, r.Program.Job.Sources[i]),
				initial: initial[0], constant: v.Const, mayHoldAddress: v.Layout.Fields == nil && v.Size >= pointerBytes,
			})
		}
	}
	return nil
}

// checkpoint stores all that a step can change. It counts only once all ranks' parts are in the store, and their nodes have vouched for their devices.
// If there is no room for it, the job goes on with the one that it has.
func (r *runner) checkpoint(ctx context.Context, loop *step) error {
	if err := r.wait(ctx); err != nil {
		return err
	}
	whole := r.arraysWhere(func(a *array) bool { return a.written && !a.Shard })
	differing, err := r.differingRanks(ctx, whole)
	if err != nil {
		return err
	}
	// What the loop itself leaves different is likely a forgotten allreduce. What was set before it, such as a seed, is just kept.
	for i, a := range whole {
		if differing[i] == nil || a.PerRank || !slices.Contains(loop.writes, a) {
			continue
		}
		if err := r.compareWithFirst(ctx, a); err != nil {
			return fmt.Errorf("checkpoint_every: %w", err)
		}
	}
	if r.trial != nil {
		return nil
	}
	own, err := r.storeState(ctx, whole, differing)
	if errors.Is(err, blob.ErrFull) {
		own = noRoom
	} else if err != nil {
		return err
	}
	if err := r.Vouch(ctx); err != nil {
		return err
	}
	err = r.commit(ctx, own)
	if errors.Is(err, blob.ErrFull) {
		fmt.Fprintln(r.Log, "muster: skipped a checkpoint, since the coordinator has no room for it; `muster rm JOB` frees some")
		return nil
	}
	return err
}

// noRoom stands in for the digest of a rank whose part the store refused.
const noRoom blob.Digest = "full"

// storeState stores the rank's part of a checkpoint. It returns "" if it has none.
func (r *runner) storeState(ctx context.Context, whole []*array, differing [][]int) (blob.Digest, error) {
	own := &plan.Snapshot{}
	for _, a := range r.arraysWhere(func(a *array) bool { return a.written }) {
		i := slices.Index(whole, a)
		if err := r.storeArray(ctx, own, a, i >= 0 && slices.Contains(differing[i], r.rank)); err != nil {
			return "", err
		}
	}
	if err := r.storeVariables(ctx, own); err != nil || own.Parts == nil && own.Private == nil {
		return "", err
	}
	return own.Store(ctx, r.Store)
}

func (r *runner) storeArray(ctx context.Context, own *plan.Snapshot, a *array, differs bool) error {
	if differs {
		return r.storePrivate(ctx, own, plan.WholeCopy, a.Name, a.memory)
	}
	if !r.storesRows(a) {
		return nil
	}
	part, err := r.storePart(ctx, r.Store, a)
	own.Parts = append(own.Parts, part)
	if !a.Shard && (a.PerRank || a.rankBound || a.partial != "") {
		own.Private = append(own.Private, plan.Private{Kind: plan.RankBound, Name: a.Name, Partial: a.partial})
	}
	for side := 0; side < len(a.halos) && a.hasHalos() && err == nil; side++ {
		err = r.storePrivate(ctx, own, haloKinds[side], a.Name, a.halos[side])
	}
	return err
}

func (r *runner) storeVariables(ctx context.Context, own *plan.Snapshot) error {
	for _, v := range r.variables {
		now, err := r.checksums(ctx, []*array{v.array}, math.MaxInt64)
		switch {
		case err != nil:
			return err
		case now[0] == v.initial:
		case v.mayHoldAddress:
			own.Private = append(own.Private, plan.Private{Kind: plan.Address, Name: v.name, Rank: r.rank})
		default:
			if err := r.storePrivate(ctx, own, plan.Variable, v.name, v.memory); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *runner) storePrivate(ctx context.Context, own *plan.Snapshot, kind plan.PrivateKind, name string, memory cuda.Array) error {
	header := arrayfile.Header{Type: memory.Type(), Shape: arrayfile.Shape{int64(memory.Len())}}
	content, err := plan.Upload(ctx, r.Store, reader{ctx, r, over(memory)}, header)
	if err != nil {
		return fmt.Errorf("store %s: %w", name, err)
	}
	own.Private = append(own.Private, plan.Private{Kind: kind, Name: name, Rank: r.rank, Content: content})
	return nil
}

// commit has rank 0 merge the ranks' snapshots into the checkpoint.
func (r *runner) commit(ctx context.Context, own blob.Digest) error {
	const digestBytes = 2 * sha256.Size
	mine, all := make([]byte, digestBytes), make([]byte, digestBytes*r.layout.Size)
	copy(mine, own)
	if err := r.Comm.AllGather(ctx, collective.Host(all), collective.Host(mine)); err != nil || r.rank != 0 {
		return err
	}
	var parts []blob.Digest
	for digest := range slices.Chunk(all, digestBytes) {
		parts = append(parts, blob.Digest(strings.TrimRight(string(digest), "\x00")))
	}
	if slices.Contains(parts, noRoom) {
		return blob.ErrFull
	}
	snapshot, err := plan.LoadSnapshot(ctx, r.Store, parts...)
	if err != nil {
		return err
	}
	snapshot.Resume, snapshot.Ranks, snapshot.Notes = r.path, r.layout.Size, r.notes
	digest, err := snapshot.Store(ctx, r.Store)
	if err == nil {
		r.Checkpointed(digest)
	}
	return err
}
