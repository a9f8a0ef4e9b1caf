// Package collective lets the ranks of a job compute together.
//
// A rank calls [Join], makes the same collective calls in the same order as every other
// rank, and calls [Comm.Close]. The buffers pick the path: [Host] buffers go through shared
// memory and TCP, and [Device] buffers on GPUs go through NCCL, or through one fused kernel
// between ranks that share a GPU in one process.
//
// A call with wrong arguments fails and changes nothing. Any other failure, the end of a
// call's context included, breaks the communicator on every rank: all later calls fail too.
package collective

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// ErrMismatch matches the error of ranks that disagree about a call's operation, count,
// type, reduction or root. It may come from a later call, or from Close. It fails the job.
var ErrMismatch = call.ErrMismatch

// ErrClosed matches the error of a call on a closed communicator.
var ErrClosed = errors.New("the communicator is closed")

// PeerError says that another rank has died, left or given up. Its field Rank is that
// rank's number in the communicator, and its field Cause says what happened.
type PeerError = call.PeerError

// Join returns this rank's communicator with all the ranks of its job, once they have all called Join.
func Join(ctx context.Context) (*Comm, error) {
	m, err := enter(ctx)
	if err != nil {
		return nil, call.Explain(ctx, err)
	}
	comm, err := m.newComm(ctx, "job", m.everyone(), false)
	if err = errors.Join(call.Explain(ctx, err), m.release()); err != nil {
		return nil, fmt.Errorf("rank %d: join the job: %w", m.session.Rank, err)
	}
	return comm, nil
}

// RunLocal runs size ranks as goroutines of this process, with no cluster, which suits unit
// tests. They share one device: "cpu", or a GPU as [cuda.Open] names it. RunLocal closes each
// rank's communicator, and returns the error of the rank that failed first.
func RunLocal(ctx context.Context, size int, device string, rank func(context.Context, *Comm) error) error {
	if size < 1 {
		return fmt.Errorf("cannot run %d ranks", size)
	}
	if device != rendezvous.CPU {
		// Keeping it open also spares each rank a context of its own making.
		opened, err := cuda.Open(device, cuda.Options{})
		if err != nil {
			return err
		}
		defer opened.Close()
	}
	gang := rendezvous.Gang{InWorker: true}
	for range size {
		gang.Ranks = append(gang.Ranks, rendezvous.Place{Node: "local", Device: device})
	}
	return runGang(ctx, gang, rank)
}

func runGang(ctx context.Context, gang rendezvous.Gang, run func(context.Context, *Comm) error) error {
	nodes, err := rendezvous.ListenLocal(gang, nil)
	if err != nil {
		return err
	}
	defer nodes.Close()
	var first error
	var once sync.Once
	var ranks sync.WaitGroup
	for rank := range gang.Ranks {
		fail := func(err error) {
			if err != nil {
				once.Do(func() { first = fmt.Errorf("rank %d failed: %w", rank, err) })
				nodes.RankEnded(rank, err.Error())
			}
		}
		ranks.Go(func() {
			defer nodes.RankEnded(rank, "")
			comm, err := Join(rendezvous.WithAddress(ctx, nodes.Address(rank)))
			if fail(err); err == nil {
				defer func() { fail(comm.Close()) }()
				fail(run(ctx, comm))
			}
		})
	}
	ranks.Wait()
	if first == nil && nodes.Balance() != 0 {
		return fmt.Errorf("%w: a rank made a call, or sent a message, that another did not match", ErrMismatch)
	}
	return first
}
