// Package audit keeps the ranks of a communicator from waiting in vain.
//
// Off the path of the data, rank 0 streams the calls that it makes to the other ranks,
// and each compares them with its own. That works whatever carries the data, NCCL
// included, and costs a call one counter. Over the same connections ranks tell each other
// that they have failed or left, and send rank 0 heartbeats (heartbeat.go), from which it finds
// who stalls a call (stall.go) and which ranks wait for each other (deadlock.go).
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-gpu/muster/collective/internal/cache"
	"github.com/muster-gpu/muster/collective/internal/call"
)

const (
	period    = 200 * time.Millisecond // between comparisons; a shorter one finds a mismatch sooner, and sends more messages
	flushRuns = 4096                   // a log of this length is compared early, to bound its memory
	// A rank that leaves waits this long for the others to reach its last call. If they
	// are slower, the node's balance still fails a job whose calls do not match.
	leaveTimeout = 3 * time.Second
)

// Config places one rank among those of its communicator.
type Config struct {
	Rank, Size int
	// Peers holds, by rank, rank 0's connection to every other, or another's to rank 0.
	Peers map[int]net.Conn
	// Fault fails the job.
	Fault func(message string)
	// JobRanks holds the number of each rank in the job, by which a stall names it.
	JobRanks []int
	// Busy returns 0 between calls, and during one a number that no other has.
	Busy func() uint64
	// Report is told once a period who stalls a call, if anyone does. Its error breaks the communicator.
	Report func(Stall) error
}

// Auditor watches over one rank of one communicator.
type Auditor struct {
	Config
	failure  atomic.Pointer[error]
	broken   chan struct{}
	failOnce sync.Once
	gone     []atomic.Pointer[call.PeerError]

	wake     chan struct{}
	mayLeave chan struct{}
	stop     chan struct{}
	tasks    sync.WaitGroup

	counted atomic.Uint64 // calls made, some of which may not be logged yet
	// What monitor last saw of Busy and begun.
	seen      [2]uint64
	seenSince time.Time

	mu          sync.Mutex
	made        uint64 // calls logged
	last        call.Call
	mine        log    // calls not yet sent by rank 0, or not yet compared by another
	theirs      log    // rank 0's calls not yet compared
	matched     uint64 // calls compared
	traffic     traffic
	transfers   []transfer
	begun       uint64         // how many transfers there have been
	unreceived  error          // a rank has left without receiving a message
	heartbeats  []heartbeat    // by rank
	departures  []departure    // in order of arrival
	relayed     int            // how many of those this rank has passed on
	departed    map[int]uint64 // how many calls each of those made
	exited      map[int]time.Time
	unconfirmed map[int]bool // the peers from which a leaving rank has yet to hear
	confirmed   bool         // whether this rank has told rank 0 that all its calls match
}

// Start begins to watch. The Auditor owns the connections.
func Start(config Config) *Auditor {
	a := &Auditor{
		Config:      config,
		seenSince:   time.Now(),
		broken:      make(chan struct{}),
		gone:        make([]atomic.Pointer[call.PeerError], config.Size),
		wake:        make(chan struct{}, 1),
		mayLeave:    make(chan struct{}, 1),
		stop:        make(chan struct{}),
		traffic:     traffic{map[int]uint64{}, map[int]uint64{}},
		heartbeats:  make([]heartbeat, config.Size),
		departed:    map[int]uint64{},
		exited:      map[int]time.Time{},
		unconfirmed: map[int]bool{},
	}
	for peer := range a.Peers {
		a.unconfirmed[peer] = true
	}
	for peer, conn := range a.Peers {
		a.tasks.Go(func() { a.listen(peer, conn) })
	}
	if len(a.Peers) > 0 {
		a.tasks.Go(a.monitor)
	}
	return a
}

// Record notes a collective call that the rank is about to make, and returns its number.
func (a *Auditor) Record(c *call.Call) uint64 {
	if *c != a.last {
		a.mu.Lock()
		a.catchUp()
		a.last = *c
		if len(a.mine) == flushRuns {
			nudge(a.wake)
		}
		a.mu.Unlock()
	}
	number := a.counted.Load() + 1
	cache.Publish(&a.counted, number)
	return number
}

// catchUp logs the calls that Record only counted, all of which repeat the last one.
func (a *Auditor) catchUp() {
	counted := a.counted.Load()
	if counted > a.made && a.Size > 1 {
		a.mine.add(&a.last, counted-a.made)
	}
	a.made = counted
}

func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Err returns why the communicator is broken, or nil.
func (a *Auditor) Err() error {
	if err := a.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Broken is closed once Err is not nil.
func (a *Auditor) Broken() <-chan struct{} { return a.broken }

// Bind returns a context that also ends when the communicator breaks.
func (a *Auditor) Bind(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-a.broken:
			cancel(a.Err())
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Gone returns why a rank will send and receive nothing more, or nil.
func (a *Auditor) Gone(rank int) error {
	if err := a.gone[rank].Load(); err != nil {
		return err
	}
	return nil
}

// Exited notes that a rank's process has ended without fault.
func (a *Auditor) Exited(rank int) {
	a.gone[rank].CompareAndSwap(nil, &call.PeerError{Rank: rank, Cause: "it has exited"})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exited[rank] = time.Now()
}

// ExitedWithoutClose returns an error if a rank exited some time ago without saying how many calls
// it made. That is for a wait that cannot tell which rank it is waiting for.
func (a *Auditor) ExitedWithoutClose() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.departed[0]; known {
		return nil
	}
	for rank, when := range a.exited {
		if _, said := a.departed[rank]; !said && time.Since(when) > leaveTimeout {
			return &call.PeerError{Rank: rank, Cause: "it exited without closing its communicator"}
		}
	}
	return nil
}

// Fail breaks the communicator, unless it is broken already, and returns the first cause.
// By then the other ranks have been told, so this one may exit.
func (a *Auditor) Fail(err error) error {
	a.failOnce.Do(func() {
		a.failure.Store(&err)
		close(a.broken)
		if errors.Is(err, call.ErrMismatch) {
			a.Fault(err.Error())
		}
		a.tell(&message{Failure: describe(err, a.Rank)})
	})
	return a.Err()
}

// AwaitReason is for a rank whose transport has failed. That is often the effect of a
// mismatch or of a peer's failure, word of which is still on its way through rank 0.
func (a *Auditor) AwaitReason() {
	for range 3 { // If this process is kept from running, that uses up only one of the waits.
		select {
		case <-a.broken:
			return
		case <-time.After(period):
		}
	}
}

func (a *Auditor) monitor() {
	ticks := time.Tick(period)
	for {
		select {
		case <-ticks:
			if a.Err() == nil {
				a.tick(time.Now())
			}
		case <-a.wake:
		case <-a.stop:
			return
		}
		news, err := a.review()
		if err != nil {
			_ = a.Fail(err)
		} else if news != nil {
			a.tell(news)
		}
		a.releaseIfDone()
	}
}

// review returns what is wrong, or else what the peers should hear.
func (a *Auditor) review() (*message, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	a.matched += cancelOut(&a.mine, &a.theirs)
	if len(a.mine) > 0 && len(a.theirs) > 0 {
		return nil, fmt.Errorf("%w (call %d)", call.Mismatch(0, a.theirs[0].call, a.Rank, a.mine[0].call), a.matched+1)
	}
	for _, d := range a.departures {
		if d.Calls < a.made {
			return nil, &call.PeerError{Rank: d.Rank, Cause: fmt.Sprintf(
				"it closed its communicator after %d calls, but rank %d made %d, the last being %v", d.Calls, a.Rank, a.made, a.last)}
		}
	}
	if a.unreceived != nil {
		return nil, a.unreceived
	}

	var news message
	for _, d := range a.departures[a.relayed:] {
		if a.Rank == 0 || d.Rank == a.Rank {
			news.Departures = append(news.Departures, d)
		}
	}
	a.relayed = len(a.departures)
	if a.Rank == 0 {
		news.Calls, a.mine = a.mine.encode(), a.mine[:0]
	} else if final, known := a.departed[0]; known && a.matched == final && !a.confirmed {
		news.Matched, a.confirmed = true, true
	}
	if len(news.Calls) == 0 && len(news.Departures) == 0 && !news.Matched {
		return nil, nil
	}
	return &news, nil
}

// releaseIfDone lets a rank that is leaving go, once it has said so and nothing is left to compare.
func (a *Auditor) releaseIfDone() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, leaving := a.departed[a.Rank]; !leaving || a.relayed < len(a.departures) {
		return
	}
	compared := a.Rank != 0 && len(a.mine) == 0
	if compared || len(a.unconfirmed) == 0 && (a.Rank == 0 || len(a.theirs) == 0) {
		nudge(a.mayLeave)
	}
}

func (a *Auditor) depart(d departure) {
	if _, known := a.departed[d.Rank]; known || d.Rank < 0 || d.Rank >= a.Size {
		return
	}
	a.departed[d.Rank] = d.Calls
	a.departures = append(a.departures, d)
	for i := range a.departures {
		a.unreceived = cmp.Or(a.unreceived, findUnreceived(&d, &a.departures[i]), findUnreceived(&a.departures[i], &d))
	}
	a.gone[d.Rank].CompareAndSwap(nil, &call.PeerError{Rank: d.Rank, Cause: "it has closed its communicator"})
}

// Leave waits until the rank's calls are known to match the others', and stops watching.
// It returns Err.
func (a *Auditor) Leave() error {
	if len(a.Peers) > 0 {
		a.mu.Lock()
		a.catchUp()
		a.depart(departure{a.Rank, a.made, a.traffic})
		a.mu.Unlock()
		nudge(a.wake)
		select {
		case <-a.mayLeave:
		case <-a.broken:
			_ = a.Fail(nil) // Returns once the peers have been told.
		case <-time.After(leaveTimeout):
		}
	}
	close(a.stop)
	for _, conn := range a.Peers {
		conn.Close()
	}
	a.tasks.Wait()
	_ = a.Report(Stall{}) // With nothing to report it cannot fail.
	return a.Err()
}
