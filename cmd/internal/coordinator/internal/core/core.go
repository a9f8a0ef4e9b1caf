// Package core makes the coordinator's decisions. It is a state machine: events go in
// through its methods, time is an argument, and Settle returns what must happen as a result.
// It does no I/O, so a seeded simulation can drive it.
package core

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Core is not safe for concurrent use.
type Core struct {
	term        uint64
	nodeTimeout time.Duration
	now         time.Time // of the event in hand

	jobs    map[string]*jobState
	byNonce map[string]*jobState
	all     []*jobState // by Seq, as is queue
	queue   []*jobState
	running map[string]*jobState
	lastSeq uint64

	nodes     map[string]*nodeState // by name
	gossip    map[string]Rumor      // by boot
	orderSeq  uint64
	lastTick  time.Time
	lastSweep time.Time

	pending pending
}

// pending is what has changed since the last Settle.
type pending struct {
	effects    Effects
	savedJobs  map[*jobState]bool
	savedNodes map[*nodeState]bool
	changed    map[string]bool
	ordered    map[*nodeState]bool
	reschedule bool
}

func newPending() pending {
	return pending{savedJobs: map[*jobState]bool{}, savedNodes: map[*nodeState]bool{}, changed: map[string]bool{}, ordered: map[*nodeState]bool{}}
}

// Effects are carried out in the order of their fields. Nothing is sent or answered until
// the first group is stored. They point into the Core, and are valid until its next event.
type Effects struct {
	Envs        []Env
	Nodes       []*store.Node
	Jobs        []*store.Job
	ForgetNodes []string

	Orders  []Delivery
	Changed []string // jobs whose status is new

	EraseEnvs  []string
	ForgetJobs []string

	Notes []string // for the coordinator's log
}

// Env is a new job's environment.
type Env struct {
	Job  string
	Vars []string
}

// Delivery is the orders for one boot of a node.
type Delivery struct {
	Boot   string
	Orders wire.Orders
}

// New resumes from a stored state, whose Term must already be the new one.
// No node is judged before it has had a full timeout to report.
func New(state *store.State, nodeTimeout time.Duration, now time.Time) *Core {
	c := &Core{
		term: state.Term, nodeTimeout: nodeTimeout, now: now, lastTick: now,
		jobs: map[string]*jobState{}, byNonce: map[string]*jobState{}, running: map[string]*jobState{},
		nodes: map[string]*nodeState{}, pending: newPending(),
	}
	for _, record := range state.Nodes {
		c.nodes[record.Node.Name] = &nodeState{Node: *record, heard: now, running: map[string]*jobState{}}
	}
	for _, record := range state.Jobs {
		c.resume(&jobState{Job: *record, env: state.Envs[record.Status.ID]})
	}
	for _, id := range slices.Sorted(maps.Keys(state.Envs)) {
		if j := c.jobs[id]; j == nil || j.Status.State.Ended() {
			c.pending.effects.EraseEnvs = append(c.pending.effects.EraseEnvs, id)
		}
		// A crash may have left an environment with no job. A new job with that id would lose its own to the erasure.
		seq, _ := strconv.ParseUint(id, 10, 64)
		c.lastSeq = max(c.lastSeq, seq)
	}
	c.pending.reschedule = true
	return c
}

func (c *Core) resume(j *jobState) {
	c.index(j)
	switch j.Status.State {
	case job.Queued:
		c.queue = append(c.queue, j)
	case job.Running:
		c.track(j)
		// A node's record may have been stored just before a crash, and this job's not.
		for i, member := range j.Attempt.Gang {
			if c.nodeOf(&member) == nil {
				c.loseMember(j, i, "its node was lost")
			}
		}
		c.advance(j)
	}
}

// Tick lets time pass. It should be called several times a second.
func (c *Core) Tick(now time.Time) {
	c.now = now
	// Reports that came while the coordinator itself stood still have yet to be read.
	if stall := now.Sub(c.lastTick); stall > c.nodeTimeout/2 {
		for _, n := range c.nodes {
			n.heard = now
		}
	}
	c.lastTick = now
	for _, n := range c.sortedNodes() {
		c.judge(n)
	}
	for _, j := range c.queue {
		if !j.notBefore.IsZero() && !now.Before(j.notBefore) {
			j.notBefore, c.pending.reschedule = time.Time{}, true
		}
	}
	if now.Sub(c.lastSweep) >= sweepInterval {
		c.sweep()
	}
}

// Settle starts what can start, and returns the effects of all events since the last call.
func (c *Core) Settle() Effects {
	if c.pending.reschedule {
		c.schedule()
	}
	p := c.pending
	c.pending = newPending()
	effects := p.effects
	// Jobs that gave up their grants are stored before those that took them, in case of a crash in between.
	for _, j := range slices.SortedFunc(maps.Keys(p.savedJobs), func(a, b *jobState) int {
		return cmp.Or(cmp.Compare(a.placement, b.placement), bySeq(a, b))
	}) {
		effects.Jobs = append(effects.Jobs, &j.Job)
	}
	for _, n := range slices.SortedFunc(maps.Keys(p.savedNodes), byName) {
		effects.Nodes = append(effects.Nodes, &n.Node)
	}
	for _, n := range slices.SortedFunc(maps.Keys(p.ordered), byName) {
		if n.reported {
			effects.Orders = append(effects.Orders, Delivery{n.Boot, c.ordersFor(n)})
		}
	}
	effects.Changed = slices.Sorted(maps.Keys(p.changed))
	return effects
}

// save marks a change to j that must be stored before anyone hears of it.
func (c *Core) save(j *jobState) {
	c.pending.savedJobs[j] = true
	c.pending.changed[j.Status.ID] = true
}

func (c *Core) note(text string) { c.pending.effects.Notes = append(c.pending.effects.Notes, text) }

func (c *Core) sortedNodes() []*nodeState { return slices.SortedFunc(maps.Values(c.nodes), byName) }

func bySeq(a, b *jobState) int   { return cmp.Compare(a.Seq, b.Seq) }
func byName(a, b *nodeState) int { return cmp.Compare(a.name(), b.name()) }
