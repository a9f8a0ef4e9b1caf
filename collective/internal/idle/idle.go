// Package idle decides how a rank waits for another: it spins while the answer is
// likely to be near, and then tells its caller to sleep.
package idle

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/collective/internal/cache"
)

const (
	// MaxSleep is the longest that a rank sleeps before it looks at its context and its peers again.
	MaxSleep = 10 * time.Millisecond

	// Waking from sleep takes tens of microseconds. If they spin for less than a few of
	// those, two ranks that have once slept keep putting each other back to sleep.
	spinTime = 500 * time.Microsecond
	// A GPU's collective takes longer, and only past this is the time to wake a small part of it.
	gpuSpinTime = 3 * time.Millisecond
	// When spins keep failing, the peer is likely waiting for this very core. The rank
	// then spins only briefly, but for an occasional try at full length.
	briefSpinTime = 5 * time.Microsecond
	maxFailures   = 2
	tryAgainEvery = 64
	// A rank that has a Home goes there once it has waited this long.
	goHomeAfter = 50 * time.Microsecond

	pausesPerClock = 16 // reading the clock at each pause would delay seeing the answer
)

var epoch = time.Now()

// Policy is how one rank of one communicator waits.
type Policy struct {
	Audit *audit.Auditor // knows whether waiting still makes sense
	// Crowded says that ranks outnumber cores, so that spinning only keeps a peer from running.
	Crowded bool
	// OnGPU says that waits are for a GPU, which takes longer than a peer.
	OnGPU bool
	Home  Home

	failures int  // spins in a row that ended in sleep
	slept    bool // whether the last one did
	nextMove time.Duration
}

// Err returns why no wait should go on, or nil.
func (p *Policy) Err(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.Audit.Err()
}

func (p *Policy) nextSpinTime() time.Duration {
	if !p.slept {
		p.failures = 0
	}
	p.slept = false
	if !p.Crowded && p.failures >= maxFailures && p.failures%tryAgainEvery != 0 {
		return briefSpinTime
	}
	if p.OnGPU && !p.Crowded {
		return gpuSpinTime
	}
	return spinTime
}

// Spinner is the state of one wait. Its zero value starts a wait.
type Spinner struct {
	pauses       int
	start, limit time.Duration
	expired      bool
	wentHome     bool
}

// Spin pauses for a moment. Once it returns false, the caller should sleep.
func (s *Spinner) Spin(p *Policy) bool {
	if s.expired {
		return false
	}
	s.pauses++
	if s.pauses == 1 {
		s.limit = p.nextSpinTime()
	}
	if p.Crowded {
		// With cores to spare this would do harm: two ranks that land on one core would take
		// turns there for a long time, whereas one that sleeps is woken on an idle core.
		runtime.Gosched()
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	} else {
		cache.Pause()
		if s.pauses%pausesPerClock != 0 {
			return true
		}
	}
	now := time.Since(epoch)
	if s.start == 0 {
		s.start = now
	}
	if p.Home != NoHome && !s.wentHome && now-s.start > goHomeAfter {
		s.wentHome = true
		p.goHome()
	}
	if now-s.start > s.limit {
		s.expired, p.slept = true, true
		p.failures++
	}
	return true
}

// Waited returns the time since the wait began, once Spin has returned false.
func (s *Spinner) Waited() time.Duration { return time.Since(epoch) - s.start }
