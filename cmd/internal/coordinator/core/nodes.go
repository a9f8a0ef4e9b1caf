package core

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

const (
	// A node that sends no reports but still answers gossip is more likely busy than dead, so it gets this many
	// node timeouts. More would spare a very slow node, and leave the jobs of a hung one waiting longer.
	aliveTimeoutFactor = 6
	// A node that has missed this many reports gets no new job, long before it counts as lost.
	quietAfter = 4 * wire.ReportInterval

	shutDownCause = "its node was shut down"
)

// GossipStatus is what gossip says of a boot. A node keeps its boot through a crash or a reload of its daemon.
type GossipStatus uint8

// A boot that gossip does not list, or believes dead, is Unheard.
const (
	Unheard GossipStatus = iota
	Alive
	Left
)

// nodeState is a node's stored record, and what this term has heard from it.
type nodeState struct {
	store.Node
	running map[string]*jobState

	heard    time.Time // its latest report, or the start of this term
	seq      uint64    // of that report
	reported bool      // at least once in this term
	quiet    bool      // for quietAfter
	leaving  bool
	cleaning bool // it still runs attempts that we have given up on
	// gpusUnread says that what it reports of its GPUs dates from before it was drained.
	gpusUnread bool

	confirmed []wire.Fence // as in its latest report
	stuck     []job.Grant
	holding   map[*jobState]bool // the jobs whose status names it in HeldOn
	discard   []string
	stranded  []*jobState // the jobs that name it in Stranded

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
func (n *nodeState) paused() bool  { return !n.reported || n.quiet || n.cleaning || n.gpusUnread }

// isDown reports whether the node is known to run nothing: it said so as it left, or an administrator has.
func (n *nodeState) isDown() bool { return n.Down || n.Node.Node.State == job.NodeLeft }

// view returns the node as users and the scheduler see it: draining if it is drained, unhealthy or leaving.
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
func (c *Core) Gossip(byBoot map[string]GossipStatus) { c.gossip = byBoot }

// Report takes in a node's report, and has it answered with orders.
func (c *Core) Report(now time.Time, report *wire.Report) {
	c.now = now
	n := c.sender(report)
	if n == nil || report.Seq <= n.seq {
		return
	}
	wasPaused, wasLeaving := n.paused(), n.leaving
	n.heard, n.seq, n.reported, n.quiet, n.leaving = now, report.Seq, true, false, report.Leaving
	n.loads, n.confirmed, n.gpusUnread, n.Down = report.Loads, report.Confirmed, report.GPUsUnread, false
	if !reflect.DeepEqual(n.stuck, report.Stuck) {
		n.stuck, c.pending.reschedule = report.Stuck, true
	}
	c.updateHeld(n, report.Holding)
	if report.Node.State == job.NodeReady {
		c.updateNode(n, scheduler.NewLedger(report.Node).Node())
	}
	if n.leaving && !wasLeaving {
		// This comes before the exits below, or the ranks that the node has stopped would be blamed.
		c.blameLeaver(n, report)
	}
	n.cleaning = false
	for i := range report.Attempts {
		attempt := &report.Attempts[i]
		if j := n.running[attempt.ID.Job]; j != nil && j.Attempt.ID == attempt.ID {
			c.applyReport(j, j.memberOn(n), attempt)
		} else if attempt.Phase == wire.Done {
			c.applyLateReport(n.Boot, attempt)
		} else {
			n.cleaning = true
		}
	}
	if report.Node.State == job.NodeLeft && n.Node.Node.State != job.NodeLeft {
		c.lose(n, job.NodeLeft, "its node left the cluster")
	}
	c.reviewFences()
	c.updateStranded(n, report)
	c.pending.ordered[n] = true
	c.pending.reschedule = c.pending.reschedule || wasPaused != n.paused() || wasLeaving != n.leaving
}

// blameLeaver stops every gang that a node is about to abandon.
func (c *Core) blameLeaver(n *nodeState, report *wire.Report) {
	for _, j := range n.jobs() {
		index := j.memberOn(n)
		at := slices.IndexFunc(report.Attempts, func(a wire.AttemptReport) bool { return a.ID == j.Attempt.ID })
		if at < 0 || report.Attempts[at].EndedByThemselves() < j.Attempt.Gang[index].Grant.Ranks {
			c.blameNode(j, index, shutDownCause)
			c.orderGang(j)
		}
	}
}

// sender returns the node that a report speaks for, and registers a new node or a new boot. It returns nil for a report to ignore.
func (c *Core) sender(report *wire.Report) *nodeState {
	name := report.Node.Name
	if !naming.ValidName(name) || !naming.ValidName(report.Boot) {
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
	case n.ID == report.ID && report.Born <= n.Born: // a late report from an earlier boot
		return nil
	case n.present() && n.ID != report.ID:
		c.resolveNameClash(n, report)
		return nil
	default:
		if n.present() {
			c.lose(n, job.NodeLost, "its node was restarted")
		}
		c.reviewFences() // while the old boot is still known, in case it was down
		*n = nodeState{Node: store.Node{Drained: n.Drained}, running: map[string]*jobState{}, holding: n.holding, stranded: n.stranded}
	}
	n.ID, n.Boot, n.Born, n.Node.Node.Name = report.ID, report.Boot, report.Born, name
	return n
}

// resolveNameClash handles a second host with a present node's name. If the node has just died, the newcomer
// takes over once it is lost. If it is still heard, the newcomer is dismissed.
func (c *Core) resolveNameClash(n *nodeState, report *wire.Report) {
	if n.rival.boot != report.Boot && c.now.Sub(n.rival.since) > quietAfter {
		n.rival = rival{report.Boot, c.now}
	}
	if n.rival.boot == report.Boot && n.reported && !n.leaving && n.heard.Sub(n.rival.since) > wire.ReportInterval {
		c.pending.effects.Orders = append(c.pending.effects.Orders, Delivery{report.Boot, wire.Orders{
			Dismissal: fmt.Sprintf("a node named %s is already running at %s; give this one another --name", n.name(), n.Node.Node.Address),
		}})
	}
}

// updateNode records what a node is, if that has changed.
func (c *Core) updateNode(n *nodeState, node job.Node) {
	if reflect.DeepEqual(node, n.Node.Node) {
		return
	}
	if node.State != n.Node.Node.State {
		n.Since = c.now
		c.noteNodeState(&node)
	}
	if !reflect.DeepEqual(durable(node), durable(n.Node.Node)) {
		c.pending.savedNodes[n] = true
	}
	n.Node.Node, c.pending.reschedule = node, true
}

// durable returns the node without what changes too often to be worth storing.
func durable(node job.Node) job.Node {
	node.Devices = slices.Clone(node.Devices)
	for i := range node.Devices {
		node.Devices[i].MemoryOutside = 0
	}
	return node
}

// checkSilence decides whether a silent node is gone.
func (c *Core) checkSilence(n *nodeState) {
	silence, gossip := c.now.Sub(n.heard), c.gossip[n.Boot]
	switch {
	case !n.present():
	case gossip == Left && silence > quietAfter:
		c.lose(n, job.NodeLeft, "its node left the cluster")
	case gossip != Alive && silence > c.nodeTimeout, silence > aliveTimeoutFactor*c.nodeTimeout:
		c.lose(n, job.NodeLost, fmt.Sprintf("its node was lost: no report for %s", silence.Round(100*time.Millisecond)))
	case silence > quietAfter && !n.quiet:
		n.quiet, c.pending.reschedule = true, true
	}
}

// lose marks a node as lost or left, and begins to fence its part of each attempt. The caller then calls reviewFences.
func (c *Core) lose(n *nodeState, state job.NodeState, cause string) {
	node := n.Node.Node
	node.State = state
	c.updateNode(n, node)
	for _, j := range n.jobs() {
		c.beginFence(j, j.memberOn(n), n.heard, cause)
	}
}
