package gpu

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/fused"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/nccl"
)

// seat is where one rank of a team leaves its side of a call.
type seat struct {
	Request
	waits     bool
	transfers []Transfer

	index, rank int
	config      *Config
	met         uint64 // how many meetings the rank has come to
	asleep      atomic.Bool
	wake        chan struct{}
	inbox       []chan *parcel // from each seat
}

type team struct {
	key     teamKey
	seats   []seat
	leaders []int // the first rank of each team; a team's index is its rank in NCCL
	teamOf  []int // by rank
	present int   // guarded by teams

	arrivals atomic.Uint64
	meetings atomic.Uint64

	link     atomic.Pointer[link]
	reason   atomic.Pointer[error] // why NCCL was aborted
	aborting sync.Mutex

	// Only the leader touches these.
	unavailable      error // why the communicator will never have NCCL
	stream           *cuda.Stream
	calls            []nccl.Call // not yet on stream
	kernels          fused.Kernels
	scratch          cuda.Array
	outputs, sources []cuda.Array
	routes           []route
}

type teamKey struct {
	name   string
	leader int
}

var teams = struct {
	sync.Mutex
	byKey map[teamKey]*team
}{byKey: map[teamKey]*team{}}

func joinTeam(config *Config) (*team, *seat) {
	t := &team{teamOf: make([]int, len(config.Places))}
	indexOf := map[rendezvous.Place]int{}
	for rank, place := range config.Places {
		if _, known := indexOf[place]; !known || !config.InWorker {
			indexOf[place] = len(t.leaders)
			t.leaders = append(t.leaders, rank)
		}
		t.teamOf[rank] = indexOf[place]
	}
	t.key = teamKey{config.Name, t.leaders[t.teamOf[config.Rank]]}

	teams.Lock()
	defer teams.Unlock()
	if earlier := teams.byKey[t.key]; earlier != nil {
		t = earlier
	} else {
		t.arrangeSeats()
		teams.byKey[t.key] = t
	}
	t.present++
	s := t.seatOf(config.Rank)
	s.config = config
	return t, s
}

func (t *team) arrangeSeats() {
	for rank, index := range t.teamOf {
		if index == t.teamOf[t.key.leader] {
			t.seats = append(t.seats, seat{index: len(t.seats), rank: rank, wake: make(chan struct{}, 1)})
		}
	}
	for i := range t.seats {
		for range t.seats {
			t.seats[i].inbox = append(t.seats[i].inbox, make(chan *parcel, maxParcels))
		}
	}
}

// seatOf returns nil for a rank of another team.
func (t *team) seatOf(rank int) *seat {
	for i := range t.seats {
		if t.seats[i].rank == rank {
			return &t.seats[i]
		}
	}
	return nil
}

// anyShared reports whether any team of the communicator has several ranks.
func (t *team) anyShared() bool { return len(t.leaders) < len(t.teamOf) }

// meet returns once the call is on the leader's stream, and done if any rank waits for it.
// The leader always does the work: the driver is much faster on a core that has its data cached.
func (t *team) meet(ctx context.Context, s *seat) error {
	s.met++
	others := uint64(len(t.seats) - 1)
	if s.index > 0 {
		if t.arrivals.Add(1) == s.met*others {
			t.seats[0].nudge()
		}
		return s.await(ctx, &t.meetings, s.met)
	}
	if err := s.await(ctx, &t.arrivals, s.met*others); err != nil {
		return err
	}
	if err := t.hold(ctx, s.config.Audit); err != nil {
		return err
	}
	t.meetings.Store(s.met)
	for i := range t.seats[1:] {
		t.seats[1+i].nudge()
	}
	return nil
}

func (s *seat) nudge() {
	if s.asleep.Load() {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

func (s *seat) await(ctx context.Context, counter *atomic.Uint64, count uint64) error {
	for spinner := (idle.Spinner{}); ; {
		if counter.Load() >= count {
			return nil
		}
		if !spinner.Spin(s.config.Policy) {
			break
		}
	}
	s.asleep.Store(true)
	defer s.asleep.Store(false)
	for counter.Load() < count {
		if err := s.config.Policy.Err(ctx); err != nil {
			return err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		case <-s.config.Audit.Broken():
		}
	}
	return nil
}

func (t *team) hold(ctx context.Context, auditor *audit.Auditor) error {
	leader, waits := &t.seats[0], false
	for i := range t.seats {
		s := &t.seats[i]
		if s.Call != leader.Call {
			return call.Mismatch(leader.rank, leader.Call, s.rank, s.Call)
		}
		waits = waits || s.waits
	}
	if err := t.connect(ctx); err != nil {
		return err
	}
	if err := t.use(leader.Stream); err != nil {
		return err
	}
	if err := t.perform(&leader.Call); err != nil || leader.Hold {
		return err
	}
	if err := t.flush(); err != nil {
		return err
	}
	if !waits {
		for i := range t.seats[1:] {
			if err := t.seats[1+i].Stream.Follow(t.stream); err != nil {
				return err
			}
		}
		return nil
	}
	if err := t.stream.Sync(ctx); err != nil {
		return err
	}
	return t.check(auditor)
}

// check tells whether work that has left a stream was done, or was given up.
func (t *team) check(auditor *audit.Auditor) error {
	if err := auditor.Err(); err != nil {
		return err
	}
	if link := t.link.Load(); link != nil {
		return t.explain(link.Err())
	}
	return nil
}

// explain prefers the reason for an abort to its effect.
func (t *team) explain(err error) error {
	if err == nil {
		return nil
	}
	if reason := t.reason.Load(); reason != nil {
		return *reason
	}
	return fmt.Errorf("%w: %w", ErrNetwork, err)
}

// use makes later work go onto stream.
func (t *team) use(stream *cuda.Stream) error {
	if stream == t.stream {
		return nil
	}
	err := t.flush()
	t.stream = stream
	return err
}

// flush puts the NCCL calls so far on the stream, as one group.
func (t *team) flush() error {
	if len(t.calls) == 0 {
		return nil
	}
	err := t.link.Load().Enqueue(t.stream, t.calls...)
	t.calls = t.calls[:0]
	return t.explain(err)
}

func (t *team) leave() error {
	teams.Lock()
	t.present--
	last := t.present == 0
	if last {
		delete(teams.byKey, t.key)
	}
	teams.Unlock()
	if !last {
		return nil
	}
	t.freeScratch()
	return t.disconnect()
}
