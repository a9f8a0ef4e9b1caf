// Package health keeps track of which of a node's GPUs are in service. It does no I/O, and is told the time.
//
//	             a fault                          no fault shows, and the backoff is over
//	in service ───────────▶ out of service ◀──────────────────────────────────────────────▶ under test
//	    ▲                                            it fails, or a fault comes meanwhile       │
//	    └─────────────────────────────────────── it passes ─────────────────────────────────────┘
//
// A GPU that passes its test and then breaks again would still take job after job. So after maxStrikes
// it is tested no more, until an administrator has drained and undrained the node.
package health

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/internal/backoff"
)

// A strike is a fault that ends jobs. With fewer, one program that upsets the firmware could soon put a whole cluster out of service.
const (
	maxStrikes     = 3
	strikeLifetime = 24 * time.Hour
)

// testBackoff starts late enough for the Xids that follow the first to have come.
var testBackoff = backoff.Policy{First: 2 * time.Second, Longest: 30 * time.Second}

// Board has the state of each GPU, by its UUID. Its zero value has all in service. It is safe for concurrent use.
type Board struct {
	mu   sync.Mutex
	gpus map[string]*gpu
}

type gpu struct {
	cause    string // why it went out of service, or empty
	fatal    bool
	showing  inventory.Condition // at the last reading
	failure  string              // of its last test
	faults   int
	strikes  []time.Time
	tests    int // that it has failed in a row
	nextTest time.Time
	testing  bool // and no fault has come since the test began

	memoryErrors *uint64 // at the last count, if there has been one
}

// State is what a node reports of a GPU.
type State struct {
	// Unhealthy says why it is out of service, or is empty. Cause is the first part of that, and says what happened.
	Unhealthy, Cause string
	// Fatal adds that the jobs which it had cannot go on.
	Fatal bool
	// Showing is the fault that the last reading found, if any.
	Showing string
	// Faults counts the times that it has gone out of service.
	Faults    int
	Exclusive bool
}

// with calls change while it holds the lock.
func (b *Board) with(uuid string, change func(*gpu)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gpus == nil {
		b.gpus = map[string]*gpu{}
	}
	if b.gpus[uuid] == nil {
		b.gpus[uuid] = &gpu{}
	}
	change(b.gpus[uuid])
}

// State returns that of one GPU.
func (b *Board) State(uuid string) (state State) {
	b.with(uuid, func(g *gpu) {
		state = State{Unhealthy: g.cause, Cause: g.cause, Fatal: g.fatal, Showing: g.showing.Fault, Faults: g.faults, Exclusive: g.showing.Exclusive}
		switch {
		case g.cause == "":
		case g.showing.Fault != "" && g.showing.Fault != g.cause:
			state.Unhealthy += "; " + g.showing.Fault
		case len(g.strikes) >= maxStrikes:
			state.Unhealthy += fmt.Sprintf("; after %d faults in a day it is not tested again until its node is drained and undrained", maxStrikes)
		case !strings.HasSuffix(g.cause, g.failure):
			state.Unhealthy += "; it failed its test: " + g.failure
		}
	})
	return state
}

// Observe takes in a reading of a condition that lasts. It reports whether that is news of a fault.
func (b *Board) Observe(now time.Time, uuid string, condition inventory.Condition) (news bool) {
	b.with(uuid, func(g *gpu) {
		if g.showing = condition; condition.Fault != "" {
			news = g.fail(now, condition)
		}
	})
	return news
}

// Fail takes in a fault that is seen only once, such as an Xid. It reports whether that is news.
func (b *Board) Fail(now time.Time, uuid string, fault inventory.Condition) (news bool) {
	b.with(uuid, func(g *gpu) { news = g.fail(now, fault) })
	return news
}

// fail keeps the first cause, unless a later one is worse.
func (g *gpu) fail(now time.Time, fault inventory.Condition) (news bool) {
	g.testing, g.nextTest = false, now.Add(testBackoff.Pause(g.tests+1))
	if g.cause == "" {
		g.faults++
	} else if g.fatal || !fault.Fatal {
		return false
	}
	g.cause, g.fatal = fault.Fault, fault.Fatal
	if fault.Fatal {
		g.strikes = append(slices.DeleteFunc(g.strikes, func(at time.Time) bool { return now.Sub(at) > strikeLifetime }), now)
	}
	return true
}

// CountMemoryErrors takes in how many the GPU could not correct. It reports whether those are more than at the last count.
func (b *Board) CountMemoryErrors(uuid string, count uint64) (more bool) {
	b.with(uuid, func(g *gpu) { more, g.memoryErrors = g.memoryErrors != nil && count > *g.memoryErrors, &count })
	return more
}

// BeginTest reports whether a GPU is due for a test. If so, the caller makes one and calls EndTest.
func (b *Board) BeginTest(now time.Time, uuid string) (due bool) {
	b.with(uuid, func(g *gpu) {
		due = g.cause != "" && g.showing.Fault == "" && len(g.strikes) < maxStrikes && !now.Before(g.nextTest)
		g.testing = due
	})
	return due
}

// EndTest takes the test's failure, which is empty if it passed. It reports whether the GPU is back in service.
func (b *Board) EndTest(now time.Time, uuid, failure string) (back bool) {
	b.with(uuid, func(g *gpu) {
		if back = failure == "" && g.testing; back {
			*g = gpu{showing: g.showing, faults: g.faults, strikes: g.strikes, memoryErrors: g.memoryErrors}
			return
		}
		g.tests++
		g.failure, g.testing, g.nextTest = failure, false, now.Add(testBackoff.Pause(g.tests+1))
	})
	return back
}

// Forgive has a GPU that is out of service tested at once, since someone may have mended it.
func (b *Board) Forgive(uuid string) {
	b.with(uuid, func(g *gpu) { g.strikes, g.tests, g.nextTest = nil, 0, time.Time{} })
}

// Saved is what one daemon hands on to the next, by UUID. It is stored, so its keys cannot change.
type Saved struct {
	Causes  map[string]string      `json:"causes"` // of the GPUs that are out of service
	Fatal   map[string]bool        `json:"fatal"`  // those whose present fault is among their strikes
	Strikes map[string][]time.Time `json:"strikes"`

	MemoryErrors map[string]uint64 `json:"memory_errors"`
}

// Save covers every GPU that the board has heard of, also from Restore.
func (b *Board) Save() Saved {
	b.mu.Lock()
	defer b.mu.Unlock()
	saved := Saved{map[string]string{}, map[string]bool{}, map[string][]time.Time{}, map[string]uint64{}}
	for uuid, g := range b.gpus {
		if g.cause != "" {
			saved.Causes[uuid], saved.Fatal[uuid] = g.cause, g.fatal
		}
		if len(g.strikes) > 0 {
			saved.Strikes[uuid] = slices.Clone(g.strikes)
		}
		if g.memoryErrors != nil {
			saved.MemoryErrors[uuid] = *g.memoryErrors
		}
	}
	return saved
}

// Restore puts what was saved on a new board.
func (b *Board) Restore(now time.Time, saved Saved) {
	for uuid, cause := range saved.Causes {
		b.with(uuid, func(g *gpu) {
			g.fail(now, inventory.Condition{Fault: cause})
			g.fatal = saved.Fatal[uuid]
		})
	}
	for uuid, strikes := range saved.Strikes {
		b.with(uuid, func(g *gpu) { g.strikes = strikes })
	}
	for uuid, count := range saved.MemoryErrors {
		b.CountMemoryErrors(uuid, count)
	}
}
