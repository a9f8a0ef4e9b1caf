// Package ipc lets processes that share a GPU work on each other's buffers, through CUDA IPC.
//
// A rank waits until its GPU work on a buffer has ended, and sends a peer a loan, which says where the buffer is (lend.go).
// The peer maps that memory (mappings.go), works on it, waits for that work, and answers with a receipt (borrow.go, receipts.go).
// Memory that cannot be exported is lent as a copy (staging.go). connect.go finds out whether the ranks can do all this.
//
// The invariant is that a peer touches a buffer only between its loan and its receipt. All waiting is done on the host. The GPU
// runs one process at a time, so a kernel that waited for another process would spin through its whole time slice.
package ipc

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/cuda"
)

// Config places one rank among those of its communicator, which all have the same GPU.
type Config struct {
	Audit  *audit.Auditor
	Policy *idle.Policy
	Host   *host.Comm
	Device func() (whole, share *cuda.Device, err error)
	Dial   func(ctx context.Context, peer int) (*net.TCPConn, error) // once for each peer
}

// Group is one rank's side of the loans within a communicator. It takes one call at a time.
type Group struct {
	Config
	device  *cuda.Device
	staging staging
	links   []link // by rank; this rank's own is unused

	borrowing sync.Mutex // held while the rank works on peers' memory
	stop      chan struct{}
	watching  sync.WaitGroup
}

// watch tells the peers that their buffers are safe from this rank once the communicator has broken, even if it makes no more calls.
func (g *Group) watch() {
	select {
	case <-g.stop:
	case <-g.Audit.Broken():
		g.hangUp()
	}
}

// Close unmaps the peers' memory, and frees the rank's own. It does not wait for them.
func (g *Group) Close() (err error) {
	close(g.stop)
	g.watching.Wait()
	// A mapping lasts only as long as the device that opened it. The process's other communicators will open theirs again.
	mapped.Lock()
	mapped.closeAll()
	mapped.Unlock()
	exported.Lock()
	exported.forget() // The context may end with this communicator.
	exported.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), workTimeout)
	defer cancel()
	_ = g.freeStaging(ctx) // It fails only with the device, whose own Close reports that.
	for _, link := range g.links {
		if link.socket != nil {
			err = errors.Join(err, link.socket.Close())
		}
	}
	return err
}

// settle waits for the work that is on a stream, and for earlier work on the arrays on any stream.
// It gives the GPU nothing to do, so an idle process causes no switch of context.
func settle(ctx context.Context, stream *cuda.Stream, uses ...cuda.Use) error {
	if err := stream.Do("a collective", uses, func(cuda.Handles) error { return nil }); err != nil {
		return err
	}
	return stream.Sync(ctx)
}
