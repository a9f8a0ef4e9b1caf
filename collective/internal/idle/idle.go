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
	// Only past this is the time to wake a small part of a GPU's collective.
	gpuPatience = 3 * time.Millisecond
	// When spins keep failing, the peer is likely waiting for this very core. The rank
	// then spins only briefly, but for an occasional try at full patience.
	briefPatience  = 5 * time.Microsecond
	failuresAtMost = 2
	tryAgainEvery  = 64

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

// Policy is how one rank of one communicator waits.
type Policy struct {
	Health Health
	// Crowded says that ranks outnumber cores, so that spinning only keeps a peer from running.
	Crowded bool
	// OnGPU says that waits are for a GPU, which takes longer than a peer.
	OnGPU bool

	failures int  // spins in a row that ended in sleep
	slept    bool // whether the last one did
	nextMove time.Duration
}

// Err returns why no wait should go on, or nil.
func (p *Policy) Err(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.Health.Err()
}

func (p *Policy) nextPatience() time.Duration {
	if !p.slept {
		p.failures = 0
	}
	p.slept = false
	if !p.Crowded && p.failures >= failuresAtMost && p.failures%tryAgainEvery != 0 {
		return briefPatience
	}
	if p.OnGPU && !p.Crowded {
		return gpuPatience
	}
	return patience
}

// Spinner is the state of one wait. Its zero value starts a wait.
type Spinner struct {
	pauses          int
	start, patience time.Duration
	tired           bool
}

// Spin pauses for a moment. Once it returns false, the caller should sleep.
func (s *Spinner) Spin(p *Policy) bool {
	if s.tired {
		return false
	}
	if s.pauses++; s.pauses == 1 {
		s.patience = p.nextPatience()
	}
	if p.Crowded {
		// With cores to spare this would do harm: two ranks that land on one core would take
		// turns there for a long time, whereas one that sleeps is woken on an idle core.
		runtime.Gosched()
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	} else if pause(); s.pauses%pausesPerClock != 0 {
		return true
	}
	now := time.Since(epoch)
	if s.start == 0 {
		s.start = now
	}
	if now-s.start > s.patience {
		s.tired, p.slept = true, true
		p.failures++
	}
	return true
}

// Waited returns the time since the wait began, once Spin has returned false.
func (s *Spinner) Waited() time.Duration { return time.Since(epoch) - s.start }
