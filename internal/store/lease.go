package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// One coordinator at a time may write records: the one that last wrote the term. Each of its writes is
// conditional on that, so JetStream itself refuses a deposed one, however long it has been frozen.
// Beats only tell the others when to try. They are timed by each reader's own clock, never compared with it.
const (
	leaseSubjects = "muster.record.lease.*"
	termSubject   = "muster.record.lease.term"
	beatSubject   = "muster.record.lease.beat"

	beatInterval = time.Second
	// leaseTimeout is how long a reader must see no beat before it takes the lease.
	leaseTimeout = 3 * time.Second
	// doubtAfter is shorter, so that a holder doubts before it can have been replaced.
	doubtAfter = leaseTimeout - beatInterval/2
	// beatPatience outlasts the election of a new JetStream leader.
	beatPatience = 15 * time.Second
	leasePoll    = 200 * time.Millisecond
	// A request that is lost in an election should soon be made again, but a slow disk must get its time.
	firstWriteTimeout = 2 * time.Second
)

// ErrDeposed reports that another holder has taken the lease.
var ErrDeposed = errors.New("another coordinator has taken over, or a restore has begun")

type beat struct {
	Released bool   `json:"released"`
	Holder   string `json:"holder"` // its boot
	// Clock is the holder's. It decides nothing about the lease.
	Clock time.Time `json:"clock"`
}

// Lease is the right to write records. It is safe for concurrent use.
type Lease struct {
	Term uint64
	// Skew is how far this host's clock is ahead of the last holder's, if that was seen to beat, and else 0.
	Skew time.Duration

	store  *Store
	holder string
	fence  uint64 // the sequence number of our term's record

	// JetStream refuses a conditional write while another is on its way.
	mu      sync.Mutex
	timeout time.Duration

	confirmed atomic.Pointer[time.Time] // when the last write that went through was sent
}

// TakeLease deposes the lease's holder, if it has one. The new term is at least atLeast.
func (s *Store) TakeLease(ctx context.Context, atLeast uint64) (*Lease, error) {
	return s.takeLease(ctx, atLeast, math.MaxUint64)
}

// takeLease spares a term that began after the sequence number seen.
func (s *Store) takeLease(ctx context.Context, atLeast, seen uint64) (*Lease, error) {
	last, err := s.records.last(ctx, termSubject)
	if err != nil {
		return nil, err
	}
	var term, fence uint64
	if last != nil {
		if term, err = decode[uint64](last); err != nil {
			return nil, err
		}
		fence = last.Sequence
	}
	if fence > seen {
		return nil, ErrDeposed
	}
	// The clock keeps terms rising even if the store was wiped while nodes ran on.
	l := &Lease{Term: max(term+1, atLeast, uint64(time.Now().UnixMilli())), store: s, timeout: firstWriteTimeout}
	data, err := encode(l.Term)
	if err != nil {
		return nil, err
	}
	l.confirmed.Store(new(time.Now()))
	ack, err := s.records.publish(ctx, termSubject, data, jetstream.WithExpectLastSequencePerSubject(fence))
	if err != nil {
		return nil, fmt.Errorf("take the lease: %w", err)
	}
	l.fence = ack.Sequence
	return l, nil
}

// Candidate is a coordinator that stands by.
type Candidate struct {
	Boot string
	// IsGone reports whether gossip has given up on another's boot. It may be nil.
	IsGone func(boot string) bool
}

// AwaitLease takes the lease once it is released or its holder has fallen silent. It fails only when ctx ends.
func (s *Store) AwaitLease(ctx context.Context, candidate Candidate) (*Lease, error) {
	var seen uint64
	var clocks skewGauge
	var beaten, failed time.Time
	for {
		tryCtx, cancel := context.WithTimeout(ctx, firstWriteTimeout)
		last, err := s.records.last(tryCtx, leaseSubjects)
		cancel()
		changed := last != nil && last.Sequence != seen
		if changed {
			seen, beaten = last.Sequence, time.Now()
		}
		if err != nil {
			failed = time.Now()
		} else if clocks.observe(last, changed); last == nil || candidate.mayFollow(last, beaten, failed) {
			tryCtx, cancel := context.WithTimeout(ctx, 2*firstWriteTimeout)
			lease, err := s.takeLease(tryCtx, 0, seen)
			if cancel(); err == nil {
				lease.Skew, lease.holder = clocks.skew(), candidate.Boot
				return lease, nil
			}
		}
		if err := pause(ctx, leasePoll); err != nil {
			return nil, err
		}
	}
}

// mayFollow judges the lease's last message by when it was first seen, and when the store last failed to answer.
func (c Candidate) mayFollow(last *jetstream.RawStreamMsg, beaten, failed time.Time) bool {
	var b beat
	if last.Subject == beatSubject {
		b, _ = decode[beat](last) // one that cannot be read still counts as a beat
	}
	if time.Since(beaten) <= leaseTimeout {
		return b.Released
	}
	// While the store was away its holder could not beat either, so it gets its time again, unless it is known to be gone.
	return b.Released || time.Since(failed) > leaseTimeout || b.Holder != "" && c.IsGone != nil && c.IsGone(b.Holder)
}

// Beat holds the lease until ctx ends. It returns early, with an error, if the lease may be lost.
func (l *Lease) Beat(ctx context.Context) error {
	for beaten := time.Now(); pause(ctx, beatInterval) == nil; {
		switch err := l.Confirm(ctx); {
		case err == nil:
			beaten = time.Now()
		case errors.Is(err, ErrDeposed) || time.Since(beaten) > beatPatience:
			return err
		}
	}
	return nil
}

// InDoubt reports whether a beat is overdue. The holder may then be cut off, and soon or already deposed.
func (l *Lease) InDoubt() bool { return time.Since(*l.confirmed.Load()) > doubtAfter }

// Confirm beats once, which ends the doubt either way.
func (l *Lease) Confirm(ctx context.Context) error {
	return fenced(ctx, l, beatSubject, beat{Holder: l.holder, Clock: time.Now()})
}

// Release saves the next holder a wait. It tries briefly, even if ctx has ended.
func (l *Lease) Release(ctx context.Context) {
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), beatInterval)
	defer cancel()
	_ = fenced(parting, l, beatSubject, beat{Released: true, Clock: time.Now()})
}

// fenced stores a record, unless the lease has been taken over.
func fenced[T any](ctx context.Context, l *Lease, subject string, value T) error {
	data, err := encode(value)
	if err == nil {
		err = l.put(ctx, subject, data)
	}
	if err != nil {
		return fmt.Errorf("store %s: %w", subject, err)
	}
	return nil
}

func (l *Lease) put(ctx context.Context, subject string, data []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	sent := time.Now()
	_, err := l.store.records.publish(ctx, subject, data, jetstream.WithExpectLastSequenceForSubject(l.fence, termSubject))
	switch refusal, refused := errors.AsType[*jetstream.APIError](err); {
	case err == nil:
		l.timeout = max(l.timeout/2, firstWriteTimeout)
		l.confirmed.Store(&sent)
	case refused && l.isSuperseded(ctx, refusal):
		return ErrDeposed
	case !refused && ctx.Err() != nil:
		l.timeout = min(l.timeout+time.Second, requestTimeout)
	}
	return err
}

// isSuperseded reports whether a write was refused because a later term has begun. JetStream also
// refuses for other reasons, and only some refusals give the sequence number of the term that it found.
func (l *Lease) isSuperseded(ctx context.Context, refusal *jetstream.APIError) bool {
	var found uint64
	if _, err := fmt.Sscanf(refusal.Description, "wrong last sequence: %d", &found); err == nil && found > l.fence {
		return true
	}
	term, _ := l.store.records.last(ctx, termSubject)
	return term != nil && term.Sequence > l.fence
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
