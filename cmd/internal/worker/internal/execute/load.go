package execute

import (
	"context"
	"fmt"
	"io"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/plan"
)

// load gives every array its memory and its first contents.
func (r *runner) load(ctx context.Context, checkpoint *plan.Snapshot) error {
	stats := r.device.Stats()
	fit, err := r.layout.Fit(r.rank, stats.Memory.Available())
	if err != nil {
		if r.device.Info().GPU {
			return fmt.Errorf("%w; raise --gpu-memory", err)
		}
		return fmt.Errorf("%w; raise --memory", err)
	}
	if len(fit.ChunkRows) > 0 && r.device.Info().GPU {
		if err := r.takeCopyStreams(ctx, stats.StreamCapacity-stats.StreamsInUse); err != nil {
			return err
		}
	}
	for _, declared := range r.layout.Arrays {
		a := r.arrays[declared]
		if err := r.loadArray(ctx, a, fit, checkpoint); err != nil {
			return fmt.Errorf("array %q: %w", a.Name, err)
		}
	}
	return r.onMain.Wait(ctx)
}

func (r *runner) takeCopyStreams(ctx context.Context, spare int) (err error) {
	if spare > 0 {
		r.up, err = r.device.Stream(ctx)
	}
	if spare > 1 && err == nil {
		r.down, err = r.device.Stream(ctx)
	}
	return err
}

func (r *runner) loadArray(ctx context.Context, a *array, fit plan.Fit, checkpoint *plan.Snapshot) error {
	source, err := r.source(ctx, a, checkpoint)
	if err != nil {
		return err
	}
	length := a.bytes()
	if rows, streams := fit.ChunkRows[a.Array]; streams {
		length, err = r.allocStreamed(a, rows, fit.Slots)
	} else {
		a.memory, err = r.main.Alloc(cuda.Request{Label: a.Name, Type: a.Type, Len: int(a.held.Rows * a.Shape.Cols())})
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
		_, source, err := checkpoint.Open(ctx, r.Store, a.Name)
		return source, err
	case file != nil:
		return file, nil
	case a.Input != nil:
		return a.Input.Content.Open(ctx, r.Store), nil
	}
	return nil, nil
}
