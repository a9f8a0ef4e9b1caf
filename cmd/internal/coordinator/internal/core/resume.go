package core

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/job"
)

// New resumes from a stored state, whose Term must already be the new one.
// No node is judged before it has had a full timeout to report.
func New(state *store.State, nodeTimeout time.Duration, now time.Time) *Core {
	c := &Core{
		term: state.Term, nodeTimeout: nodeTimeout, now: now, lastTick: now,
		jobs: map[string]*jobState{}, byNonce: map[string]*jobState{}, running: map[string]*jobState{},
		use: map[string]store.Use{}, nodes: map[string]*nodeState{}, pending: newPending(),
	}
	for _, record := range state.Nodes {
		c.nodes[record.Node.Name] = &nodeState{Node: *record, heard: now, running: map[string]*jobState{}}
	}
	c.load(state)
	c.eraseStrayEnvs(state.Envs)

	// A crash may have come between the writes of one decision. Each of these finishes one.
	for _, j := range c.runningJobs() {
		c.track(j)
		for i, member := range j.Attempt.Gang {
			if c.nodeOf(&member) == nil {
				c.loseMember(j, i, "its node was lost")
			}
		}
	}
	for _, j := range c.live {
		if j.array != nil && j.Cancelled != "" && !j.Status.State.Ended() {
			c.cancelArray(j, j.Cancelled, false)
		} else if j.array != nil {
			c.endArrayIfOver(j)
		}
	}
	for _, j := range c.runningJobs() {
		c.advance(j)
	}
	c.resolveDependencies()
	c.pending.reschedule = true
	return c
}

// load puts each stored job where its state says, and changes none.
func (c *Core) load(state *store.State) {
	var jobs []*jobState
	for _, record := range state.Jobs {
		if !strings.Contains(record.Status.ID, ".") {
			j := &jobState{Job: *record, env: state.Envs[record.Status.ID]}
			c.index(j)
			jobs = append(jobs, j)
		}
	}
	for _, record := range state.Jobs {
		if !strings.Contains(record.Status.ID, ".") {
			continue
		}
		if e := c.resumeElement(record); e != nil {
			jobs = append(jobs, e)
		} else { // its array was never stored, and its id must not come again
			c.lastSeq = max(c.lastSeq, record.Seq)
			c.pending.effects.RemoveJobs = append(c.pending.effects.RemoveJobs, record.Status.ID)
		}
	}
	slices.SortFunc(jobs, bySeq)
	c.live = slices.DeleteFunc(c.live, func(j *jobState) bool { return j.Status.State.Ended() }) // at once, and not one by one
	for _, j := range jobs {
		if j.Use.Amount > 0 {
			c.use[j.Status.User] = addUse(c.use[j.Status.User], j.Use)
		}
		switch {
		case j.Status.State.Ended():
			c.retire(j)
		case j.Attempt != nil:
			c.running[j.Status.ID] = j
		case j.array == nil && j.Status.State == job.Queued, j.array != nil && j.array.unborn > 0 && j.unbornState() == job.Queued:
			c.queue = append(c.queue, j)
		}
	}
}

func (c *Core) eraseStrayEnvs(envs map[string][]string) {
	for _, id := range slices.Sorted(maps.Keys(envs)) {
		if c.jobs[id] == nil {
			c.pending.effects.EraseEnvs = append(c.pending.effects.EraseEnvs, id)
		}
		// A crash may have left an environment with no job. A new job with that id would lose its own to the erasure.
		seq, _ := strconv.ParseUint(id, 10, 64)
		c.lastSeq = max(c.lastSeq, seq)
	}
}
