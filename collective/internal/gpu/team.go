package gpu

import (
	"context"
	"fmt"
	"slices"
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
	wake        chan struct{}
	inbox       []chan *parcel // from each seat
}

type team struct {
	key     teamKey
	seats   []seat
	leaders []int // the first rank of each team; a team's index is its rank in NCCL
	teamOf  []int // by rank
	present int   // guarded by teams

	arrived  atomic.Int32
	meetings atomic.Uint64

	link     atomic.Pointer[link]
	broken   atomic.Bool
	aborting sync.Mutex

	// Only the rank that runs a meeting touches these.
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
// The last rank to arrive does the work, since it is the one that is surely awake.
func (t *team) meet(ctx context.Context, s *seat) error {
	before := t.meetings.Load()
	if int(t.arrived.Add(1)) == len(t.seats) {
		t.arrived.Store(0)
		err := t.hold(ctx, s.config.Audit)
		if err != nil {
			// The others would report this rank's error, such as its context's, as their own.
			err = s.config.Audit.Fail(err)
			t.abort()
			return err
		}
		t.meetings.Add(1)
		for i := range t.seats {
			select {
			case t.seats[i].wake <- struct{}{}:
			default:
			}
		}
		return nil
	}
	for spinner := (idle.Spinner{}); t.meetings.Load() == before; {
		if spinner.Spin(s.config.Policy) {
			continue
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.config.Audit.Broken():
			if t.meetings.Load() == before {
				return s.config.Audit.Err()
			}
		}
	}
	return nil
}

func (t *team) hold(ctx context.Context, auditor *audit.Auditor) error {
	leader := &t.seats[0]
	for i := range t.seats {
		if s := &t.seats[i]; s.Call != leader.Call {
			return call.Mismatch(leader.rank, leader.Call, s.rank, s.Call)
		}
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
	if !slices.ContainsFunc(t.seats, func(s seat) bool { return s.waits }) {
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

// explain prefers the reason for an abort, which every rank hears of, to its effect.
func (t *team) explain(err error) error {
	if err == nil {
		return nil
	}
	if t.broken.Load() {
		for i := range t.seats {
			if config := t.seats[i].config; config != nil && config.Audit.Err() != nil {
				return config.Audit.Err()
			}
		}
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

// follow makes a rank's own stream wait for what the leader's does with its buffers.
func (s *seat) follow() error {
	var room [2]cuda.Use
	uses := room[:0]
	if s.Call.Count != call.Uneven {
		uses = append(uses, cuda.Use{Array: s.Dst, Write: true}, cuda.Use{Array: s.Src, Write: true})
	}
	for _, transfer := range s.transfers {
		uses = append(uses, cuda.Use{Array: transfer.Data, Write: true})
	}
	return s.Stream.Do("collective", uses, func(cuda.Handles) error { return nil })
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
