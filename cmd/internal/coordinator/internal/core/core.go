// Package core makes the coordinator's decisions. It is a state machine: events go in
// through its methods, time is an argument, and Settle returns what must happen as a result.
// It does no I/O, so a seeded simulation can drive it.
package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
)

// Core is not safe for concurrent use.
type Core struct {
	term        uint64
	nodeTimeout time.Duration
	now         time.Time // of the event in hand

	// A job is in these until the Settle after its end, and from then on in the history.
	jobs    map[string]*jobState
	byNonce map[string]*jobState
	live    []*jobState // by Seq, as is queue; without elements
	queue   []*jobState
	running map[string]*jobState

	history  history
	outcomes codec.Compactor[outcome] // of the history, and of ended elements
	lastSeq  uint64
	use      map[string]store.Use // by user, of attempts that are over

	nodes     map[string]*nodeState // by name
	gossip    map[string]Rumor      // by boot
	orderSeq  uint64
	lastTick  time.Time
	lastSweep time.Time

	totals  wire.Totals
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
	Forgotten   store.Forgotten // nil unless more jobs are
	ForgetNodes []string

	Orders  []Delivery
	Changed []string // jobs whose status is new

	EraseEnvs  []string
	RemoveJobs []string

	Notes []Note // for the coordinator's log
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
	for _, j := range c.running {
		if limit := j.Work.Spec.Time; limit > 0 && now.Sub(*j.Status.Started) >= limit {
			c.interrupt(j, store.BlameLimit, "it reached its time limit of "+limit.String())
		}
	}
	if c.sweepIsDue() {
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
	for _, j := range slices.SortedFunc(maps.Keys(p.savedJobs), storageOrder) {
		effects.Jobs = append(effects.Jobs, j.record())
		if j.Status.State.Ended() {
			c.retire(j)
		}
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

// storageOrder makes a crash between any two writes harmless. Jobs that gave up their grants come before
// those that took them, and an array comes before its elements, unless it has ended because they have.
func storageOrder(a, b *jobState) int {
	row := func(j *jobState) int {
		if j.array != nil && !j.Status.State.Ended() {
			return -1
		}
		return j.offset
	}
	return cmp.Or(cmp.Compare(a.placement, b.placement), cmp.Compare(a.Seq, b.Seq), cmp.Compare(row(a), row(b)))
}

// save marks a change to j that must be stored before anyone hears of it.
func (c *Core) save(j *jobState) {
	c.pending.savedJobs[j] = true
	c.pending.changed[j.Status.ID] = true
}

func (c *Core) sortedNodes() []*nodeState { return slices.SortedFunc(maps.Values(c.nodes), byName) }

func (c *Core) runningJobs() []*jobState { return slices.SortedFunc(maps.Values(c.running), bySeq) }

func bySeq(a, b *jobState) int {
	return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.offset, b.offset))
}
func byName(a, b *nodeState) int { return cmp.Compare(a.name(), b.name()) }
