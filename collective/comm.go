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
	"github.com/muster-gpu/muster/internal/backoff"
)

// Comm is one rank's end of a communicator. It takes one call at a time. Goroutines that
// exchange host buffers at once each need their own, from [Comm.Split]. Calls on GPU buffers
// need one order on all ranks even across communicators, so make them from one goroutine.
type Comm struct {
	state   *communicator
	stream  *cuda.Stream
	grouped bool // a Group has handed it out
}

// communicator is the state that a Comm and its views share.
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
	balance  *uint64   // the checksum of calls that the node reads; the rank's communicators share it
	splits   int
	host     *host.Comm
	gpu      *gpu.Comm // nil unless every rank has a GPU
	group    group
	messages []message
}

// Rank returns this rank's number, from 0.
func (c *Comm) Rank() int { return c.state.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(c.state.ranks) }

// Device opens the rank's device on first use, limited to the job's share of memory and streams.
// It is closed, with all that was made through it, when the rank's last communicator is.
func (c *Comm) Device() (*cuda.Device, error) {
	if c.unset() {
		return nil, errNoComm
	}
	_, share, err := c.state.member.open()
	return share, err
}

// On returns a view of the communicator whose calls on GPU buffers are put on stream and
// not waited for. Calls on other buffers still finish before they return.
//
// Such calls may be captured in a graph, after one that was not, if no other rank shares the GPU.
func (c *Comm) On(stream *cuda.Stream) *Comm {
	if c == nil {
		return nil
	}
	return &Comm{c.state, stream, c.grouped}
}

// Wait waits for the stream of a view from [Comm.On]. Unlike the stream's own Sync it
// reports a lost peer, which would otherwise leave undefined results behind in silence.
func (c *Comm) Wait(ctx context.Context) error {
	s, err := c.begin(ctx, "wait")
	if err != nil {
		return err
	}
	defer s.end()
	switch {
	case c.stream == nil:
		return nil
	case s.gpu == nil:
		return c.stream.Sync(ctx)
	}
	return s.outcome(ctx, "wait", s.gpu.Wait(ctx, c.stream))
}

// Path says how calls on buffers like b travel. The backend is local, shm, tcp, shm+tcp, fused,
// nccl or fused+nccl. The detail names the vector instructions, CUDA IPC, or NCCL's transports once it has connected.
func (c *Comm) Path(b Buffer) (backend, detail string) {
	if b.onGPU() && c.state.gpu != nil {
		return c.state.gpu.Path()
	}
	return c.state.host.Path()
}

// Split divides the ranks into communicators, one for each color, ordered by key and then by
// rank. Every rank calls it. One whose color is negative gets nil, which only Close accepts.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	if c.unset() {
		return nil, errNoComm
	}
	s := c.state
	choices := make([]int64, 2*c.Size())
	all, mine := Host(choices), Host([]int64{int64(color), int64(key)})
	if err := c.run(ctx, call.Split, 0, 0, &all, &mine); err != nil {
		return nil, err
	}
	s.splits++
	if color < 0 {
		return nil, nil
	}
	ranks := slices.DeleteFunc(upTo(c.Size()), func(rank int) bool { return choices[2*rank] != int64(color) })
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(choices[2*a+1], choices[2*b+1]) })
	for i, rank := range ranks {
		ranks[i] = s.ranks[rank]
	}
	part, err := s.member.newComm(ctx, fmt.Sprintf("%s/%d.%d", s.name, s.splits, color), ranks, false)
	if err != nil {
		if ctx.Err() != nil {
			s.member.giveUp()
		}
		return nil, fmt.Errorf("rank %d: split: %w", s.rank, s.audit.Fail(call.Explain(ctx, err)))
	}
	return part, nil
}

// Close waits for the work that was put on streams, checks that this rank's calls match the
// others', and frees the communicator. It returns what broke the communicator, if anything did.
// A call that is under way in another goroutine fails.
//
// With NCCL, closing the rank's last communicator may wait up to 10 minutes for the host's other ranks to close theirs, or to exit.
func (c *Comm) Close() error {
	if c.unset() {
		return nil
	}
	s := c.state
	for range (backoff.Policy{First: time.Millisecond}).Tries(context.Background()) {
		if s.calling.CompareAndSwap(0, 1) {
			break
		}
		_ = s.audit.Fail(ErrClosed) // That ends the call under way.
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
		err = cmp.Or(s.failure, fmt.Errorf("rank %d: close: %w%s", s.rank, err, s.numbering()))
	}
	if s.gpu != nil {
		err = errors.Join(err, s.gpu.Close())
	}
	if s.host != nil {
		err = errors.Join(err, s.host.Close())
	}
	return errors.Join(err, s.member.release())
}

var (
	errConcurrent = errors.New("another call on this communicator is under way; give each goroutine its own, from Split, and use GPU buffers from only one")
	errNoComm     = errors.New("the communicator is nil or zero; Split gives none for a negative color")
)

func (c *Comm) unset() bool { return c == nil || c.state == nil }

// take reserves an open communicator for one call. Unless it fails, the caller must call end.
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

// begin is take for a communicator that must not be broken.
func (c *Comm) begin(ctx context.Context, name string) (*communicator, error) {
	// A nil context must panic before the communicator is taken, or a deferred Close would wait for ever.
	ended := ctx.Err() != nil
	if c.unset() {
		return nil, errNoComm
	}
	s := c.state
	if err := s.take(); err != nil {
		return nil, err
	}
	var err error
	switch {
	case s.group.open && !c.grouped:
		err = errInGroup
	case ended || s.audit.Err() != nil:
		err = s.outcome(ctx, name, s.obstacle(ctx))
	default:
		return s, nil
	}
	s.end()
	return nil, err
}

// obstacle returns why no call can succeed, or nil.
func (c *communicator) obstacle(ctx context.Context) error {
	if err := c.audit.Err(); err != nil || ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

func (c *communicator) end() { cache.Publish(&c.calling, 0) }

// record enters the collective call under way into the audit, the balance and any open group.
// In the balance, rank 0 adds what all the others together take away.
func (c *communicator) record(ctx context.Context, dst, src *Buffer) {
	if c.group.open {
		if !c.call.Writes(c.rank) {
			dst = nil
		}
		c.group.add(ctx, dst, src)
	}
	hash := c.call.Hash(c.audit.Record(&c.call))
	if c.rank == 0 {
		atomic.AddUint64(c.balance, hash*uint64(len(c.ranks)-1))
	} else {
		atomic.AddUint64(c.balance, -hash)
	}
}
