package coordinator

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/store"
)

const (
	diskInterval = 250 * time.Millisecond
	ballastFile  = "ballast"
	maxBallast   = 64 << 20
)

// diskWatch keeps the coordinator useful on a full disk. It holds some room back in a ballast file. When
// the disk is nearly full it gives that room to the records alone, so that jobs can still end and be cancelled.
type diskWatch struct {
	coordinator *Coordinator
	dir         *datadir.Dir
	size        int64 // of the disk
	full        atomic.Bool
}

func newDiskWatch(c *Coordinator) (*diskWatch, error) {
	disk, err := c.dir.Disk()
	if err != nil {
		return nil, err
	}
	w := &diskWatch{coordinator: c, dir: c.dir, size: disk.Size}
	if !w.active() {
		return w, nil
	}
	if disk.NFS {
		c.config.Log.Warn("the data directory is on NFS, where locks and syncs are slow and less sure; give --data-dir on a local disk", "dir", c.dir.Path)
	}
	w.measure()
	return w, nil
}

func (w *diskWatch) active() bool {
	return w.coordinator.broker != nil && !w.coordinator.config.Ephemeral && w.size > 0
}

func (w *diskWatch) ballast() int64 { return min(w.size/8, maxBallast) }

func (w *diskWatch) layout() store.Layout {
	return store.Layout{Logs: min(w.size/10, 32<<30), Blobs: min(w.size/4, 256<<30), Replicas: w.coordinator.replicas(), Sealed: w.full.Load()}
}

// measure drops or takes back the ballast, and returns how much room there was.
func (w *diskWatch) measure() (free int64) {
	disk, err := w.dir.Disk()
	if err != nil {
		return 0
	}
	log, path := w.coordinator.config.Log, w.dir.Join(ballastFile)
	_, err = os.Stat(path)
	switch held := err == nil; {
	case disk.Free < w.ballast()/2 || !held && disk.Free < 2*w.ballast():
		if os.Remove(path); !w.full.Swap(true) {
			log.Error("the disk is full: no new job, log or file is taken until there is room", "dir", w.dir.Path)
		}
	case !held:
		if file, err := os.Create(path); err == nil {
			_ = unix.Fallocate(int(file.Fd()), 0, 0, w.ballast()) // where it is unknown, we do without
			file.Close()
		}
		if w.full.Swap(false) {
			log.Info("the disk has room again")
		}
	}
	return disk.Free
}

func (w *diskWatch) run(ctx context.Context) {
	c := w.coordinator
	// A peer that was stopped while its disk was full may have left the streams sealed.
	applied := len(c.config.Peers) == 0 && !w.full.Load()
	for sealed := false; w.active(); {
		select {
		case <-ctx.Done():
			return
		case <-time.After(diskInterval):
		}
		var err error
		if free := w.measure(); c.broker.Choked() && free > w.ballast()/4 {
			c.config.Log.Warn("restarting NATS, whose streams take nothing once a write has failed")
			err = c.broker.Restart()
		}
		if layout := w.layout(); err == nil && (!applied || layout.Sealed != sealed) {
			err = c.store.Create(ctx, layout)
			applied, sealed = err == nil, layout.Sealed
		}
		if err != nil && w.full.Load() && !errors.Is(err, context.Canceled) {
			c.config.Log.Warn("cannot adapt the store to the full disk", "error", err)
		}
	}
}
