package core

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

const (
	// While gossip still hears a silent node, it is more likely busy than dead.
	gossipPatience = 6
	// A node that has missed this many reports gets no new job, long before it counts as lost.
	quietAfter = 4 * wire.ReportInterval
)

// Rumor is what gossip says of a boot.
type Rumor uint8

// The rumors. A boot that gossip does not list is Unheard.
const (
	Unheard Rumor = iota
	Alive
	Left
)

type nodeState struct {
	store.Node
	running map[string]*jobState

	heard    time.Time
	seq      uint64
	reported bool // to this coordinator
	quiet    bool
	leaving  bool
	cleaning bool // it still runs attempts that we have given up on

	rival  rival
	health health
	loads  []*job.DeviceLoad // by device
}

// rival is another boot that claims a node's name.
type rival struct {
	boot  string
	since time.Time
}

func (n *nodeState) name() string  { return n.Node.Node.Name }
func (n *nodeState) present() bool { return n.Node.Node.State == job.NodeReady }
func (n *nodeState) paused() bool  { return !n.reported || n.quiet || n.cleaning }

func (n *nodeState) view() job.Node {
	node := n.Node.Node
	node.Reason = n.Drained
	for _, device := range node.Devices {
		if device.Kind == job.CPU && device.Unhealthy != "" && node.Reason == "" && n.present() {
			node.Reason = "unhealthy: " + device.Unhealthy
		}
	}
	if n.present() && (n.leaving || node.Reason != "") {
		node.State = job.NodeDraining
	}
	return node
}

func (n *nodeState) jobs() []*jobState { return slices.SortedFunc(maps.Values(n.running), bySeq) }

// Gossip replaces what gossip says of each boot.
func (c *Core) Gossip(rumors map[string]Rumor) { c.gossip = rumors }

// Report takes in a node's report, and has it answered with orders.
func (c *Core) Report(now time.Time, report *wire.Report) {
	c.now = now
	n := c.sender(report)
	if n == nil || report.Seq <= n.seq {
		return
	}
	wasPaused, wasLeaving := n.paused(), n.leaving
	n.heard, n.seq, n.reported, n.quiet, n.leaving = now, report.Seq, true, false, report.Leaving
	n.loads = report.Loads
	if report.Node.State == job.NodeReady {
		c.describe(n, scheduler.NewLedger(report.Node).Node())
	}
	if n.leaving && !wasLeaving {
		// First, since the ranks that it has stopped since are not to blame.
		c.blameLeaver(n, report)
	}
	n.cleaning = false
	for i := range report.Attempts {
		attempt := &report.Attempts[i]
		if j := n.running[attempt.ID.Job]; j != nil && j.Attempt.ID == attempt.ID {
			c.absorb(j, j.memberOn(n), attempt)
		} else if attempt.Phase != wire.Done {
			n.cleaning = true
		}
	}
	if report.Node.State == job.NodeLeft && n.present() {
		c.lose(n, job.NodeLeft, "its node left the cluster")
	}
	c.pending.ordered[n] = true
	c.pending.reschedule = c.pending.reschedule || wasPaused != n.paused() || wasLeaving != n.leaving
}

// blameLeaver stops every gang that a node is about to abandon.
func (c *Core) blameLeaver(n *nodeState, report *wire.Report) {
	for _, j := range n.jobs() {
		index := j.memberOn(n)
		at := slices.IndexFunc(report.Attempts, func(a wire.AttemptReport) bool { return a.ID == j.Attempt.ID })
		if at < 0 || report.Attempts[at].EndedUnprompted() < j.Attempt.Gang[index].Grant.Ranks {
			c.blameNode(j, index, "its node was shut down")
			c.orderGang(j)
		}
	}
}

// sender returns the node that a report speaks for, or nil.
func (c *Core) sender(report *wire.Report) *nodeState {
	name := report.Node.Name
	if !wire.ValidName(name) || !wire.ValidName(report.Boot) {
		return nil
	}
	n := c.nodes[name]
	switch {
	case n != nil && n.Boot == report.Boot:
		return n
	case report.Node.State != job.NodeReady:
		return nil
	case n == nil:
		n = &nodeState{running: map[string]*jobState{}}
		c.nodes[name] = n
	case n.ID == report.ID && report.Born <= n.Born: // a late word from an earlier boot
		return nil
	case n.present() && n.ID != report.ID:
		c.contest(n, report)
		return nil
	default:
		if n.present() {
			c.lose(n, job.NodeLost, "its node was restarted")
		}
		*n = nodeState{Node: store.Node{Drained: n.Drained}, running: n.running}
	}
	n.ID, n.Boot, n.Born, n.Node.Node.Name = report.ID, report.Boot, report.Born, name
	return n
}

// contest handles a second host with a present node's name. If the node has just died, the newcomer
// takes over once it is lost. If it is still heard, the newcomer is dismissed.
func (c *Core) contest(n *nodeState, report *wire.Report) {
	if n.rival.boot != report.Boot && c.now.Sub(n.rival.since) > quietAfter {
		n.rival = rival{report.Boot, c.now}
	}
	if n.rival.boot == report.Boot && n.reported && !n.leaving && n.heard.Sub(n.rival.since) > wire.ReportInterval {
		c.pending.effects.Orders = append(c.pending.effects.Orders, Delivery{report.Boot, wire.Orders{
			Dismissal: fmt.Sprintf("a node named %s is already running at %s; give this one another --name", n.name(), n.Node.Node.Address),
		}})
	}
}

// describe records what a node is, if that has changed.
func (c *Core) describe(n *nodeState, node job.Node) {
	if reflect.DeepEqual(node, n.Node.Node) {
		return
	}
	if node.State != n.Node.Node.State {
		n.Since = c.now
		c.noteNodeState(&node)
	}
	if !reflect.DeepEqual(lasting(node), lasting(n.Node.Node)) {
		c.pending.savedNodes[n] = true
	}
	n.Node.Node, c.pending.reschedule = node, true
}

// lasting leaves out what changes too often to be worth storing.
func lasting(node job.Node) job.Node {
	node.Devices = slices.Clone(node.Devices)
	for i := range node.Devices {
		node.Devices[i].MemoryOutside = 0
	}
	return node
}

// judge decides whether a silent node is gone.
func (c *Core) judge(n *nodeState) {
	silence, rumor := c.now.Sub(n.heard), c.gossip[n.Boot]
	switch {
	case !n.present():
	case rumor == Left && silence > quietAfter:
		c.lose(n, job.NodeLeft, "its node left the cluster")
	case rumor != Alive && silence > c.nodeTimeout, silence > gossipPatience*c.nodeTimeout:
		c.lose(n, job.NodeLost, fmt.Sprintf("its node was lost: no report for %s", silence.Round(100*time.Millisecond)))
	case silence > quietAfter && !n.quiet:
		n.quiet, c.pending.reschedule = true, true
	}
}

func (c *Core) lose(n *nodeState, state job.NodeState, cause string) {
	node := n.Node.Node
	node.State = state
	c.describe(n, node)
	for _, j := range n.jobs() {
		delete(n.running, j.Status.ID)
		c.loseMember(j, j.memberOn(n), cause)
		c.advance(j)
	}
}
