package scheduler

import (
	"slices"
	"time"
)

// reservation protects the first job that must wait. A job behind it may start if it
// will have ended by startsBy, or if it also fits in later.
type reservation struct {
	decision int
	startsBy time.Time // zero if it hangs on jobs with no time limit
	later    *pool     // the cluster with the job started
	closed   bool      // no job is short enough to be let off
}

// reserve finds the first moment at which time limits guarantee room for the job.
func reserve(current, idle *pool, running []Running, d *demand, now time.Time) *reservation {
	d = d.smallest()
	type ending struct {
		at  time.Time
		run *Running
	}
	var endings []ending
	for i := range running {
		if at := running[i].ends(); !at.IsZero() {
			endings = append(endings, ending{at, &running[i]})
		}
	}
	slices.SortStableFunc(endings, func(a, b ending) int { return a.at.Compare(b.at) })

	later := current.future()
	// Placing is dear, so it is not tried before enough nodes have room.
	roomy := map[*Ledger]bool{}
	for _, l := range later.ledgers {
		if d.fitsOn(l) {
			roomy[l] = true
		}
	}
	for at := now; ; at = endings[0].at {
		for ; len(endings) > 0 && !endings[0].at.After(at); endings = endings[1:] {
			later.release(endings[0].run.Grants)
			for _, grant := range endings[0].run.Grants {
				if l := later.byName[grant.Node]; l != nil && !roomy[l] && d.fitsOn(l) {
					roomy[l] = true
				}
			}
		}
		if len(roomy) >= d.nodes {
			if grants := later.place(d, nil); grants != nil {
				later.hold(grants)
				return &reservation{startsBy: at, later: later}
			}
		}
		if len(endings) == 0 {
			r := &reservation{later: current.future()}
			r.holdEverywhere(idle, d)
			return r
		}
	}
}

// holdEverywhere sets the job's part aside on every node that could ever take it, out of what is free first.
// With no time limits to go by, any of them may be the next to have room. Picking a few would idle
// less, but one job that never ends on one of those would starve the gang while the others refill.
func (r *reservation) holdEverywhere(idle *pool, d *demand) {
	r.closed = true
	for _, l := range idle.ledgers {
		whole, never := d.fitAnyModel(l)
		if never.of != nothing || !d.allows(l) {
			continue
		}
		later := r.later.byName[l.node.Name]
		grant, lack := d.fitAnyModel(later)
		if len(d.modelsOn(l)) > 1 { // which model the gang will get is open too
			lack.of, whole.CPUs, whole.Memory = gpus, l.node.CPUs, l.host.MemoryBudget
		}
		if lack.of != nothing {
			grant.CPUs, grant.Memory = whole.CPUs, whole.Memory
		}
		if lack.of != nothing && lack.of < cpuSlots {
			later.closeGPUs()
			grant.GPUs = nil
		}
		later.add(grant, 1)
	}
	r.later.sort()
}

// leavesTimeFor reports whether a job that starts now is sure to be gone in time.
func (r *reservation) leavesTimeFor(run *Running) bool {
	return !r.closed && run.Spec.Time > 0 && !run.ends().After(r.startsBy)
}
