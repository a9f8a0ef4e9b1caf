package audit

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	// A rank that is in a call and has sent no pulse for this long is frozen or cut off.
	silence       = 10 * period
	maxRanksNamed = 16
)

// pulse tells rank 0 how far a rank has come. It is sent when that changes, and while the rank is in a call.
type pulse struct {
	Made   uint64
	Last   string        // the last of those calls
	Busy   bool          // in a call
	Waited time.Duration // for how long
	// Transfers are those of that call, unless it is a collective. Traffic is sent only in a long wait.
	Transfers []transfer
	Traffic   traffic

	heard time.Time
}

// Holdup is what keeps a call waiting. The zero value is none.
type Holdup struct {
	Text   string
	Rank   int // the first of those waited for, by its number in the job
	Waited time.Duration
}

// watchClock runs once a period. It tells Config.Stall who is holding up a call.
func (a *Auditor) watchClock(now time.Time) {
	if busy := a.Busy(); busy != a.busy {
		a.busy, a.busySince = busy, now
	}
	var waited time.Duration
	if a.busy != 0 {
		waited = now.Sub(a.busySince)
	}

	a.mu.Lock()
	a.catchUp()
	before, mine := a.pulses[a.Rank], pulse{Made: a.made, Busy: a.busy != 0, Waited: waited, heard: now}
	if waited > 0 {
		mine.Last, mine.Transfers = a.last.String(), slices.Clone(a.transfers)
	}
	if waited >= deadlockAfter {
		mine.Traffic = traffic{maps.Clone(a.traffic.Sent), maps.Clone(a.traffic.Received)}
	}
	a.pulses[a.Rank] = mine
	longest := a.findStall(now)
	deadlock := a.findDeadlock(now)
	a.mu.Unlock()

	if deadlock != nil {
		_ = a.Fail(deadlock)
		return
	}
	if a.Rank != 0 && (mine.Busy || before.Busy || mine.Made != before.Made) {
		a.tell(&message{Pulse: &mine})
	}
	if len(mine.Transfers) > 0 && waited > longest.Waited {
		awaited := a.Rank // of a group, we do not know which transfers are done
		if len(mine.Transfers) == 1 {
			awaited = mine.Transfers[0].Peer
		}
		longest = Holdup{fmt.Sprintf("rank %d waits in %s", a.JobRanks[a.Rank], a.doing(&mine)), a.JobRanks[awaited], waited}
	}
	if err := a.Stall(longest); err != nil {
		_ = a.Fail(err)
	}
}

// hearPulse has rank 0 answer a rank that waits, to show that it is watching.
func (a *Auditor) hearPulse(peer int, conn net.Conn, p pulse) {
	p.heard = time.Now()
	a.mu.Lock()
	a.pulses[peer] = p
	a.mu.Unlock()
	if a.Rank == 0 && p.Waited > 0 {
		send(conn, &message{Pulse: &pulse{}})
	}
}

// findStall names the ranks for which the longest wait is. Rank 0 does that for all, unless it is silent itself.
func (a *Auditor) findStall(now time.Time) Holdup {
	var waiter pulse
	if mine := a.pulses[a.Rank]; len(mine.Transfers) == 0 {
		waiter = mine
	}
	if a.Rank != 0 {
		if _, left := a.departed[0]; left || waiter.Waited < silence || now.Sub(a.pulses[0].heard) < silence {
			return Holdup{}
		}
		return waiter.heldUpBy(a.JobRanks[:1], "does not answer", "do not answer")
	}
	isSilent := func(p pulse) bool { return p.Busy && now.Sub(p.heard) >= silence }
	for _, p := range a.pulses {
		if p.Waited > waiter.Waited && len(p.Transfers) == 0 && !isSilent(p) {
			waiter = p
		}
	}
	if waiter.Waited == 0 {
		return Holdup{}
	}
	var absent, silent []int
	for rank, p := range a.pulses {
		if _, left := a.departed[rank]; !left && isSilent(p) {
			silent = append(silent, a.JobRanks[rank])
		} else if !left && p.Made < waiter.Made {
			absent = append(absent, a.JobRanks[rank])
		}
	}
	switch {
	case len(silent) > 0:
		return waiter.heldUpBy(silent, "does not answer", "do not answer")
	case len(absent) > 0:
		return waiter.heldUpBy(absent, "has not arrived", "have not arrived")
	}
	return Holdup{} // The call is only slow.
}

func (p *pulse) heldUpBy(ranks []int, ofOne, ofSeveral string) Holdup {
	return Holdup{fmt.Sprintf("%s at call %d, %s", NameRanks(ranks, ofOne, ofSeveral), p.Made, p.Last), ranks[0], p.Waited}
}

// NameRanks says one thing of one rank, or the other of several.
func NameRanks(ranks []int, ofOne, ofSeveral string) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d %s", ranks[0], ofOne)
	}
	var names []string
	for _, rank := range ranks[:min(len(ranks)-1, maxRanksNamed)] {
		names = append(names, fmt.Sprint(rank))
	}
	last := fmt.Sprint(ranks[len(ranks)-1])
	if more := len(ranks) - len(names); more > 1 {
		last = fmt.Sprint(more, " more")
	}
	return fmt.Sprintf("ranks %s and %s %s", strings.Join(names, ", "), last, ofSeveral)
}
