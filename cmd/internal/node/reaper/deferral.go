package reaper

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// deferral is a process whose SIGTERM waits until some programs have saved their work and ended. There are two kinds:
//
//   - A filter with a handler of its own, whose death would break the program's pipe.
//   - A wrapper around the program. Its death may break a pipe too, run a trap on EXIT, or hang up the terminal.
//
// A wrapper must not go on to its next command when the program ends. So it is suspended meanwhile or, if it
// reads the program's output, the reaper holds that pipe open.
type deferral struct {
	*member
	awaited   members
	suspended bool
	held      []*os.File
	// drain is the time from the programs' end to the signal, in which the last of their output is passed on.
	drain    time.Duration
	draining *respite
}

// deferSome takes out of the chosen processes those that a program needs while it saves, and returns the rest.
func (l *loop) deferSome(all, chosen members) (now members) {
	savers := slices.DeleteFunc(slices.Clone(chosen), func(m *member) bool { return !m.saves() })
	if len(savers) == 0 || len(chosen) == 1 {
		return chosen
	}
	pipes, output := readPipes(all), map[*member]map[pipeID]bool{}
	for _, saver := range savers {
		output[saver] = pipes.downstream(saver)
	}
	for _, m := range chosen {
		family := m.withDescendants()
		var wrapped, feeders members
		var read []pipeEnd
		for _, saver := range savers {
			ends := pipes.reading(m, output[saver])
			if slices.Contains(family, saver) {
				wrapped, read = append(wrapped, saver), append(read, ends...)
			} else if len(ends) > 0 && (!m.saves() || m.filters(saver, ends) && len(pipes.reading(saver, output[m])) == 0) {
				feeders = append(feeders, saver)
			}
		}
		d := &deferral{member: m, awaited: wrapped, drain: m.drainTime()}
		ownsTerminal := m.PID == m.session
		hosted := m.hosted(wrapped)
		switch {
		case m.saves() && feeders != nil:
			d.awaited = feeders
		case m.saves() && len(hosted) > 0:
			d.awaited = hosted
		case m.trapMayHangUp(wrapped) && read == nil:
			d.suspended = true
			_ = m.signal(syscall.SIGSTOP)
		case m.saves(), m.traps(syscall.SIGTERM):
			d = nil
		case wrapped == nil && feeders != nil: // it reads a named pipe, and is left to the second stage
			continue
		case read != nil && !m.waitsForChild():
			for _, end := range read {
				d.held = append(d.held, end.holdOpen())
			}
		case wrapped != nil && (m.shell || ownsTerminal):
			d.suspended = true
			_ = m.signal(syscall.SIGSTOP)
		default:
			d = nil
		}
		if d == nil {
			now = append(now, m)
		} else {
			l.deferred = append(l.deferred, d)
		}
	}
	return now
}

// drainTime is longer for a session's leader with filters below it, since the hangup would end those too.
func (m *member) drainTime() time.Duration {
	if m.PID == m.session && slices.ContainsFunc(m.withDescendants(), func(d *member) bool { return d.fed }) {
		return linger
	}
	return lookPause
}

// hosted picks the descendants that run in terminals which the process has made, as tmux does. Its end would hang those up.
func (m *member) hosted(descendants members) members {
	return slices.DeleteFunc(slices.Clone(descendants), func(d *member) bool { return d.terminal == 0 || d.terminal == m.terminal })
}

// trapMayHangUp reports whether the process is a shell that leads a terminal's session, and whose trap for SIGTERM
// may end it while the programs that it wraps still save.
func (m *member) trapMayHangUp(wrapped members) bool {
	return wrapped != nil && m.traps(syscall.SIGTERM) && m.PID == m.session && m.terminal != 0
}

// filters reports whether the process has the writer's output, which it reads by the given ends, as its standard input.
// A writer that only waits for a child is a launcher, and what reads from it is the program itself.
func (m *member) filters(writer *member, ends []pipeEnd) bool {
	return slices.ContainsFunc(ends, func(end pipeEnd) bool { return end.fd == 0 }) && !writer.waitsForChild()
}

// signalDeferred sends the SIGTERMs that have become due.
func (l *loop) signalDeferred() {
	all := sync.OnceValue(func() members { return readMembers(l.inputs) })
	l.deferred = slices.DeleteFunc(l.deferred, func(d *deferral) bool {
		if d.draining == nil && !slices.ContainsFunc(d.awaited, func(m *member) bool { return m.Alive() }) {
			d.draining = newRespite(d.drain, all(), time.Now())
		}
		if d.Alive() && (d.draining == nil || !d.draining.over(all(), time.Now())) {
			return false
		}
		l.askToSave(members{d.member})
		for _, file := range d.held {
			file.Close()
		}
		return true
	})
	if len(l.deferred) > 0 {
		l.lookAgain = time.After(lookPause)
	}
}

func (l *loop) hasSuspended(p process) bool {
	return slices.ContainsFunc(l.deferred, func(d *deferral) bool { return d.suspended && d.Identity == p.Identity })
}
