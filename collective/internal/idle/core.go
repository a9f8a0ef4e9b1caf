package idle

import (
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Where other work keeps every core busy, moving gains nothing, so it is kept rare.
const (
	moveAtMostEvery   = 2 * time.Millisecond
	goHomeAtMostEvery = 200 * time.Microsecond
)

// Core returns the core that runs the caller.
func Core() int32 {
	var core int32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return core
}

// Avoid moves the caller to another core if it is on that of a peer. The kernel often wakes a
// thread beside its waker, in a virtual machine even when cores are idle, and two ranks then take
// turns on one core for many milliseconds. Pinning ranks would cure that too, but would confine
// the threads of the user's program and collide with other jobs.
func (p *Policy) Avoid(core int32) {
	if p.Home != NoHome {
		p.goHome()
	} else if !p.Crowded && Core() == core {
		p.move(moveAtMostEvery, func(cores unix.CPUSet) unix.CPUSet {
			cores.Clear(int(core))
			return cores
		})
	}
}

// Home is a core to which a rank returns after a long wait. Where a host has exactly one core for each rank, "another core" is
// most likely another peer's, and a rank that shares one holds up all. So each has a core of its own, though it is not pinned there.
type Home int // 1 + the core's number

// NoHome leaves a rank where the kernel puts it.
const NoHome Home = 0

// HomeOf returns the Home of one of a host's ranks, which are counted from 0.
func HomeOf(index, ranks int) Home {
	var allowed unix.CPUSet
	if ranks < 2 || unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() != ranks {
		return NoHome
	}
	for core := 0; ; core++ {
		if allowed.IsSet(core) {
			if index--; index < 0 {
				return Home(1 + core)
			}
		}
	}
}

func (p *Policy) goHome() {
	home := int(p.Home) - 1
	if int(Core()) == home {
		return
	}
	p.move(goHomeAtMostEvery, func(cores unix.CPUSet) (wanted unix.CPUSet) {
		if cores.IsSet(home) { // The program may have pinned its thread elsewhere.
			wanted.Set(home)
		}
		return wanted
	})
}

// move takes the caller to one of the cores that narrow leaves of those that it may use. It may then use them all again.
func (p *Policy) move(atMostEvery time.Duration, narrow func(unix.CPUSet) unix.CPUSet) {
	now := time.Since(epoch)
	if now < p.nextMove {
		return
	}
	p.nextMove = now + atMostEvery

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	if wanted := narrow(allowed); unix.SchedSetaffinity(0, &wanted) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // It cannot fail where a subset succeeded.
		p.failures = 0                         // Spins failed only because the peer needed this core.
	}
}
