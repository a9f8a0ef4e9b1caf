// Package idle decides how a rank waits for another: it spins while the answer is
// likely to be near, and then tells its caller to sleep.
package idle

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Nap is the longest that a rank sleeps before it looks at its context and its peers again.
	Nap = 10 * time.Millisecond

	// Waking from sleep takes tens of microseconds. With less patience than a few of
	// those, two ranks that have once slept keep putting each other back to sleep.
	patience = 500 * time.Microsecond
	// Past this the peer is more likely waiting for this core than running on another.
	yieldAfter = 30 * time.Microsecond

	pausesPerClock = 16
)

var epoch = time.Now()

// Health knows whether waiting still makes sense.
type Health interface {
	// Err returns why the communicator is broken, or nil.
	Err() error
	// Gone returns why a rank will send and receive nothing more, or nil.
	Gone(rank int) error
}

// Policy is how the ranks of one communicator wait.
type Policy struct {
	Health Health
	// Crowded says that ranks outnumber cores, so that spinning only keeps a peer from running.
	Crowded bool
}

// Err returns why no wait should go on, or nil.
func (p Policy) Err(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.Health.Err()
}

// Spinner is the state of one wait. Its zero value starts a wait.
type Spinner struct {
	pauses int
	start  time.Duration
	tired  bool
}

// Spin pauses for a moment. Once it returns false, the caller should sleep.
func (s *Spinner) Spin(p Policy) bool {
	if s.tired {
		return false
	}
	if s.pauses++; !p.Crowded && s.pauses%pausesPerClock != 0 {
		pause()
		return true
	}
	now := time.Since(epoch)
	if s.start == 0 {
		s.start = now
	}
	if p.Crowded {
		runtime.Gosched() // Otherwise this would only move the rank to a core with a cold cache.
	}
	if p.Crowded || now-s.start > yieldAfter {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	s.tired = now-s.start > patience
	return true
}

// Waited returns the time since the wait began, once Spin has returned false.
func (s *Spinner) Waited() time.Duration { return time.Since(epoch) - s.start }
