package cuda

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// Stream runs work in the order in which it was given. Unless a method takes a
// context, it only enqueues. Work on different streams may overlap, but never
// on one buffer: a read waits for the last write, and a write or a free also
// for every read. All slices of a buffer count as that buffer.
type Stream struct {
	device   *Device
	queue    *queue
	released atomic.Bool
	// recording is set on the stream that Capture hands out.
	recording *Graph
}

// Stream takes a stream from the pool, and waits while the pool is full.
func (d *Device) Stream(ctx context.Context) (*Stream, error) { return d.PriorityStream(ctx, 0) }

// PriorityStream is like [Device.Stream] with a priority from 0 to [Info.MaxPriority].
// The GPU starts the blocks of a higher priority first.
func (d *Device) PriorityStream(ctx context.Context, priority int) (*Stream, error) {
	if most := d.core.info.MaxPriority; priority < 0 || priority > most {
		return nil, fmt.Errorf("stream priority is %d, but %s has 0 to %d", priority, d.core.info.ID, most)
	}
	q, err := d.acquire(ctx, priority)
	if err != nil {
		return nil, err
	}
	return &Stream{device: d, queue: q}, nil
}

func (d *Device) acquire(ctx context.Context, priority int) (*queue, error) {
	c := d.core
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if err := d.Err(); err != nil {
			return nil, err
		}
		q, full := d.reusable(priority), d.fullPool()
		switch {
		case q != nil && q.leases > 0:
			q.leases++
			return q, nil
		case q != nil && full == nil:
			d.addHeld(1)
			q.leases++
			return q, nil
		case full == nil && !d.making:
			return d.makeQueue(priority)
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
			c.mu.Lock()
		case <-ctx.Done():
			c.mu.Lock()
			if full != nil {
				return nil, fmt.Errorf("wait for one of the %d streams of %s: %w", full.capacity, full.name, context.Cause(ctx))
			}
			return nil, fmt.Errorf("wait for a stream of %s: %w", d.name, context.Cause(ctx))
		}
	}
}

// makeQueue takes a place in the pool for a new queue. It unlocks core.mu meanwhile.
func (d *Device) makeQueue(priority int) (*queue, error) {
	c := d.core
	d.addHeld(1)
	d.making = d.policy == Shared
	c.mu.Unlock()
	if d.policy == Fresh {
		c.reap()
	}
	q, err := d.newQueue(priority)
	c.mu.Lock()
	d.making = false
	c.wake()
	if err != nil {
		d.vacate()
		return nil, err
	}
	return q, nil
}

// reusable returns a queue that the policy lets a new owner have, or nil. The caller holds core.mu.
func (d *Device) reusable(priority int) *queue {
	var busy *queue
	for _, q := range d.core.queues {
		if q.owner != d || q.priority != priority || q.retired || q.leases > 0 && d.policy != Shared {
			continue
		}
		if q.done.Load() == q.issued.Load() {
			return q
		}
		busy = q
	}
	return busy
}

// fullPool returns the innermost Device that has no stream to spare, or nil.
func (d *Device) fullPool() *Device {
	for d != nil && d.held < d.capacity {
		d = d.parent
	}
	return d
}

func (d *Device) addHeld(n int) {
	for ; d != nil; d = d.parent {
		d.held += n
	}
}

// vacate gives up a place in the pool. The places of a closed Device go back all at once.
func (d *Device) vacate() {
	if !d.closed.Load() {
		d.addHeld(-1)
		d.core.wake()
	}
}

// Release gives the stream back without waiting: its work goes on. A second Release does nothing.
func (s *Stream) Release() {
	if s.recording != nil || s.released.Swap(true) {
		return
	}
	d, q := s.device, s.queue
	d.core.mu.Lock()
	q.leases--
	if q.leases == 0 && q.priority != unpooled {
		d.vacate()
	}
	retire := q.leases == 0 && (d.policy == Fresh || q.priority == unpooled)
	q.retired = retire
	d.core.mu.Unlock()
	if retire {
		q.reap()
	}
}

// unpooled is the priority of a queue that is not the pool's, and so matches no request.
const unpooled = -1

// Device returns the device or share that s came from.
func (s *Stream) Device() *Device { return s.device }

// Sync waits for the work given to s so far. If ctx ends first, the work goes on.
func (s *Stream) Sync(ctx context.Context) error {
	if err := s.usable(false); err != nil {
		return err
	}
	return s.device.explain(s.queue.await(ctx, s.queue.issued.Load()))
}

// usable returns why s cannot take work now, or nil.
func (s *Stream) usable(capturable bool) error {
	switch {
	case s.released.Load():
		return fmt.Errorf("the stream was released, and is %w", ErrClosed)
	case s.recording != nil && !capturable:
		return errors.New("a graph can hold only launches, fills, copies between buffers, and Do")
	}
	return s.device.Err()
}
