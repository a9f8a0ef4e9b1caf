package coordinator

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/plan"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/tree"
	"github.com/muster-gpu/muster/job"
)

const (
	sweepInterval = 15 * time.Second
	// Above the first fraction of its limit the file store is swept, down to the second.
	sweepAbove, sweepTo = 0.6, 0.4
	// Outputs that are older than freshResults go too, if the store is still fuller than dropResultsAbove.
	freshResults     = 24 * time.Hour
	dropResultsAbove = 0.8
)

// keepRoomForFiles sweeps the file store until ctx ends. Old inputs and superseded checkpoints would otherwise fill it.
func keepRoomForFiles(ctx context.Context, files *store.Store, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepInterval):
		}
		var freed int64
		now, err := files.BlobClock(ctx)
		if err == nil {
			freed, err = sweepFiles(ctx, files, now)
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot sweep the file store", "error", err)
		} else if freed > 0 {
			log.Info("swept the file store", "freed", bytesize.Format(freed))
		}
	}
}

func sweepFiles(ctx context.Context, files *store.Store, now time.Time) (freed int64, err error) {
	if over, err := files.BlobsOver(ctx, sweepAbove); over <= 0 {
		return 0, err
	}
	state, err := files.Load(ctx)
	if err != nil {
		return 0, err
	}
	needed, wanted := map[blob.Digest]bool{}, map[blob.Digest]bool{}
	for _, j := range state.Jobs {
		keep := needed
		if ended := j.Status.Ended; ended != nil && now.Sub(*ended) > freshResults {
			keep = wanted
		}
		if err := markFiles(ctx, files, j, keep); store.Unreachable(err) {
			return 0, err
		}
	}
	maps.Copy(wanted, needed)
	for _, pass := range []struct {
		downTo float64
		keep   map[blob.Digest]bool
	}{{sweepTo, wanted}, {dropResultsAbove, needed}} {
		over, err := files.BlobsOver(ctx, pass.downTo)
		if err == nil {
			over, err = files.SweepBlobs(ctx, over, now.Add(-store.BlobGrace), pass.keep)
			freed += over
		}
		if err != nil {
			return freed, err
		}
	}
	return freed, nil
}

// markFiles adds to keep what a job needs to run, or once it has succeeded, to be fetched.
// It stops at a file that is gone, since the others are then of no use.
func markFiles(ctx context.Context, files *store.Store, j *store.Job, keep map[blob.Digest]bool) error {
	if j.Status.Kind == job.CommandJob {
		return markTrees(ctx, files, j, keep)
	}
	running, snapshots := !j.Status.State.Ended(), j.Results
	if running {
		snapshots = append(snapshots, j.Checkpoint)
	} else if j.Status.State != job.Succeeded {
		return nil
	}
	mark := func(digests ...blob.Digest) {
		for _, digest := range digests {
			keep[digest] = true
		}
	}
	mark(append(snapshots, j.Work.Program)...)
	if j.Work.Program == "" {
		return nil
	}
	if running {
		program, err := plan.Load(ctx, files, j.Work.Program)
		if err != nil {
			return err
		}
		mark(program.Blobs()...)
	}
	for _, snapshot := range snapshots {
		blocks, err := plan.Refers(ctx, files, snapshot)
		if err != nil {
			return err
		}
		mark(blocks...)
	}
	return nil
}

// markTrees adds to keep a command's upload while it may run, and its ranks' outputs.
func markTrees(ctx context.Context, files *store.Store, j *store.Job, keep map[blob.Digest]bool) error {
	trees := j.Results
	if !j.Status.State.Ended() {
		trees = append(trees, j.Work.Upload)
	}
	for _, name := range trees {
		if name == "" || keep[name] {
			continue
		}
		blocks, err := tree.Blocks(ctx, files, name)
		if store.Unreachable(err) {
			return err
		}
		for _, digest := range append(blocks, name) {
			keep[digest] = true
		}
	}
	return nil
}
