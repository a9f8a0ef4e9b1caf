package supervise

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// identity outlasts the reuse of a pid.
type identity struct {
	pid     int
	started uint64 // in clock ticks since boot
}

// process is a reading of /proc/PID/stat.
type process struct {
	identity
	parent, session int
	ended           bool // a zombie, with no thread left
	handlesSIGTERM  bool
}

// newestPids lists all processes, highest pid first. Whoever walks the list thus reaches
// a process that forks and exits in a loop before it has moved on.
func newestPids() ([]int, error) {
	pids, err := numberedEntries("/proc")
	slices.Reverse(pids)
	return pids, err
}

func readProcess(pid int) (process, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return process{}, false
	}
	defer unix.Close(fd)
	var stat [2048]byte
	size, err := unix.Read(fd, stat[:])
	if err != nil {
		return process{}, false
	}
	return parseStat(pid, stat[:size])
}

func parseStat(pid int, stat []byte) (process, bool) {
	// The fields' numbers in proc_pid_stat(5). The second is the name, which may hold anything.
	const state, parent, session, threads, started, caught = 3, 4, 6, 20, 22, 34
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= caught-state {
		return process{}, false
	}
	number := func(field int) uint64 {
		value, _ := strconv.ParseUint(fields[field-state], 10, 64)
		return value
	}
	return process{
		identity:       identity{pid, number(started)},
		parent:         int(number(parent)),
		session:        int(number(session)),
		ended:          (fields[0] == "Z" || fields[0] == "X") && number(threads) <= 1,
		handlesSIGTERM: number(caught)&(1<<(syscall.SIGTERM-1)) != 0,
	}, true
}

// signal reaches p and no later owner of its pid: it takes a pidfd, and then checks whose that is.
// It is no error if p is gone.
func (p process) signal(signals ...syscall.Signal) error {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // it cannot fail on Linux
	if now, ok := readProcess(p.pid); !ok || now.identity != p.identity {
		return nil
	}
	for _, signal := range signals {
		if err := handle.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	return nil
}

// eachDescendant visits the live descendants of root. It may miss those that start meanwhile.
func eachDescendant(root int, visit func(process)) {
	pids, _ := newestPids()
	tree := ancestry{root: root, known: map[int]lineage{}}
	for _, pid := range pids {
		if l, ok := tree.trace(pid); ok && l.descends && !l.ended {
			visit(l.process)
		}
	}
}

// ancestry finds out who descends from root, reading each process about once.
type ancestry struct {
	root  int
	known map[int]lineage
}

type lineage struct {
	process
	descends bool
}

func (a ancestry) trace(pid int) (lineage, bool) {
	if l, ok := a.known[pid]; ok {
		return l, true
	}
	// If the parent is gone, or younger and so another process, the child has a new one by now.
	for range 3 {
		p, ok := readProcess(pid)
		if !ok {
			return lineage{}, false
		}
		a.known[pid] = lineage{p, p.parent == a.root}
		if p.parent == a.root || p.parent == 0 {
			break
		}
		if parent, ok := a.trace(p.parent); ok && parent.started <= p.started {
			a.known[pid] = lineage{p, parent.descends}
			break
		}
	}
	return a.known[pid], true
}

// parentsFirst orders processes so that each comes after its parent.
func parentsFirst(processes []process) []process {
	pending := make(map[int]process, len(processes))
	for _, p := range processes {
		pending[p.pid] = p
	}
	var ordered []process
	var place func(pid int)
	place = func(pid int) {
		if p, ok := pending[pid]; ok {
			delete(pending, pid)
			place(p.parent)
			ordered = append(ordered, p)
		}
	}
	for _, p := range processes {
		place(p.pid)
	}
	return ordered
}
