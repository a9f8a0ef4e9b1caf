package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/cache"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/gpu"
	"github.com/muster-gpu/muster/collective/internal/host"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// verdictWait is how long a rank that has lost a peer waits for its node to say why.
// The peer's end is then on record before this rank's, so the job blames the right one.
const verdictWait = time.Second

// Comm is one rank's end of a communicator. It takes one call at a time;
// goroutines that communicate at once each need their own, from [Comm.Split].
type Comm struct {
	state  *communicator
	stream *cuda.Stream
}

type communicator struct {
	member       *member
	name         string
	lineage      string // the name that it had before any Shrink
	ranks        []int  // the number of each in the job
	rank         int
	audit        *audit.Auditor
	stopWatching func()

	calling  atomic.Uint64 // the serial number of the call that has the fields below, or 0
	serial   uint64
	closed   bool
	failure  error
	call     call.Call // the one under way; it lives here to stay off the heap
	balance  *uint64
	splits   int
	host     *host.Comm
	gpu      *gpu.Comm // nil unless every rank has a GPU
	grouping bool
	messages []message
}

// Rank returns this rank's number, from 0.
func (c *Comm) Rank() int { return c.state.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(c.state.ranks) }

// Device opens the rank's device on first use, held to the job's share of memory and streams.
// It is closed, with all that was made through it, when the rank's last communicator is.
func (c *Comm) Device() (*cuda.Device, error) { return c.state.member.device() }

// On returns a view of the communicator whose calls on GPU buffers are put on stream and
// not waited for. Calls on other buffers still finish before they return.
//
// Such calls may be captured in a graph, after one that was not, if no other rank shares the GPU.
func (c *Comm) On(stream *cuda.Stream) *Comm { return &Comm{c.state, stream} }

// Wait waits for the stream of a view from [Comm.On]. Unlike the stream's own Sync it
// reports a lost peer, which would otherwise leave undefined results behind in silence.
func (c *Comm) Wait(ctx context.Context) error {
	s := c.state
	if err := s.begin(ctx); err != nil {
		return err
	}
	defer s.end()
	switch {
	case c.stream == nil:
		return nil
	case s.gpu == nil:
		return c.stream.Sync(ctx)
	}
	return s.outcome("wait", s.gpu.Wait(ctx, c.stream))
}

// Path says how calls on buffers like b travel. The backend is local, shm, tcp, shm+tcp, fused,
// nccl or fused+nccl. The detail names the vector instructions, or NCCL's transports once it has connected.
func (c *Comm) Path(b Buffer) (backend, detail string) {
	if b.onGPU() && c.state.gpu != nil {
		return c.state.gpu.Path()
	}
	return c.state.host.Path()
}

// Split divides the ranks into communicators, one for each color, ordered by key and then by
// rank. Every rank calls it. One whose color is negative gets nil. Close each that is not.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	s := c.state
	choices := make([]int64, 2*c.Size())
	all, mine := Host(choices), Host([]int64{int64(color), int64(key)})
	if err := c.run(ctx, call.Split, 0, 0, &all, &mine); err != nil {
		return nil, err
	}
	if s.splits++; color < 0 {
		return nil, nil
	}
	var ranks []int
	for rank := range s.ranks {
		if choices[2*rank] == int64(color) {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(choices[2*a+1], choices[2*b+1]) })
	for i, rank := range ranks {
		ranks[i] = s.ranks[rank]
	}
	part, err := s.member.newComm(ctx, fmt.Sprintf("%s/%d.%d", s.name, s.splits, color), ranks)
	if err != nil {
		return nil, fmt.Errorf("rank %d: split: %w", s.rank, s.audit.Fail(err))
	}
	return part, nil
}

// Close waits for the work that was put on streams, checks that this rank's calls match the
// others', and frees the communicator. It returns what broke the communicator, if anything did.
// A call that is under way in another goroutine fails.
func (c *Comm) Close() error {
	s := c.state
	for !s.calling.CompareAndSwap(0, 1) {
		_ = s.audit.Fail(ErrClosed)
		time.Sleep(time.Millisecond)
	}
	defer s.end()
	if s.closed {
		return nil
	}
	s.closed = true
	if s.gpu != nil {
		s.gpu.Drain()
	}
	s.stopWatching()
	err := s.audit.Leave()
	if lost, isPeer := errors.AsType[*PeerError](err); isPeer && lost.Rank == s.rank {
		err = fmt.Errorf("other ranks still needed this one: %s", lost.Cause)
	}
	if err != nil {
		err = cmp.Or(s.failure, fmt.Errorf("rank %d: close: %w", s.rank, err))
	}
	if s.gpu != nil {
		err = errors.Join(err, s.gpu.Close())
	}
	if s.host != nil {
		err = errors.Join(err, s.host.Close())
	}
	return errors.Join(err, s.member.release())
}

var errConcurrent = errors.New("another call on this communicator is under way; give each goroutine its own, from Split")

// take takes an open communicator. Unless it fails, the caller must end the call.
func (c *communicator) take() error {
	if !c.calling.CompareAndSwap(0, 1) {
		return errConcurrent
	}
	if c.closed {
		c.end()
		return ErrClosed
	}
	c.serial++
	cache.Publish(&c.calling, c.serial+1)
	return nil
}

// begin is take for a communicator that must be whole.
func (c *communicator) begin(ctx context.Context) error {
	if err := c.take(); err != nil {
		return err
	}
	err := c.audit.Err()
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		err = c.outcome("before this call", err)
		c.end()
	}
	return err
}

func (c *communicator) end() { cache.Publish(&c.calling, 0) }

// record enters the collective call under way into the audit and the balance.
// Rank 0 adds what all the others together take away.
func (c *communicator) record() {
	hash := c.call.Hash(c.audit.Record(&c.call))
	if c.rank == 0 {
		*c.balance += hash * uint64(len(c.ranks)-1)
	} else {
		*c.balance -= hash
	}
}

// outcome breaks the communicator unless err is nil, and returns the best account of why.
func (c *communicator) outcome(during string, err error) error {
	if err == nil {
		return nil
	}
	if c.failure == nil {
		if lost, isPeer := errors.AsType[*PeerError](err); isPeer && c.audit.Gone(lost.Rank) == nil || errors.Is(err, gpu.ErrNetwork) {
			c.audit.AwaitReason()
		}
		if lost, isPeer := errors.AsType[*PeerError](err); isPeer {
			err = cmp.Or(c.audit.Gone(lost.Rank), err) // That says more than a refused connection.
		}
		c.failure = fmt.Errorf("rank %d: %s: %w", c.rank, during, c.verdict(during, c.audit.Fail(err)))
	}
	return c.failure
}

// verdict prefers the node's account of a lost peer to what a transport made of it.
func (c *communicator) verdict(during string, err error) error {
	lost, isPeer := errors.AsType[*PeerError](err)
	if !isPeer && !errors.Is(err, gpu.ErrNetwork) {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	defer c.member.watch(func(ending rendezvous.Ending) {
		switch rank := slices.Index(c.ranks, ending.Rank); {
		case rank >= 0 && rank != c.rank && ending.Cause != "":
			cancel(&PeerError{Rank: rank, Cause: ending.Cause})
		case rank == c.rank:
			cancel(err)
		case isPeer && rank == lost.Rank:
			cancel(errLeftEarly)
		}
	})()
	select {
	case <-ctx.Done():
	case <-time.After(verdictWait):
		return err
	}
	if cause := context.Cause(ctx); !errors.Is(cause, errLeftEarly) {
		return cause
	}
	// The peer's exit code hides that it is to blame, and this rank's would take its place.
	if session := c.member.session; !session.Gang.Recover {
		blame := func(ctx context.Context, text string) error { return session.Blame(ctx, c.ranks[lost.Rank], text) }
		tellNode(blame, fmt.Sprintf("exited with code 0 while rank %d still needed it (%s)", session.Rank, during))
	}
	return err
}

var errLeftEarly = errors.New("the peer exited with code 0")
