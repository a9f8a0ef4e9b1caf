package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/internal/codec"
)

// The lease's invariant: once a coordinator has begun a term, no earlier one can write a record.
//
// A term begins with a write to termSubject, and the sequence number that JetStream gives that message is the term's
// fencing token. Every later write says "only if the last message of termSubject is still number N". JetStream checks
// that as it appends, so it refuses a deposed leader however long that was frozen or cut off, and whatever its clock says.
// Taking the lease is a conditional write too, so of two candidates only one wins. Muster needs no consensus of its own.
//
// Heartbeats play no part in that safety. They only tell the standbys when to try, and each times them by its own clock.
// Both subjects are part of the stored format.
const (
	leaseSubjects    = "muster.record.lease.*"
	termSubject      = "muster.record.lease.term"
	heartbeatSubject = "muster.record.lease.beat"

	heartbeatInterval = time.Second
	// leaseTimeout is how long a standby must see no heartbeat before it takes the lease. Less would
	// shorten a takeover, and depose a leader whose disk is only slow.
	leaseTimeout = 3 * time.Second
	// doubtAfter is shorter, so that a holder doubts its lease before it can have been replaced.
	doubtAfter = leaseTimeout - heartbeatInterval/2
	// resignAfter is how long a holder's heartbeats may fail before it gives up. It outlasts the election of a new JetStream leader.
	resignAfter = 15 * time.Second
	leasePoll   = 200 * time.Millisecond
	// firstWriteTimeout is short, so that a write lost in an election is soon made again. It grows if the disk proves slow.
	firstWriteTimeout = 2 * time.Second
)

// ErrDeposed reports that another holder has taken the lease.
var ErrDeposed = errors.New("another coordinator has taken over, or a restore has begun")

// errReconnected ends a term. The new connection may lead to another store, or to a server that is too old for the lease,
// and a write that was sent on the old one could still arrive after a later one.
var errReconnected = fmt.Errorf("the connection to the store was made anew, so perhaps %w", ErrDeposed)

type heartbeat struct {
	Released bool   `json:"released"`
	Holder   string `json:"holder"` // its boot
	// Clock is the holder's. It decides nothing about the lease.
	Clock time.Time `json:"clock"`
}

// Lease is the right to write records. It is safe for concurrent use.
type Lease struct {
	Term uint64
	// Skew is how far this host's clock is ahead of the last holder's, if its heartbeats were seen, and else 0.
	Skew time.Duration

	store  *Store
	holder string
	fence  uint64 // the fencing token: the sequence number of the message that began our term
	// reconnects is how often the store's connection had been made anew when the term began.
	reconnects uint64

	writing sync.Mutex // held for a whole write of a record, and guards books
	books   *books     // nil until the records have been read
	// tally is that of the last write that went through. Until the records have been read it is the last holder's, or nil.
	tally atomic.Pointer[tally]

	// JetStream refuses a conditional write while another is on its way.
	mu      sync.Mutex
	timeout time.Duration

	confirmed atomic.Pointer[time.Time] // when the last write that went through was sent
}

// TakeLease deposes the lease's holder, if it has one. The new term is at least atLeast.
func (s *Store) TakeLease(ctx context.Context, atLeast uint64) (*Lease, error) {
	return s.takeLease(ctx, atLeast, math.MaxUint64)
}

// takeLease fails with ErrDeposed if a term has begun after the sequence number seen: another candidate was quicker.
func (s *Store) takeLease(ctx context.Context, atLeast, seen uint64) (*Lease, error) {
	reconnects := s.conn.Stats().Reconnects
	last, err := s.records.last(ctx, termSubject)
	if err != nil {
		return nil, err
	}
	if err := s.CheckServer(); err != nil {
		return nil, err
	}
	var term, fence uint64
	if last != nil {
		// A garbled term is replaced, and the clock keeps the new one above it.
		term, err = decode[uint64](last)
		if isTooNew(err) {
			return nil, err
		}
		fence = last.Sequence
	}
	if fence > seen {
		return nil, ErrDeposed
	}
	// The clock keeps terms rising even if the store was wiped while nodes ran on.
	l := &Lease{Term: max(term+1, atLeast, uint64(time.Now().UnixMilli())), store: s, reconnects: reconnects, timeout: s.leastWriteTimeout}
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
	// Our heartbeats replace the last holder's, so they must pass on its tally.
	beat, err := s.records.last(ctx, heartbeatSubject)
	if err != nil {
		return nil, fmt.Errorf("take the lease: %w", err)
	}
	l.tally.Store(tallyOfHeartbeat(beat))
	return l, nil
}

// tallyOfHeartbeat returns nil for any other message, and for none.
func tallyOfHeartbeat(msg *jetstream.RawStreamMsg) *tally {
	if msg == nil || msg.Subject != heartbeatSubject {
		return nil
	}
	stamped, err := decodeStamp(msg)
	if err != nil {
		return nil
	}
	return stamped.Tally
}

// Candidate is a coordinator that stands by.
type Candidate struct {
	Boot string
	// IsGone reports whether gossip has given up on another's boot. It may be nil.
	IsGone func(boot string) bool
	// Polled is told of each look at the lease: why it failed, and whether another has held the lease for a while. It may be nil.
	Polled func(err error, othersLead bool)
}

// AwaitLease takes the lease once it is released or its holder has fallen silent. It fails only when ctx ends, or the
// connection is closed or leads to a server that is unfit.
func (s *Store) AwaitLease(ctx context.Context, candidate Candidate) (*Lease, error) {
	var seen uint64 // the sequence number of the lease's last message
	var clocks skewGauge
	var seenAt, failedAt time.Time
	var beats int // in a row
	for range storeRetry.Tries(ctx) {
		tryCtx, cancel := context.WithTimeout(ctx, firstWriteTimeout)
		last, err := s.records.last(tryCtx, leaseSubjects)
		cancel()
		if candidate.Polled != nil {
			candidate.Polled(err, beats > int(leaseTimeout/heartbeatInterval))
		}
		if s.conn.IsClosed() {
			return nil, nats.ErrConnectionClosed
		}
		if unfit := s.CheckServer(); unfit != nil {
			return nil, unfit
		}
		if err != nil {
			failedAt = time.Now()
			continue
		}
		changed := last != nil && last.Sequence != seen
		if changed {
			seen, seenAt = last.Sequence, time.Now()
			beats++
			if last.Subject == termSubject {
				beats = 0
			}
			s.Mark.advance(tallyOfHeartbeat(last))
			s.Mark.sync()
		}
		clocks.observe(last, changed)
		if last != nil && !candidate.mayTakeOver(last, seenAt, failedAt) {
			continue
		}
		tryCtx, cancel = context.WithTimeout(ctx, 2*firstWriteTimeout)
		lease, err := s.takeLease(tryCtx, 0, seen)
		cancel()
		if err == nil {
			lease.Skew, lease.holder = clocks.skew(), candidate.Boot
			return lease, nil
		}
		if candidate.Polled != nil && !errors.Is(err, ErrDeposed) {
			candidate.Polled(err, false)
		}
	}
	return nil, context.Cause(ctx)
}

// mayTakeOver judges the lease's last message by when it was first seen, and when the store last failed to answer.
func (c Candidate) mayTakeOver(last *jetstream.RawStreamMsg, seenAt, failedAt time.Time) bool {
	var b heartbeat
	if last.Subject == heartbeatSubject {
		b, _ = decode[heartbeat](last) // one that cannot be read still counts as a heartbeat
	}
	if time.Since(seenAt) <= leaseTimeout {
		return b.Released
	}
	// While the store was unreachable the holder could send no heartbeat either. So it gets
	// a full timeout after the store's return, unless gossip says that it is gone.
	return b.Released || time.Since(failedAt) > leaseTimeout || b.Holder != "" && c.IsGone != nil && c.IsGone(b.Holder)
}

// KeepAlive sends heartbeats until ctx ends. It returns early, with an error, if the lease may be lost.
func (l *Lease) KeepAlive(ctx context.Context) error {
	for renewed := time.Now(); pause(ctx, heartbeatInterval) == nil; {
		l.store.Mark.sync()
		err := l.Confirm(ctx)
		if err == nil {
			renewed = time.Now()
		} else if errors.Is(err, ErrDeposed) || time.Since(renewed) > resignAfter {
			return err
		}
	}
	return nil
}

// InDoubt reports whether a heartbeat is overdue. The holder may then be cut off, and soon or already deposed.
func (l *Lease) InDoubt() bool { return time.Since(*l.confirmed.Load()) > doubtAfter }

// Confirm sends one heartbeat. It is a fenced write, so it shows whether the lease is still ours.
func (l *Lease) Confirm(ctx context.Context) error {
	return l.beat(ctx, heartbeat{Holder: l.holder, Clock: time.Now()})
}

// Release saves the next holder a wait. It tries briefly, even if ctx has ended.
func (l *Lease) Release(ctx context.Context) {
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeatInterval)
	defer cancel()
	_ = l.beat(parting, heartbeat{Released: true, Clock: time.Now()})
}

func (l *Lease) beat(ctx context.Context, b heartbeat) error {
	data, err := codec.Marshal(&record[heartbeat]{Format: Format, Value: b, Tally: l.tally.Load()})
	switch {
	case err != nil:
	case b.Released: // a term that ends with its connection can still save the next one a wait
		err = l.putIfNotDeposed(ctx, heartbeatSubject, data)
	default:
		err = l.put(ctx, heartbeatSubject, data)
	}
	if err != nil {
		return fmt.Errorf("renew the lease: %w", err)
	}
	return nil
}

// put is the fenced write, through which every change of a record goes.
func (l *Lease) put(ctx context.Context, subject string, data []byte) error {
	if l.store.conn.Stats().Reconnects != l.reconnects || l.store.conn.IsClosed() {
		return errReconnected
	}
	return l.putIfNotDeposed(ctx, subject, data)
}

func (l *Lease) putIfNotDeposed(ctx context.Context, subject string, data []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	sent := time.Now()
	_, err := l.store.records.publish(ctx, subject, data, jetstream.WithExpectLastSequenceForSubject(l.fence, termSubject))
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		l.timeout = max(l.timeout/2, l.store.leastWriteTimeout)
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
