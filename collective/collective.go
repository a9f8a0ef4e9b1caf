// Package collective lets the ranks of a job compute together.
//
// A rank calls [Join], makes the same collective calls in the same order as every other
// rank, and calls [Comm.Close]. The buffers pick the path: [Host] buffers go through shared
// memory and TCP, and [Device] buffers on GPUs go through NCCL, or through one fused kernel
// between ranks that share a GPU.
//
// A call with wrong arguments fails and changes nothing. Any other failure, the end of a
// call's context included, breaks the communicator on every rank: all later calls fail too.
//
// A rank meets the others once (member.go), through its node or a key-value store (meet.go), and then builds each communicator
// (connect.go). A call is checked in even.go, uneven.go or message.go,
// and carried out by package internal/host or internal/gpu, while internal/audit compares it with the other ranks'.
package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/gpu"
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
func Join(ctx context.Context) (*Comm, error) { return join(ctx, nil) }

// Process is for Muster's device worker, which runs the ranks of one device as goroutines, job after job. Ranks that
// join through it share a GPU without NCCL, and it keeps a job's NCCL communicator for the next. Its zero value is ready.
// Its owner pays for the GPU's context and for [cuda.CommunicatorBytes] of that communicator, and the job for the rest.
type Process struct{ gpu gpu.Process }

// Join is like the function [Join]. If one rank of a job joins through a Process, every rank must.
func (p *Process) Join(ctx context.Context) (*Comm, error) { return join(ctx, p) }

// Close frees what the Process keeps between jobs, which it may do at any time. The host's other ranks of that communicator follow.
func (p *Process) Close() error { return p.gpu.Close() }

func join(ctx context.Context, process *Process) (*Comm, error) {
	session, err := rendezvous.Dial(ctx)
	if err != nil {
		return nil, call.Explain(ctx, err)
	}
	m := newMember(session, process)
	ranks := upTo(len(session.Gang.Ranks))
	if err := m.meet(ctx, ranks); err != nil {
		return nil, call.Explain(ctx, errors.Join(fmt.Errorf("rank %d: find the other ranks: %w", session.Rank, err), m.release()))
	}
	comm, err := m.newComm(ctx, firstName, ranks, false)
	if err = errors.Join(call.Explain(ctx, err), m.release()); err != nil {
		return nil, fmt.Errorf("rank %d: join the job: %w", session.Rank, err)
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
		// The ranks share this context, as those of a device worker do.
		opened, err := cuda.Open(device, cuda.Options{})
		if err != nil {
			return err
		}
		defer opened.Close()
	}
	places := slices.Repeat([]rendezvous.Place{{Node: "local", Device: device}}, size)
	return runGang(ctx, rendezvous.Gang{Ranks: places, ProcessPerDevice: true}, rank)
}

func runGang(ctx context.Context, gang rendezvous.Gang, run func(context.Context, *Comm) error) error {
	nodes, err := rendezvous.ListenLocal(gang, nil)
	if err != nil {
		return err
	}
	defer nodes.Close()
	var process Process
	defer process.Close()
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
			comm, err := process.Join(rendezvous.WithAddress(ctx, nodes.Address(rank)))
			fail(err)
			if err == nil {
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
