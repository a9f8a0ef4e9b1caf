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
	since, ended := c.now.Sub(c.lastSweep), len(c.all)-len(c.queue)-len(c.running)
	return since >= sweepInterval || since >= time.Second && ended > maxEndedJobs+maxEndedJobs/20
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
	if len(c.all) == 0 {
		return
	}
	jobs, elements := 0, 0
	for _, j := range c.all {
		if j.Status.State.Ended() {
			jobs, elements = jobs+1, elements+len(j.elements())
		}
	}
	newest := c.all[len(c.all)-1] // stays, since the next id follows from it
	c.all = slices.DeleteFunc(c.all, func(j *jobState) bool {
		if !j.Status.State.Ended() || j == newest || c.pending.savedJobs[j] {
			return false
		}
		if jobs <= maxEndedJobs && (j.array == nil || elements <= maxEndedElements) && c.now.Sub(*j.Status.Ended) < store.Retention {
			return false
		}
		jobs, elements = jobs-1, elements-len(j.elements())
		for _, e := range j.elements() {
			if e != nil {
				delete(c.jobs, e.Status.ID)
			}
		}
		delete(c.jobs, j.Status.ID)
		delete(c.byNonce, j.Nonce)
		c.pending.effects.ForgetJobs = append(c.pending.effects.ForgetJobs, j.Status.ID)
		return true
	})
}
