package collective

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/collective/internal/gpu"
	"github.com/muster-gpu/muster/collective/internal/idle"
	"github.com/muster-gpu/muster/collective/internal/shm"
	"github.com/muster-gpu/muster/collective/internal/tcp"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// parallelLookups bounds how many ranks are asked or dialed at once, so that a large job does not flood its nodes.
const parallelLookups = 32

var errNodeGone = errors.New("the rank's node has gone, or has ended the job")

// member is a rank's membership of its job, which its communicators share: its node, its peers' addresses and its device.
type member struct {
	session   *rendezvous.Session
	process   *Process   // nil if the rank has its process to itself
	mesh      *tcp.Mesh  // nil in a job of one rank
	lifelines *lifelines // nil if a node says which ranks end
	pairStore *pairStore // nil unless the rank came by Pair
	addresses []string   // by rank in the job
	crowded   bool       // the host has more ranks than cores
	home      idle.Home
	users     atomic.Int32 // its communicators, and a Join or Shrink that is under way
	listening sync.WaitGroup
	heap      shm.Heap
	gpu       gpu.Member

	opening      sync.Mutex
	whole, share *cuda.Device // the device, and the job's share of it

	mu       sync.Mutex
	endings  []rendezvous.Ending
	watchers map[*func(rendezvous.Ending)]bool
}

// newMember counts its caller as the first user.
func newMember(session *rendezvous.Session, process *Process) *member {
	m := &member{session: session, process: process, watchers: map[*func(rendezvous.Ending)]bool{}}
	m.users.Store(1)
	m.listening.Go(func() {
		for ending := range session.Endings() {
			m.announce(ending)
		}
		m.announce(rendezvous.Ending{Rank: session.Rank, Cause: errNodeGone.Error()})
	})
	return m
}

// upTo returns the ranks from 0 to size-1.
func upTo(size int) []int {
	ranks := make([]int, size)
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}

// meet learns where the given ranks of the job listen. The first collects the addresses, so that they
// cross the cluster once for each rank and once for each node.
func (m *member) meet(ctx context.Context, ranks []int) error {
	s, first := m.session, ranks[0]
	if len(ranks) == 1 {
		return nil
	}
	ctx, stop := m.whileAlive(ctx, ranks, false)
	defer stop()
	listener, err := s.Gang.Ports.Listen(s.Gang.IP)
	if err != nil {
		return err
	}
	m.mesh = tcp.New(listener, s.Rank, s.Gang.Secret)
	if err := s.Put(ctx, "address", []byte(listener.Addr().String())); err != nil {
		return err
	}
	if s.Rank == first {
		err = m.publishAddresses(ctx, ranks)
	} else {
		// Other ranks report only that the first is missing. Once it has joined, it reports who else is.
		watched, stop := m.watchJoin(ctx, func() []int { return []int{first} })
		_, err = s.Get(watched, first, "address")
		stop()
	}
	if err != nil {
		return err
	}
	table, err := s.Get(ctx, first, "addresses")
	if err != nil {
		return err
	}
	m.addresses = strings.Split(string(table), " ")

	neighbours, index := 0, 0
	for rank := range m.addresses {
		if rank == s.Rank {
			index = neighbours
		}
		if m.onHost(rank) {
			neighbours++
		}
	}
	m.crowded = neighbours > runtime.NumCPU() || s.Gang.ProcessPerDevice && neighbours > runtime.GOMAXPROCS(0)
	if !m.crowded {
		m.home = idle.HomeOf(index, neighbours)
	}
	return nil
}

// onHost reports whether a rank of the job is on this one's host. Several nodes may be, and then they have its address in common.
func (m *member) onHost(rank int) bool {
	ownIP, _, _ := net.SplitHostPort(m.addresses[m.session.Rank])
	ip, _, _ := net.SplitHostPort(m.addresses[rank])
	return ip == ownIP || m.session.Gang.Ranks[rank].Node == m.session.Gang.Node // A meeting may know only some ranks' addresses.
}

// publishAddresses leaves the address of a rank empty if that is not among the given ones.
func (m *member) publishAddresses(ctx context.Context, ranks []int) error {
	addresses := make([]string, len(m.session.Gang.Ranks))
	// A rank counts as missing from when it is asked for, until it answers.
	asked := make([]atomic.Bool, len(addresses))
	ctx, stop := m.watchJoin(ctx, func() []int {
		return slices.DeleteFunc(upTo(len(addresses)), func(rank int) bool { return !asked[rank].Load() })
	})
	defer stop()
	lookups, lookupCtx := errgroup.WithContext(ctx)
	lookups.SetLimit(parallelLookups)
	for _, rank := range ranks {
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

// exitGrace is how long a Shrink goes on after a survivor has exited with 0: it may only have been the first to finish.
const exitGrace = 250 * time.Millisecond

// whileAlive returns a context that ends when any of the given ranks of the job fails. In a Shrink (afterLoss) a clean
// exit ends it too: survivors that heard of the exit sooner have moved on to a smaller communicator, and will never come.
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

// open opens the rank's device on first use. Collectives take their own stream from the whole, so that the job's share does not count it.
func (m *member) open() (whole, share *cuda.Device, err error) {
	m.opening.Lock()
	defer m.opening.Unlock()
	if m.share != nil {
		return m.whole, m.share, nil
	}
	gang := &m.session.Gang
	id := gang.Ranks[m.session.Rank].Device
	var ofWhole cuda.Options
	ofShare := cuda.Options{Name: "the job", Memory: gang.Share.Memory, Streams: gang.Share.Streams, SMs: gang.Share.SMs}
	if id == rendezvous.CPU {
		ofWhole.Threads = gang.Share.CPUs
	} else if m.process == nil {
		// A rank that is a process pays for its own context out of its share.
		ofWhole, ofShare.Memory = cuda.Options{Name: ofShare.Name, Memory: ofShare.Memory}, 0
	}
	if whole, err = cuda.Open(id, ofWhole); err != nil {
		return nil, nil, err
	}
	if share, err = whole.Share(ofShare); err != nil {
		return nil, nil, errors.Join(err, whole.Close())
	}
	m.whole, m.share = whole, share
	return whole, share, nil
}

// release frees everything when the last user lets go.
func (m *member) release() (err error) {
	if m.users.Add(-1) > 0 {
		return nil
	}
	err = m.gpu.Wait()
	if m.whole != nil {
		err = errors.Join(err, m.whole.Close())
	}
	if m.lifelines != nil {
		m.lifelines.close()
	}
	if m.pairStore != nil {
		m.pairStore.close()
	}
	if m.mesh != nil {
		err = errors.Join(err, m.mesh.Close())
	}
	err = errors.Join(err, m.heap.Close(), m.session.Close())
	m.listening.Wait()
	return err
}
