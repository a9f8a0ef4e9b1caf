package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-gpu/muster/cuda/internal/driver"
)

const (
	// closeTimeout bounds the wait of Close for work that may never end.
	closeTimeout = 10 * time.Second
	// warmBytes stay in the memory pool when a share closes, so that the next small job maps nothing.
	warmBytes = 64 << 20
)

// Device is a GPU or the host, or a share of one. It owns the streams, buffers,
// modules, events, graphs and shares made through it, and Close returns them all.
type Device struct {
	core           *core
	parent         *Device
	name           string
	memory, pinned *budget
	policy         StreamPolicy
	capacity       int
	threads        int
	// place is where the streams run. It has sms SMs, or 0 for all.
	place driver.Place
	sms   int
	sink  func(MemoryEvent)
	// sinks holds the sinks that hear of this Device's memory. In the root they are those of every Open.
	sinks atomic.Pointer[[]func(MemoryEvent)]

	// staging admits one Stage at a time to gather its streams.
	staging chan struct{}

	closing  sync.Mutex
	closed   atomic.Bool
	finished bool // guarded by closing

	// Guarded by core.mu.
	held        int  // streams out, here and in shares
	making      bool // the shared stream is being made
	shares      []*Device
	allocations []*allocation
	resources   map[resource]struct{}
}

// A resource is something besides memory and streams that a Device must let go of.
type resource interface{ release() }

// Info describes the whole device.
func (d *Device) Info() Info { return d.core.info }

// Share returns a part of d that is used just like d. Its memory and streams
// count against its own limits and against d's. The limits reserve nothing, so
// the shares of a device may add up to more than it has; only SMs are set apart.
func (d *Device) Share(opts Options) (*Device, error) {
	if err := cmp.Or(d.Err(), opts.check(d.core.info.GPU), opts.checkWithin(d)); err != nil {
		return nil, fmt.Errorf("share %s: %w", d.name, err)
	}
	s, err := d.share(opts)
	if err != nil {
		return nil, fmt.Errorf("share %s: %w", d.name, err)
	}
	return s, nil
}

func (d *Device) share(opts Options) (*Device, error) {
	c := d.core
	s := &Device{
		core: c, parent: d, name: cmp.Or(opts.Name, "a share of "+c.info.ID), memory: d.memory, pinned: d.pinned,
		policy: opts.Policy, capacity: cmp.Or(opts.Streams, d.capacity), threads: cmp.Or(opts.Threads, d.threads),
		place: d.place, sms: d.sms, sink: opts.Sink, resources: map[resource]struct{}{}, staging: make(chan struct{}, 1),
	}
	if d == c.root {
		s.name = cmp.Or(opts.Name, c.info.ID)
	} else {
		s.memory, s.pinned = d.memory.nest(s.name, opts.Memory), d.pinned.nest(s.name, opts.PinnedMemory)
	}
	if opts.SMs > 0 {
		if err := s.partition(opts.SMs); err != nil {
			return nil, err
		}
	}

	c.mu.Lock()
	err := d.Err()
	if err == nil {
		d.shares = append(d.shares, s)
		s.listen()
	}
	c.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, s.leavePartition())
	}
	return s, nil
}

func (d *Device) partition(sms int) error {
	info := d.core.info
	// Without groups the driver has the better explanation.
	groups := (sms-1)/max(info.SMGroup, 1) + 1
	if info.SMGroups > 0 && groups > info.SMGroups {
		return fmt.Errorf("option SMs is %d, but partitions of %s hold at most %d", sms, info.ID, info.SMGroups*info.SMGroup)
	}
	place, err := d.core.driver.Partition(groups)
	if err != nil {
		return fmt.Errorf("option SMs: %w", d.explain(err))
	}
	d.place, d.sms = place, groups*info.SMGroup
	return nil
}

func (d *Device) leavePartition() error {
	if d.place == d.parent.place {
		return nil
	}
	return d.place.Close()
}

// within reports whether d is ancestor or a share inside it.
func (d *Device) within(ancestor *Device) bool {
	for ; d != nil; d = d.parent {
		if d == ancestor {
			return true
		}
	}
	return false
}

// Err returns why d cannot be used, or nil: it is closed, or known to be poisoned.
func (d *Device) Err() error {
	if d.closed.Load() {
		return fmt.Errorf("%s is %w", d.name, ErrClosed)
	}
	return d.poisoned()
}

// Sync waits for all work that was given to the streams of d and of its shares.
// Unlike [Stream.Sync], it also writes out what kernels have printed.
func (d *Device) Sync(ctx context.Context) error {
	if err := d.Err(); err != nil {
		return err
	}
	return d.explain(d.drain(ctx))
}

func (d *Device) drain(ctx context.Context) error {
	for _, q := range d.core.queuesWithin(d) {
		err := q.await(ctx, q.issued.Load())
		if q.flush(); err != nil {
			return err
		}
	}
	return nil
}

// Close waits for d's work and returns everything that d and its shares hold.
// If the work has not ended after 10 seconds, Close fails and the memory stays
// charged, since a kernel may still write to it; Close may then be called again.
// A poisoned device closes at once.
func (d *Device) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := d.close(ctx); err != nil {
		return fmt.Errorf("close %s: %w", d.name, err)
	}
	return nil
}

func (d *Device) close(ctx context.Context) error {
	d.closing.Lock()
	defer d.closing.Unlock()
	if d.finished {
		return nil
	}
	c := d.core
	c.mu.Lock()
	d.closed.Store(true)
	c.wake()
	shares := slices.Clone(d.shares)
	c.mu.Unlock()

	var err error
	for _, s := range shares {
		err = errors.Join(err, s.close(ctx))
	}
	if err != nil {
		return err
	}
	if err := d.quiesce(ctx); err != nil {
		return fmt.Errorf("its work has not ended: %w", err)
	}
	d.finished = true
	return d.dismantle()
}

// quiesce frees the memory of a closed Device, and waits until no work uses it.
func (d *Device) quiesce(ctx context.Context) error {
	c := d.core
	for _, q := range c.queuesWithin(d) {
		if err := q.settle(ctx); err != nil {
			return err
		}
	}
	for {
		c.mu.Lock()
		left := slices.Clone(d.allocations)
		c.mu.Unlock()
		if len(left) == 0 {
			return nil
		}
		for _, a := range left {
			if err := a.reclaim(ctx); err != nil {
				return err
			}
		}
	}
}

// dismantle releases what a quiet Device still holds.
func (d *Device) dismantle() error {
	c := d.core
	c.mu.Lock()
	resources := slices.Collect(maps.Keys(d.resources))
	c.mu.Unlock()
	for _, r := range resources {
		if d.disown(r) {
			r.release()
		}
	}
	for _, q := range c.queuesWithin(d) {
		q.destroy()
	}

	c.mu.Lock()
	d.parent.addHeld(-d.held)
	d.held = 0
	d.parent.shares = slices.DeleteFunc(d.parent.shares, func(s *Device) bool { return s == d })
	d.listen()
	c.wake()
	c.mu.Unlock()

	err := errors.Join(d.leavePartition(), c.driver.TrimPool(warmBytes), c.pinned.trim(c.driver, warmBytes))
	if c.observe(err); c.fault.Load() != nil {
		err = nil
	}
	if d.parent == c.root {
		opened.Lock()
		defer opened.Unlock()
		err = errors.Join(err, c.leave())
	}
	return err
}

// own makes d release r when it closes. If it is too late for that, r is released now.
func (d *Device) own(r resource) error {
	d.core.mu.Lock()
	err := d.Err()
	if err == nil {
		d.resources[r] = struct{}{}
	}
	d.core.mu.Unlock()
	if err != nil {
		r.release()
	}
	return err
}

// disown reports whether it falls to the caller to release r.
func (d *Device) disown(r resource) bool {
	d.core.mu.Lock()
	defer d.core.mu.Unlock()
	_, owned := d.resources[r]
	delete(d.resources, r)
	return owned
}

// accept refuses what was made through owner unless that is open, and on d's device.
func (d *Device) accept(owner *Device) error {
	switch theirs := owner.core; {
	case theirs == d.core:
		return owner.Err()
	case theirs.info.ID == d.core.info.ID:
		return fmt.Errorf("%w (%d, not %d)", ErrStale, theirs.generation, d.core.generation)
	default:
		return fmt.Errorf("it belongs to %s, not to %s", theirs.info.ID, d.core.info.ID)
	}
}
