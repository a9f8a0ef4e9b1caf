package shm

import (
	"context"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/collective/internal/idle"
)

type bell struct {
	awaited atomic.Uint32 // zero while its rank is awake; asleep, 1 + the rank it waits for, or anyRank
	rungOn  atomic.Int32  // the core of the rank that last rang it
}

// The sleeper sets its bell and then looks again; the writer writes and then looks at the
// bells. What it has published may still be on its way then, so the sleeper lingers for
// longer than that takes. Should both miss even so, the sleeper is one nap late.
const (
	lingerLoads = 4000

	anyRank = ^uint32(0)

	futexWait = 0
	futexWake = 1
)

// ring wakes the ranks that wait for this one.
func (g *Group) ring() {
	for rank := range g.bells {
		g.ringFor(rank)
	}
}

func (g *Group) ringFor(rank int) {
	bell := &g.bells[rank]
	if awaited := bell.awaited.Load(); awaited == uint32(g.me)+1 || awaited == anyRank {
		bell.rungOn.Store(idle.Core())
		if bell.awaited.CompareAndSwap(awaited, 0) {
			_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&bell.awaited)), futexWake, 1)
		}
	}
}

// Arm makes the next Sleep return at once if any pipe of this rank moves in between.
func (g *Group) Arm() { g.bells[g.me].awaited.Store(anyRank) }

// Disarm undoes Arm.
func (g *Group) Disarm() { g.bells[g.me].awaited.Store(0) }

// Sleep waits for the armed bell, or for idle.Nap.
func (g *Group) Sleep() {
	bell, timeout := &g.bells[g.me], unix.NsecToTimespec(int64(idle.Nap))
	if awaited := bell.awaited.Load(); awaited != 0 {
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&bell.awaited)), futexWait, uintptr(awaited),
			uintptr(unsafe.Pointer(&timeout)), 0, 0)
	}
	if bell.awaited.Load() == 0 {
		g.policy.Avoid(bell.rungOn.Load())
	}
}

// await waits until a word that peer writes has reached step.
func (g *Group) await(ctx context.Context, peer int, word *atomic.Uint64, step uint64) error {
	var spinner idle.Spinner
	for word.Load() < step {
		if !spinner.Spin(g.policy) {
			return g.sleepUntil(ctx, peer, word, step)
		}
	}
	return nil
}

func (g *Group) sleepUntil(ctx context.Context, peer int, word *atomic.Uint64, step uint64) error {
	defer g.Disarm()
	for {
		// What a peer wrote before it left still counts, so look at the word last.
		gone := g.policy.Health.Gone(g.members[peer])
		g.bells[g.me].awaited.Store(uint32(peer) + 1)
		for range lingerLoads {
			if word.Load() >= step {
				return nil
			}
		}
		if err := g.policy.Err(ctx); err != nil {
			return err
		}
		if gone != nil {
			return gone
		}
		g.Sleep()
	}
}
