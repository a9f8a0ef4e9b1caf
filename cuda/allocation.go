package cuda

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/muster-gpu/muster/dtype"
)

// reapEvery is how many frees may gather on a queue between polls of it.
const reapEvery = 256

// An allocation is the memory behind a buffer and all its slices.
type allocation struct {
	owner *Device
	// budget is nil for memory that was only wrapped.
	budget *budget
	label  string
	addr   uintptr
	bytes  int64

	// Guarded by core.mu.
	history history
	index   int // in owner.allocations, until the refund
	views   int
	freed   bool
	// due is the work after which freed memory is refunded.
	due      point
	refunded bool
}

type pendingFree struct {
	seq        uint64
	allocation *allocation
}

func (a *allocation) pinned() bool { return a.budget != nil && a.budget.pinned }

func (a *allocation) String() string {
	if a.label == "" {
		return "buffer"
	}
	return fmt.Sprintf("buffer %q", a.label)
}

func (a *allocation) announce(kind MemoryEventKind) {
	if a.budget != nil {
		a.owner.emit(MemoryEvent{Kind: kind, Label: a.label, Bytes: a.bytes, Pinned: a.pinned()})
	}
}

// enroll hands a to its owner. The caller holds core.mu.
func (a *allocation) enroll() {
	a.index = len(a.owner.allocations)
	a.owner.allocations = append(a.owner.allocations, a)
}

// Request asks for an array.
type Request struct {
	// Label names the array in errors and to sinks. It may be empty.
	Label string
	Type  dtype.Type
	Len   int
}

func (r Request) bytes() (int64, error) {
	if !r.Type.Valid() {
		return 0, fmt.Errorf("allocate %q: %v is not an element type", r.Label, r.Type)
	}
	if r.Len < 0 || int64(r.Len) > math.MaxInt64/int64(r.Type.Size()) {
		return 0, fmt.Errorf("allocate %d elements of %v: the length is %w", r.Len, r.Type, ErrRange)
	}
	return int64(r.Len) * int64(r.Type.Size()), nil
}

// Alloc allocates n elements in stream order, charged to the stream's device.
// Their values are undefined.
func Alloc[T dtype.Element](s *Stream, n int) (Buffer[T], error) {
	a, err := s.Alloc(Request{Type: dtype.Of[T](), Len: n})
	return Buffer[T]{a}, err
}

// Alloc is like the function [Alloc], for a type that is known only at run time.
func (s *Stream) Alloc(r Request) (Array, error) {
	bytes, err := r.bytes()
	if err != nil {
		return Array{}, err
	}
	if err := s.usable(false); err != nil {
		return Array{}, err
	}
	if err := s.device.reserve(s.device.memory, r.Label, bytes); err != nil {
		return Array{}, err
	}
	return s.allocReserved(r, bytes)
}

// AllocAll allocates all the arrays, or none.
func (s *Stream) AllocAll(requests ...Request) ([]Array, error) {
	if err := s.usable(false); err != nil {
		return nil, err
	}
	var total int64
	var labels []string
	sizes := make([]int64, len(requests))
	for i, r := range requests {
		var err error
		if sizes[i], err = r.bytes(); err != nil {
			return nil, err
		}
		total += min(sizes[i], math.MaxInt64-total)
		if r.Label != "" {
			labels = append(labels, r.Label)
		}
	}
	d := s.device
	if err := d.reserve(d.memory, strings.Join(labels, ", "), total); err != nil {
		return nil, err
	}
	arrays := make([]Array, 0, len(requests))
	for i, r := range requests {
		total -= sizes[i]
		array, err := s.allocReserved(r, sizes[i])
		if err != nil {
			d.unreserve(d.memory, total)
			for _, made := range arrays {
				_ = made.Free() // If this fails so does the device, and Close frees it.
			}
			return nil, err
		}
		arrays = append(arrays, array)
	}
	return arrays, nil
}

// allocReserved gets memory that is already charged, and refunds it on failure.
func (s *Stream) allocReserved(r Request, bytes int64) (Array, error) {
	d, q := s.device, s.queue
	a := &allocation{owner: d, budget: d.memory, label: r.Label, bytes: bytes}
	q.mu.Lock()
	err := s.usable(false)
	if err == nil && bytes > 0 {
		a.addr, err = q.stream.Alloc(bytes)
	}
	if err == nil {
		d.core.mu.Lock()
		a.history.write = point{q, q.issued.Add(1)}
		a.enroll()
		d.core.mu.Unlock()
	}
	q.mu.Unlock()
	if err != nil {
		return Array{}, a.abandon(err)
	}
	a.announce(Allocated)
	return Array{allocation: a, elem: r.Type, len: r.Len}, nil
}

// abandon refunds an allocation that the driver refused, and explains err.
func (a *allocation) abandon(err error) error {
	d := a.owner
	d.unreserve(a.budget, a.bytes)
	if !errors.Is(err, ErrOutOfMemory) {
		return d.explain(err)
	}
	a.announce(Refused)
	d.core.mu.Lock()
	defer d.core.mu.Unlock()
	return a.budget.refusal(a.label, a.bytes, err)
}

var errViewed = errors.New("View is still using it")

// free enqueues the release of a after all its uses.
func (a *allocation) free() error {
	c := a.owner.core
	for {
		c.mu.Lock()
		q := a.lastQueue()
		c.mu.Unlock()
		blocker, err := a.freeOn(q)
		if blocker.queue != nil {
			if err = q.follow(blocker); err == nil {
				continue
			}
			if c.observe(err); c.fault.Load() != nil {
				continue
			}
		}
		if errors.Is(err, errDestroyed) {
			continue
		}
		if err == nil {
			a.announce(Freed)
		}
		return err
	}
}

// lastQueue picks where to free a: a queue that used it, so that the pool can
// hand the memory straight to that queue's next allocation.
func (a *allocation) lastQueue() *queue {
	for _, read := range a.history.reads {
		if !read.queue.destroyed.Load() {
			return read.queue
		}
	}
	if q := a.history.write.queue; q != nil && !q.destroyed.Load() {
		return q
	}
	return a.owner.core.janitor
}

// freeOn frees a on q, unless q must first follow the returned point.
func (a *allocation) freeOn(q *queue) (point, error) {
	c := a.owner.core
	q.mu.Lock()
	defer q.mu.Unlock()
	c.mu.Lock()
	blocker, err := a.condemn(q)
	c.mu.Unlock()
	if err != nil || blocker.queue != nil {
		return blocker, err
	}

	if a.budget != nil && !a.pinned() && a.bytes > 0 {
		// After a failure the memory is beyond reach either way.
		c.observe(q.stream.Free(a.addr, a.bytes))
	}
	// Freed bytes stay charged until the stream passes the free: the device still holds them.
	c.mu.Lock()
	a.due = point{q, q.busy}
	if a.due.passed() || c.fault.Load() != nil {
		a.refund()
	} else {
		q.frees = append(q.frees, pendingFree{q.busy, a})
	}
	gathered := len(q.frees)
	c.mu.Unlock()
	if gathered%reapEvery == reapEvery-1 {
		c.observe(q.poll(q.busy))
	}
	return point{}, nil
}

// condemn marks a as freed if q can free it now. The caller holds q.mu and core.mu.
func (a *allocation) condemn(q *queue) (point, error) {
	switch {
	case a.freed:
		return point{}, ErrFreed
	case a.views > 0:
		return point{}, errViewed
	case q.destroyed.Load():
		return point{}, errDestroyed
	}
	if blocker, found := a.history.blocker(q, true); found && a.owner.core.fault.Load() == nil {
		return blocker, nil
	}
	a.freed = true
	a.budget.add(-a.bytes, a.bytes)
	return point{}, nil
}

// refund ends the charge for freed memory. The caller holds core.mu.
func (a *allocation) refund() {
	if a.refunded {
		return
	}
	a.refunded = true
	a.budget.add(0, -a.bytes)
	// After a fault a host kernel on another stream may still be writing to it.
	if a.pinned() && a.bytes > 0 && a.owner.core.fault.Load() == nil {
		a.owner.core.pinned.put(a.addr, a.bytes)
	}
	all := a.owner.allocations
	last := all[len(all)-1]
	all[a.index], last.index = last, a.index
	all[len(all)-1] = nil
	a.owner.allocations = all[:len(all)-1]
}

// reclaim frees a for an owner that is closing, and waits for the refund.
func (a *allocation) reclaim(ctx context.Context) error {
	c := a.owner.core
	err := a.free()
	if err != nil && !errors.Is(err, ErrFreed) && !errors.Is(err, errViewed) {
		return err
	}
	c.mu.Lock()
	due := a.due
	c.mu.Unlock()
	if due.queue == nil {
		// Another goroutine is viewing it or freeing it.
		return sleep(ctx)
	}
	if err := due.queue.await(ctx, due.seq); err != nil && c.fault.Load() == nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	a.refund()
	return nil
}

func sleep(ctx context.Context) error {
	select {
	case <-time.After(time.Millisecond):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", errViewed, context.Cause(ctx))
	}
}
