package reaper

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	// linger is what a process that the ranks have left behind gets between SIGTERM and SIGKILL.
	linger = time.Second
	// A filter that has neither read, written nor computed for this long is taken for a process that was left behind.
	filterIdle = 5 * time.Second
	// lookPause is the time between looks at what is left. The end of a child brings one sooner.
	lookPause = 100 * time.Millisecond
	// Killing goes in rounds, since processes may fork meanwhile. The pause between them grows only by an eighth:
	// many quick rounds catch a fork loop, and a process that is stuck in a driver still costs little.
	firstKillPause = time.Millisecond
	lastKillPause  = 200 * time.Millisecond
)

// ending is how far the reaper has come in ending its descendants. There are up to three stages:
//
//  1. If the job is stopped, its programs get SIGTERM, and those that handle it get the grace. Their wrappers get it after them (deferral.go).
//  2. Once they and the ranks have ended, whatever is left gets SIGTERM, and SIGKILL after linger. But a filter, which
//     reads a pipe of the job's, is left alone while it works: it ends by itself after the last of the ranks' output.
//  3. When the grace is over, or on an order, everything gets SIGKILL.
//
// A job whose ranks leave nothing behind passes through none of them.
type ending struct {
	inputs []pipeID // the ranks' own
	memory *sharedMemory

	terminated map[Identity]bool // those that have had their SIGTERM: many programs take a second one as an order to give up
	saving     []Identity        // those that handled it in the first stage
	deferred   []*deferral
	dismissed  bool   // the second stage does not wait for the ranks
	cutShortBy string // the limit at which all is killed, if it is one
	hungUp     bool
	lingering  *respite // from the second stage's first look
	filters    map[Identity]activity
	killPause  time.Duration

	graceOver, lookAgain, killAgain <-chan time.Time
}

// activity is a reading of a filter's counters, and when they last changed.
type activity struct {
	counters string
	since    time.Time
}

func newEnding() ending {
	return ending{memory: watchSharedMemory(), terminated: map[Identity]bool{}, filters: map[Identity]activity{}}
}

// signal passes a user's signal on to the ranks that still run.
func (l *loop) signal(signal syscall.Signal) {
	for _, m := range readMembers(l.inputs) {
		if _, isRank := l.running[m.PID]; !isRank {
			continue
		}
		chosen, handled := m.recipients(signal)
		if !handled && (signal == syscall.SIGKILL || signal == syscall.SIGTERM) {
			l.memory.interrupted = true
			l.memory.claim(chosen)
		}
		for _, recipient := range chosen {
			_ = recipient.signal(signal)
		}
	}
}

func (l *loop) stop() {
	if l.graceOver != nil || len(l.running) == 0 {
		return
	}
	l.memory.interrupted = true
	all := l.readSettledMembers()
	for _, m := range all {
		index, isRank := l.running[m.PID]
		m.server = isRank && l.commands[index].Server
	}
	chosen := all.toStop(l.running)
	l.askToSave(l.deferSome(slices.DeleteFunc(all, func(m *member) bool { return m.server }), chosen))
	eachDescendant(os.Getpid(), func(p process) {
		if p.stopped && !l.hasSuspended(p) { // a worker that is spared must still be able to work
			_ = p.signal(syscall.SIGCONT)
		}
	})
	l.graceOver = time.After(l.grace)
}

// readSettledMembers first lets the shells that have just forked start their programs. Until then each has a copy of
// its parent's trap, which would swallow the SIGTERM, and the program would run for all of the grace.
func (l *loop) readSettledMembers() members {
	for deadline := time.Now().Add(linger); ; time.Sleep(time.Millisecond) {
		all := readMembers(l.inputs)
		if !slices.ContainsFunc(all, func(m *member) bool { return m.starting() && m.traps(syscall.SIGTERM) }) || time.Now().After(deadline) {
			return all
		}
	}
}

// dismiss lets the second stage begin while ranks run. A program that ignores SIGTERM keeps its grace.
func (l *loop) dismiss() {
	l.stop()
	l.dismissed = true
	for _, m := range readMembers(l.inputs) {
		if len(l.running) > 0 && l.terminated[m.Identity] && m.ignored.has(syscall.SIGTERM) && !m.interactive() {
			l.saving = append(l.saving, m.Identity)
		}
	}
}

// askToSave sends the SIGTERM of the first stage, which then lasts for as long as those that handle it.
func (l *loop) askToSave(f members) {
	for _, m := range f {
		if m.handles(syscall.SIGTERM) && !m.interactive() {
			l.saving = append(l.saving, m.Identity)
		}
	}
	l.terminate(f)
}

// terminate sends SIGTERM to each process that has had none. Parents must come first, or a shell would see its child die and run its next command.
func (l *loop) terminate(f members) {
	f = slices.DeleteFunc(slices.Clone(f), func(m *member) bool { return l.terminated[m.Identity] })
	l.memory.claim(slices.DeleteFunc(slices.Clone(f), func(m *member) bool { return m.handles(syscall.SIGTERM) }))
	for _, m := range f {
		l.terminated[m.Identity] = true
		_ = m.signal(syscall.SIGTERM, syscall.SIGCONT)
	}
}

// clearUp is one look of the second stage. It is called only when some descendant runs, and the ranks have ended or are dismissed.
func (l *loop) clearUp() {
	if l.graceOver == nil {
		l.graceOver = time.After(l.grace)
	}
	l.lookAgain = time.After(lookPause)
	// A launcher may die of SIGTERM at once, while the program under it saves its work.
	if l.saving = slices.DeleteFunc(l.saving, func(i Identity) bool { return !i.Alive() }); len(l.saving)+len(l.deferred) > 0 {
		return
	}
	if l.dismissed && !l.hungUp {
		l.hangUpShells()
		return // until the next look, a server passes on the last output
	}
	all := readMembers(l.inputs)
	left := l.withoutFilters(all)
	if l.lingering == nil {
		l.lingering = newRespite(linger, left, time.Now())
	}
	switch {
	case !l.lingering.over(left, time.Now()):
		l.terminate(l.dueForSIGTERM(left))
	case len(left) == len(all):
		l.cutShortBy = fmt.Sprintf("after it had done nothing for %s", filterIdle)
		l.kill()
	default: // one of these may hold a filter's input open
		l.memory.claim(left)
		for _, m := range left {
			_ = m.signal(syscall.SIGKILL)
		}
	}
}

func (l *loop) hangUpShells() {
	l.hungUp = true
	for _, m := range readMembers(l.inputs) {
		if m.interactive() {
			_ = m.signal(syscall.SIGHUP)
		}
	}
}

// dueForSIGTERM leaves out the children of those that have had it, which their handlers may have started.
// It also leaves out a shell that is starting, since it may be about to become a filter.
func (l *loop) dueForSIGTERM(left members) (due members) {
	passed := map[int]bool{}
	for _, m := range left {
		passed[m.PID] = passed[m.parent] || l.terminated[m.Identity] || m.starting()
		if !passed[m.PID] {
			due = append(due, m)
		}
	}
	return due
}

// withoutFilters leaves out the filters that are still at work, and their children.
func (l *loop) withoutFilters(all members) members {
	working := map[*member]bool{}
	for _, m := range all {
		if !m.piped || working[m] {
			continue
		}
		team, counters := m.withDescendants(), ""
		for _, part := range team {
			counters += fmt.Sprint(part.Identity, part.cpuTime, part.read("io"))
		}
		if l.filters[m.Identity].counters != counters {
			l.filters[m.Identity] = activity{counters, time.Now()}
		}
		for _, part := range team {
			working[part] = true
		}
	}
	// The filters of a pipeline wait for each other, as tee does for sort, so one that works keeps them all.
	for _, last := range l.filters {
		if time.Since(last.since) < filterIdle {
			return slices.DeleteFunc(slices.Clone(all), func(m *member) bool { return working[m] })
		}
	}
	return all
}

func (l *loop) endGrace() {
	l.cutShortBy = fmt.Sprintf("at the end of the grace period of %s, which --grace sets", l.grace)
	l.kill()
}

func (l *loop) kill() {
	if l.killAgain == nil {
		l.memory.interrupted = l.memory.interrupted || len(l.running) > 0
		l.report(report{Killing: true})
		l.beforeKilling()
	}
	spared := l.memory.sparedTrackers()
	for pid := range l.running {
		if spared == nil {
			_ = syscall.Kill(-pid, syscall.SIGKILL) // a whole group at once, which no fork can outrun
		}
	}
	killed := 0
	eachDescendant(os.Getpid(), func(p process) {
		if !slices.Contains(spared, p.Identity) {
			killed++
			_ = p.signal(syscall.SIGKILL)
		}
	})
	if killed == 0 {
		l.memory.releaseTrackers()
	}
	l.killPause = nextKillPause(l.killPause)
	l.killAgain = time.After(l.killPause)
}

// beforeKilling notes what will be lost with the processes, while they can still be looked at.
func (l *loop) beforeKilling() {
	if len(l.filters) == 0 && len(l.memory.newFiles()) == 0 {
		return
	}
	all := readMembers(l.inputs)
	l.memory.claim(all)
	l.memory.holdTrackers(all)
	if at := slices.IndexFunc(all, func(m *member) bool { return !l.filters[m.Identity].since.IsZero() }); at >= 0 {
		l.report(report{Notice: fmt.Sprintf("%q, which read a pipe of the job's, outlasted the ranks and was killed %s; its output may be cut short",
			all[at].name, cmp.Or(l.cutShortBy, "with the job"))})
	}
}

func nextKillPause(last time.Duration) time.Duration {
	return min(max(firstKillPause, last+last/8), lastKillPause)
}
