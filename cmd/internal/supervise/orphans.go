package supervise

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// mark lets the node recognise a supervisor's descendants once their parents are gone. It is a random
// value of the soft RLIMIT_LOCKS, which Linux has not enforced since 2.4.25. Unlike a session, an
// environment variable or a descriptor, it survives all that a daemon does, and unlike a cgroup it
// needs no privilege. Zero marks nothing.
type mark uint64

// setMark marks a process and its future descendants, if the system allows.
func setMark(pid int) mark {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil {
		return 0
	}
	limit.Cur = 1<<62 | rand.Uint64N(1<<62)
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil) != nil {
		return 0
	}
	return mark(limit.Cur)
}

func (m mark) isOn(pid int) bool {
	var limit unix.Rlimit
	return m != 0 && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && mark(limit.Cur) == m
}

// killOrphans ends what a dead supervisor left, which is whatever is in its session or bears its mark.
// It returns when they are gone, but for those that it may not signal.
func killOrphans(session int, m mark) error {
	var failures []error
	settled := map[int]bool{}
	var pause time.Duration
	for {
		pids, err := newestPids()
		if err != nil {
			return fmt.Errorf("look for the ranks' descendants: %w", err)
		}
		again := false
		for _, pid := range pids {
			if settled[pid] {
				continue
			}
			p, readable := readProcess(pid)
			ours := readable && (p.session == session || m.isOn(pid))
			switch {
			case !ours && !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH):
				settled[pid] = true
			case !ours || p.ended:
				settled[pid], again = true, true // it may have forked since the listing
			default:
				again = true
				if err := p.signal(syscall.SIGKILL); err != nil {
					settled[pid] = true
					failures = append(failures, fmt.Errorf("kill process %d, which a rank started: %w", pid, err))
				}
			}
		}
		if !again {
			return errors.Join(failures...)
		}
		pause = nextKillPause(pause)
		time.Sleep(pause)
	}
}
