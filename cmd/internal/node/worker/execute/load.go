package execute

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/job"
)

// load gives every array its memory and its first contents, and its halos theirs.
func (r *runner) load(ctx context.Context, checkpoint *plan.Snapshot) error {
	if err := r.connectGPUs(ctx, checkpoint); err != nil {
		return err
	}
	stats, onGPU := r.device.Stats(), r.device.Info().GPU
	withHalos := r.arraysWhere(func(a *array) bool { return a.Halo > 0 })
	exchanges := onGPU && len(withHalos) > 0 && r.layout.Size > 1
	fit, err := r.layout.Fit(r.rank, stats.Memory.Available())
	switch {
	case r.trial != nil && r.trial.streamed:
		fit = r.layout.StreamAll(r.rank)
	case err != nil && onGPU:
		return fmt.Errorf("%w; raise --gpu-memory%s", err, r.layout.StreamingAdvice())
	case err != nil:
		return fmt.Errorf("%w; raise --memory%s", err, r.layout.StreamingAdvice())
	}
	var wanted []**cuda.Stream
	if onGPU && len(fit.ChunkGroups) > 0 {
		wanted = append(wanted, &r.up, &r.down)
	}
	if exchanges {
		wanted = append(wanted, &r.side)
	}
	for _, stream := range wanted[:min(len(wanted), max(stats.StreamCapacity-stats.StreamsInUse, 0))] {
		if *stream, err = r.device.Stream(ctx); err != nil {
			return err
		}
	}
	for _, a := range r.localArrays(r.layout.Arrays) {
		if err := r.loadArray(ctx, a, fit, checkpoint); err != nil {
			return fmt.Errorf("array %q: %w", a.Name, err)
		}
	}
	if len(withHalos) > 0 {
		if err := cmp.Or(r.sendHalos(ctx, withHalos), r.placeHalos(withHalos)); err != nil {
			return err
		}
	}
	if err := r.restorePrivate(ctx, checkpoint); err != nil {
		return err
	}
	if err := r.noteStreaming(ctx); err != nil {
		return err
	}
	return r.onMain.Wait(ctx)
}

// noteStreaming puts in the status which shards stream on any rank. The ranks' budgets may differ.
func (r *runner) noteStreaming(ctx context.Context) error {
	if !r.layout.MayStream() {
		return nil
	}
	chunks := make([]int64, len(r.layout.Arrays))
	for i, a := range r.localArrays(r.layout.Arrays) {
		if a.streams() {
			chunks[i] = int64(a.streamed.chunks())
		}
	}
	if err := r.Comm.AllReduce(ctx, collective.Host(chunks), collective.Host(chunks), collective.Max); err != nil {
		return err
	}
	for i, a := range r.layout.Arrays {
		if chunks[i] > 0 {
			r.note(job.NoteStreamed, fmt.Sprintf("%s was streamed through the device, in up to %d chunks on a rank", a.Name, chunks[i]))
		}
	}
	return nil
}

func (r *runner) loadArray(ctx context.Context, a *array, fit plan.Fit, checkpoint *plan.Snapshot) error {
	source, err := r.source(ctx, a, checkpoint)
	if err != nil {
		return err
	}
	length := a.bytes()
	if groups, streams := fit.ChunkGroups[a.Array]; streams {
		length, err = r.allocStreamed(a, groups, fit.Slots)
	} else {
		err = r.allocResident(a)
	}
	if err != nil {
		return err
	}
	if source == nil {
		element, err := a.FillElement(r.rank)
		if err != nil {
			return err
		}
		return r.fill(ctx, r.main, a, element)
	}
	if a.Shard || r.rank == 0 {
		if err := r.write(ctx, a, source, a.start(), length); err != nil {
			return err
		}
	}
	if a.Shard || r.layout.Size == 1 {
		return nil
	}
	return r.onMain.Broadcast(ctx, collective.Device(a.memory), 0)
}

// source returns where the whole array's first contents are, or nil if it is filled.
func (r *runner) source(ctx context.Context, a *array, checkpoint *plan.Snapshot) (io.ReaderAt, error) {
	switch file := r.files[a.Name]; {
	case a.written && checkpoint.Resume != nil:
		bound := checkpoint.Find(plan.RankBound, a.Name, 0)
		a.rankBound = bound != nil
		if bound != nil {
			a.partial = bound.Partial
		}
		_, source, err := checkpoint.Open(ctx, r.Store, a.Name)
		return source, err
	case file != nil:
		return file, nil
	case a.Input != nil:
		return a.Input.Content.Open(ctx, r.Store), nil
	}
	return nil, nil
}
