package reaper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// signalSet is a mask of signals, as /proc shows one.
type signalSet uint64

func (s signalSet) has(signals ...syscall.Signal) bool {
	return !slices.ContainsFunc(signals, func(signal syscall.Signal) bool { return s&(1<<(signal-1)) == 0 })
}

// pipeID tells pipes apart, with or without a name. It is zero for any other file.
type pipeID struct{ device, inode uint64 }

// pipeAt asks no server, since a process may have a file open on a mount that hangs.
func pipeAt(pid, fd int) pipeID {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/fd/%d", pid, fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return pipeID{}
	}
	return pipeID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
}

// member is one of a job's processes, with what decides which signals it should get.
type member struct {
	process
	children []*member
	shell    bool
	server   bool // see Process.Server
	// piped is set if its standard input is a pipe that the job made. fed is set if another of the job's processes also writes to that.
	piped, fed bool
}

// members is a snapshot of the reaper's descendants, parents first.
type members []*member

var shells = []string{"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "ksh93", "mksh", "csh", "bsd-csh", "tcsh", "fish"}

// readMembers takes the snapshot. inputs are the pipes that the ranks were started with.
func readMembers(inputs []pipeID) (f members) {
	byPID, written := map[int]*member{}, map[pipeID]bool{}
	for _, p := range parentsFirst(os.Getpid()) {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", p.PID)) // a script's name says nothing
		m := &member{process: p, shell: slices.Contains(shells, filepath.Base(strings.TrimSuffix(program, " (deleted)")))}
		if parent := byPID[p.parent]; parent != nil {
			parent.children = append(parent.children, m)
		}
		written[pipeAt(p.PID, 1)], written[pipeAt(p.PID, 2)] = true, true
		f, byPID[p.PID] = append(f, m), m
	}
	for _, m := range f {
		input := pipeAt(m.PID, 0)
		m.piped = input != pipeID{} && !slices.Contains(inputs, input)
		m.fed = m.piped && written[input]
	}
	return f
}

func (m *member) read(file string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", m.PID, file)) // it may be gone
	return string(text)
}

// handles reports whether the process has a handler for the signal, or blocks it in order to read it from a descriptor.
// Blocking all signals, even SIGVTALRM, is only what a process does for a moment around a fork.
func (m *member) handles(signal syscall.Signal) bool {
	blocked, caught := m.blocked, m.caught
	if signal > syscall.SIGSYS { // stat leaves out the real-time signals
		_, rest, _ := strings.Cut(m.read("status"), "SigCgt:")
		_, _ = fmt.Sscanf(rest, "%x", &caught)
	}
	return caught.has(signal) || blocked.has(signal) && !blocked.has(syscall.SIGVTALRM) && !m.shell
}

// saves reports whether the process is a program that may save its work on SIGTERM. Tools such as gzip, xz and sort
// catch it only to clean up and die. They are known by catching the signals for a broken pipe and a CPU limit too.
func (m *member) saves() bool {
	onlyCleansUp := m.caught.has(syscall.SIGPIPE, syscall.SIGXCPU) && !m.caught.has(syscall.SIGSEGV)
	return m.handles(syscall.SIGTERM) && !m.shell && !onlyCleansUp
}

// traps reports whether the process is a shell with a trap for the signal. To run a trap on EXIT, bash catches every fatal
// signal and then dies of it, so its mask does not show what else it traps. And every shell catches SIGINT while it waits.
func (m *member) traps(signal syscall.Signal) bool {
	return m.shell && m.caught.has(signal) && !m.caught.has(syscall.SIGVTALRM) && signal != syscall.SIGINT
}

// starting reports whether the process is a shell that has just forked, and has hardly run since.
func (m *member) starting() bool { return m.shell && m.forked && !m.asleep && m.cpuTime == 0 }

// interactive reports whether the process is a shell with job control, which no SIGTERM ends.
func (m *member) interactive() bool { return m.shell && m.ignored.has(syscall.SIGTTOU) }

// waitsForChild reports whether the process is doing nothing but wait for a child to end, as a launcher does.
func (m *member) waitsForChild() bool { return m.read("wchan") == "do_wait" }

// inBackground reports whether a script started the process with &, which makes it ignore these signals. Bash always ignores SIGQUIT.
func (m *member) inBackground() bool {
	return m.ignored.has(syscall.SIGQUIT) && (!m.shell || m.ignored.has(syscall.SIGINT))
}

// isDataLoader recognises a worker of PyTorch's DataLoader. It handles SIGTERM only to die of it, which raises an error in its parent.
// Older versions give it no name, but it is then known by the signals that it catches.
func (m *member) isDataLoader() bool {
	return m.name == "pt_data_worker" ||
		m.caught.has(syscall.SIGTERM, syscall.SIGBUS, syscall.SIGSEGV, syscall.SIGFPE) && !m.caught.has(syscall.SIGILL) && !m.caught.has(syscall.SIGABRT)
}

// servesFiles reports whether the process serves a FUSE mount, such as a container's image or a bucket.
func (m *member) servesFiles() bool {
	descriptors, _ := numberedEntries(fmt.Sprintf("/proc/%d/fd", m.PID))
	return slices.ContainsFunc(descriptors, func(fd int) bool {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", m.PID, fd))
		return target == "/dev/fuse"
	})
}

// withDescendants lists the process and all below it.
func (m *member) withDescendants() members {
	all := members{m}
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].children...)
	}
	return all
}
