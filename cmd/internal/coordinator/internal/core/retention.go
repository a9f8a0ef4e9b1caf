package core

import (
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

func (c *Core) forgetOldJobs() {
	if len(c.history) == 0 {
		return
	}
	jobs, elements := len(c.history), 0
	for i := range c.history {
		elements += c.history[i].array.size()
	}
	newest := c.history[jobs-1].seq // stays, since the next id follows from it
	if len(c.live) > 0 {
		newest = max(newest, c.live[len(c.live)-1].Seq)
	}
	c.history = slices.DeleteFunc(c.history, func(p pastJob) bool {
		fits := jobs <= maxEndedJobs && (p.array == nil || elements <= maxEndedElements)
		if p.seq == newest || fits && c.now.Sub(time.Unix(int64(p.ended), 0)) < store.Retention {
			return false
		}
		jobs, elements = jobs-1, elements-p.array.size()
		c.pending.effects.ForgetJobs = append(c.pending.effects.ForgetJobs, jobID(p.seq))
		return true
	})
}
