package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/store"
)

const (
	maxEndedJobs      = 10_000 // an array counts as one
	maxEndedElements  = 100_000
	goneNodeRetention = 24 * time.Hour
	sweepInterval     = time.Minute
)

// sweepIsDue does not wait the interval out when short jobs pile up, since a minute of them can double the history.
func (c *Core) sweepIsDue() bool {
	since := c.now.Sub(c.lastSweep)
	return since >= sweepInterval || since >= time.Second && len(c.history) > maxEndedJobs+maxEndedJobs/20
}

// sweep forgets what is no longer of use. A drained node is kept, so that it is still drained when it comes back.
func (c *Core) sweep() {
	c.lastSweep = c.now
	c.forgetOldJobs()
	c.forgetIdleUsers()
	for _, n := range c.sortedNodes() {
		if !n.present() && n.Drained == "" && !c.pending.savedNodes[n] && c.now.Sub(n.Since) > goneNodeRetention {
			delete(c.nodes, n.name())
			c.pending.effects.ForgetNodes = append(c.pending.effects.ForgetNodes, n.name())
		}
	}
}

// forgetOldJobs goes by when they ended, so that a long job is not the first to go once it ends.
func (c *Core) forgetOldJobs() {
	if len(c.history) == 0 {
		return
	}
	newest := c.history[len(c.history)-1].seq // stays, since the next id follows from it
	if len(c.live) > 0 {
		newest = max(newest, c.live[len(c.live)-1].Seq)
	}
	jobs, elements, byEnd := len(c.history), 0, make([]*pastJob, len(c.history))
	for i := range c.history {
		elements, byEnd[i] = elements+c.history[i].array.size(), &c.history[i]
	}
	slices.SortStableFunc(byEnd, func(a, b *pastJob) int { return cmp.Compare(a.ended, b.ended) })
	gone := map[uint64]bool{}
	for _, p := range byEnd {
		fits := jobs <= maxEndedJobs && (p.array == nil || elements <= maxEndedElements)
		if p.seq == newest || fits && c.now.Sub(time.Unix(int64(p.ended), 0)) < store.Retention {
			continue
		}
		jobs, elements, gone[p.seq] = jobs-1, elements-p.array.size(), true
		c.pending.effects.RemoveJobs = append(c.pending.effects.RemoveJobs, jobID(p.seq))
	}
	if len(gone) > 0 {
		c.history = slices.DeleteFunc(c.history, func(p pastJob) bool { return gone[p.seq] })
		c.pending.effects.Forgotten = store.AllBut(c.keptSeqs())
	}
}

func (c *Core) keptSeqs() []uint64 {
	kept := make([]uint64, 0, len(c.history)+len(c.live))
	for i := range c.history {
		kept = append(kept, c.history[i].seq)
	}
	for _, j := range c.live {
		kept = append(kept, j.Seq)
	}
	slices.Sort(kept)
	return kept
}
