package core

import (
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// A broken node fails jobs quickly, so it is always free and would swallow the queue. But packing also
// sends each try of a broken script to one node. So a failure counts against a node only with evidence.

const (
	maxStrikes = 3
	// An array's elements differ, so it takes more of them to tell a bad node from bad input.
	maxFailedElements = 10
)

// health is what has gone wrong on a node since a job last succeeded there. It is not stored.
type health struct {
	suspects []*jobState // failed here, and will run again
	strikes  []string    // jobs that it is shown to have failed
	array    *jobState   // whose elements failed here last
	elements int
}

// review draws conclusions about the gang's nodes from an attempt that is over.
func (c *Core) review(j *jobState) {
	verdict := j.Attempt.Verdict
	switch {
	case j.Cancelled != "":
	case verdict == nil:
		c.reviewSuccess(j)
	case verdict.Blame == store.BlameJob || verdict.Blame == store.BlameUnknown:
		if n := c.nodes[verdict.Failure.Node]; n != nil {
			c.reviewFailure(j, n)
		}
	}
}

func (c *Core) reviewSuccess(j *jobState) {
	for _, member := range j.Attempt.Gang {
		if n := c.nodes[member.Grant.Node]; n != nil {
			n.health = health{}
		}
	}
	for _, name := range j.avoid {
		if n := c.nodes[name]; n != nil && slices.Contains(n.health.suspects, j) {
			c.strike(n, j, "failed here and then succeeded elsewhere")
		}
	}
}

func (c *Core) reviewFailure(j *jobState, n *nodeState) {
	h := &n.health
	j.shun(n)
	h.suspects = append(slices.DeleteFunc(h.suspects, func(other *jobState) bool { return other == j || other.Status.State.Ended() }), j)
	if j.parent == nil || j.Restarts < j.Work.Spec.MaxRestarts {
		return
	}
	if h.array != j.parent {
		h.array, h.elements = j.parent, 0
	}
	h.elements++
	if counts := j.parent.Status.Array; h.elements >= maxFailedElements && h.elements > counts.Failed && counts.Succeeded >= maxStrikes {
		c.drainBroken(n, fmt.Sprintf("%d elements of job %s in a row failed here, and none elsewhere; the last: %s",
			h.elements, j.parent.Status.ID, wire.Headline(j.Attempt.Verdict.Failure.Message)))
	}
}

// refused counts a refusal against a node, unless the node's other jobs may have used up what it lacked.
func (c *Core) refused(j *jobState, n *nodeState, why string) {
	j.shun(n)
	busy := slices.ContainsFunc(n.jobs(), func(other *jobState) bool {
		phase := other.progress.members[other.memberOn(n)].phase
		return phase == wire.Reserved || phase == wire.Started
	})
	if !busy && !n.leaving {
		c.strike(n, j, "was refused: "+wire.Headline(why))
	}
}

// shun has the job's next attempts go elsewhere if they can.
func (j *jobState) shun(n *nodeState) {
	if !slices.Contains(j.avoid, n.name()) {
		j.avoid = append(j.avoid, n.name())
	}
}

func (c *Core) strike(n *nodeState, j *jobState, what string) {
	h := &n.health
	if len(h.strikes) < maxStrikes && !slices.Contains(h.strikes, j.Status.ID) {
		h.strikes = append(h.strikes, j.Status.ID)
	}
	if len(h.strikes) == maxStrikes {
		c.drainBroken(n, fmt.Sprintf("it failed %d jobs in a row; job %s %s", maxStrikes, j.Status.ID, what))
	}
}

// drainBroken spares the last node that takes jobs: there it is better that they fail than wait for ever.
func (c *Core) drainBroken(n *nodeState, why string) {
	another := slices.ContainsFunc(c.sortedNodes(), func(other *nodeState) bool { return other != n && other.view().State == job.NodeReady })
	if another && n.Drained == "" {
		c.setDrained(n, "drained by the coordinator: "+why)
	}
}
