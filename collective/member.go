package collective

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/collective/internal/tcp"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

const parallelLookups = 32

var errNodeGone = errors.New("the rank's node has gone, or has ended the job")

// member is a rank's place in its job, which its communicators share.
type member struct {
	session   *rendezvous.Session
	mesh      *tcp.Mesh // nil in a job of one rank
	addresses []string
	crowded   bool
	deaf      chan struct{} // closed when no more endings will come

	opening sync.Mutex
	opened  *cuda.Device
	share   *cuda.Device

	mu       sync.Mutex
	users    int
	endings  []rendezvous.Ending
	watchers map[*func(rendezvous.Ending)]bool
}

func enter(ctx context.Context) (*member, error) {
	session, err := rendezvous.Dial(ctx)
	if err != nil {
		return nil, err
	}
	m := &member{session: session, users: 1, deaf: make(chan struct{}), watchers: map[*func(rendezvous.Ending)]bool{}}
	go m.hearEndings()
	if len(session.Gang.Ranks) == 1 {
		return m, nil
	}
	ctx, stop := m.whileAlive(ctx, m.everyone(), false)
	defer stop()
	if err := m.meet(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("rank %d: find the other ranks: %w", session.Rank, err), m.release())
	}
	return m, nil
}

func (m *member) everyone() []int {
	ranks := make([]int, len(m.session.Gang.Ranks))
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}

// meet learns where every rank listens. Rank 0 collects the addresses, so that they
// cross the cluster once for each rank and once for each node.
func (m *member) meet(ctx context.Context) error {
	s := m.session
	listener, err := s.Gang.Ports.Listen(s.Gang.IP)
	if err != nil {
		return err
	}
	m.mesh = tcp.New(listener, s.Rank, s.Gang.Secret)
	if err := s.Put(ctx, "address", []byte(listener.Addr().String())); err != nil {
		return err
	}
	if s.Rank == 0 {
		err = m.publishAddresses(ctx)
	} else {
		// Rank 0 knows who else is missing, once it is there itself.
		watched, stop := m.watchJoin(ctx, func() []int { return []int{0} })
		_, err = s.Get(watched, 0, "address")
		stop()
	}
	if err != nil {
		return err
	}
	table, err := s.Get(ctx, 0, "addresses")
	if err != nil {
		return err
	}
	m.addresses = strings.Fields(string(table))

	// Several nodes may run on one host, and then they have its address in common.
	hostOf := func(address string) netip.Addr {
		parsed, _ := netip.ParseAddrPort(address)
		return parsed.Addr()
	}
	neighbours := 0
	for _, address := range m.addresses {
		if hostOf(address) == hostOf(m.addresses[s.Rank]) {
			neighbours++
		}
	}
	m.crowded = neighbours > runtime.NumCPU() || s.Gang.InWorker && neighbours > runtime.GOMAXPROCS(0)
	return nil
}

func (m *member) publishAddresses(ctx context.Context) error {
	addresses := make([]string, len(m.session.Gang.Ranks))
	// A rank counts as missing from when it is asked for, until it answers.
	asked := make([]atomic.Bool, len(addresses))
	ctx, stop := m.watchJoin(ctx, func() []int {
		return slices.DeleteFunc(m.everyone(), func(rank int) bool { return !asked[rank].Load() })
	})
	defer stop()
	lookups, lookupCtx := errgroup.WithContext(ctx)
	lookups.SetLimit(parallelLookups)
	for rank := range addresses {
		lookups.Go(func() error {
			asked[rank].Store(true)
			defer asked[rank].Store(false)
			address, err := m.session.Get(lookupCtx, rank, "address")
			addresses[rank] = string(address)
			return err
		})
	}
	if err := lookups.Wait(); err != nil {
		return err
	}
	return m.session.Put(ctx, "addresses", []byte(strings.Join(addresses, " ")))
}

func (m *member) hearEndings() {
	defer close(m.deaf)
	for ending := range m.session.Endings() {
		m.announce(ending)
	}
	m.announce(rendezvous.Ending{Rank: m.session.Rank, Cause: errNodeGone.Error()})
}

func (m *member) announce(ending rendezvous.Ending) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endings = append(m.endings, ending)
	for hear := range m.watchers {
		(*hear)(ending)
	}
}

// watch calls hear for each rank that has ended, and for each that ends before stop.
func (m *member) watch(hear func(rendezvous.Ending)) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ending := range m.endings {
		hear(ending)
	}
	m.watchers[&hear] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, &hear)
	}
}

// A rank that exits with 0 may have been the first to return from Shrink. The others get this long to follow.
const exitGrace = 250 * time.Millisecond

// whileAlive returns a context that ends when any of the given ranks of the job fails, or after a loss, ends at all.
// Those who heard of that end in time are making another try, and a wait for one of them would never notice it.
func (m *member) whileAlive(ctx context.Context, ranks []int, afterLoss bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopWatching := m.watch(func(ending rendezvous.Ending) {
		switch rank := slices.Index(ranks, ending.Rank); {
		case rank >= 0 && ending.Cause != "":
			cancel(&PeerError{Rank: rank, Cause: ending.Cause})
		case rank >= 0 && afterLoss:
			time.AfterFunc(exitGrace, func() { cancel(&PeerError{Rank: rank, Cause: "it has exited"}) })
		}
	})
	return ctx, func() {
		stopWatching()
		cancel(nil)
	}
}

// device opens the rank's device on first use.
func (m *member) device() (*cuda.Device, error) {
	m.opening.Lock()
	defer m.opening.Unlock()
	if m.share != nil {
		return m.share, nil
	}
	gang := &m.session.Gang
	id := gang.Ranks[m.session.Rank].Device
	var whole cuda.Options
	part := cuda.Options{Name: "the job", Memory: gang.Share.Memory, Streams: gang.Share.Streams, SMs: gang.Share.SMs}
	if id == rendezvous.CPU {
		whole.Threads = gang.Share.CPUs
	} else if !gang.InWorker {
		// A process pays for its own context out of its share.
		whole, part.Memory = cuda.Options{Name: part.Name, Memory: part.Memory}, 0
	}
	opened, err := cuda.Open(id, whole)
	if err != nil {
		return nil, err
	}
	if m.share, err = opened.Share(part); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	m.opened = opened
	return m.share, nil
}

// wholeDevice is where collectives get a stream of their own, which the job's share does not count.
func (m *member) wholeDevice() (*cuda.Device, error) {
	if _, err := m.device(); err != nil {
		return nil, err
	}
	return m.opened, nil
}

func (m *member) retain() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.users++
}

// release frees everything when the last user lets go.
func (m *member) release() (err error) {
	m.mu.Lock()
	m.users--
	last := m.users == 0
	m.mu.Unlock()
	if !last {
		return nil
	}
	if m.opened != nil {
		err = m.opened.Close()
	}
	if m.mesh != nil {
		err = errors.Join(err, m.mesh.Close())
	}
	err = errors.Join(err, m.session.Close())
	<-m.deaf
	return err
}
