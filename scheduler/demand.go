package scheduler

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/job"
)

const (
	allGPUs       = -1
	sharerStreams = 2
)

// shape is all of a request that decides where it fits, with the defaults that do not depend on the node.
type shape struct {
	nodes, maxNodes int
	gpus            int // on each node, or allGPUs
	ranks           int // on each node; 0 for one on each GPU

	cpusPerRank, sms, streams     int
	memory, gpuMemory, rankMemory int64
	alone, command                bool

	selection string // of nodes; empty for any
}

func shapeOf(request *Request, clusterHasGPUs bool) shape {
	spec := request.Spec
	s := shape{
		nodes: max(spec.Nodes, 1), maxNodes: max(spec.Nodes, spec.MaxNodes, 1), ranks: max(spec.ProcsPerNode, 0),
		cpusPerRank: spec.CPUsPerRank, sms: spec.SMs, streams: spec.Streams,
		memory: spec.Memory, gpuMemory: spec.GPUMemory, rankMemory: request.RankMemory,
		alone: request.Alone, command: len(spec.Command) > 0,
	}
	if len(spec.On)+len(spec.NodeList)+len(spec.Exclude) > 0 {
		s.selection = spec.On.String() + "\n" + strings.Join(spec.NodeList, ",") + "\n" + strings.Join(spec.Exclude, ",")
	}
	switch {
	case !spec.NeedsGPU() && (!spec.PrefersGPU() || !clusterHasGPUs):
		s.ranks = max(s.ranks, 1)
	case spec.GPUsPerNode != nil:
		s.gpus = *spec.GPUsPerNode
	case spec.ProcsPerNode == job.EachGPU || spec.Bench != nil:
		s.gpus = allGPUs
	default:
		s.gpus = 1
	}
	return s
}

// demand is a shape, and what a pass has learnt of it.
type demand struct {
	shape
	spec       *job.Spec // of one job of the shape; only its selection of nodes is read
	spansNodes bool

	noRoom        bool
	noLastingRoom bool // none that the reservation leaves alone
	obstacle      *string
	wait          *wait
}

func newDemand(shape shape, spec *job.Spec) *demand {
	return &demand{shape: shape, spec: spec, spansNodes: shape.maxNodes > 1}
}

// smallest returns the demand of the fewest nodes that the job would start on.
func (d *demand) smallest() *demand {
	if d.maxNodes == d.nodes {
		return d
	}
	least := *d
	least.maxNodes = d.nodes
	return &least
}

func (d *demand) sharesGPUs() bool { return d.gpuMemory > 0 || d.sms > 0 }
func (d *demand) wholeGPUs() bool  { return !d.sharesGPUs() || d.alone }

// allows reports whether the job's selection of nodes includes this one.
func (d *demand) allows(l *Ledger) bool { return d.selection == "" || d.spec.Allows(&l.node) }

// mayFit rules out most full nodes at a glance, which keeps a pass over many shapes quick.
func (d *demand) mayFit(l *Ledger, inUse bool) bool {
	switch {
	case d.gpus == 0:
		return l.freeCPUs() >= d.ranks*max(d.cpusPerRank, 1) && l.host.MemoryBudget-l.host.MemoryReserved >= d.memory
	case d.wholeGPUs():
		return l.idleGPUs >= max(d.gpus, 1)
	}
	return l.sharedRoom >= max(d.gpuMemory, 1) || !inUse && l.idleGPUs > 0
}

var anyModel = []string{""}

func (d *demand) modelsOn(l *Ledger) []string {
	if d.gpus == 0 || len(l.models) == 0 {
		return anyModel
	}
	return l.models
}

func (d *demand) fitsOn(l *Ledger) bool {
	if !d.mayFit(l, false) || !d.allows(l) {
		return false
	}
	_, lack := d.fitAnyModel(l)
	return lack.of == nothing
}

// fitAnyModel fits the job on the first model of GPU that takes it, or else returns the nearest miss.
func (d *demand) fitAnyModel(l *Ledger) (grant job.Grant, lack shortage) {
	for i, model := range d.modelsOn(l) {
		try, short := d.fit(site{now: l, later: l, model: model})
		if short.of == nothing {
			return try, short
		}
		if i == 0 || short.nearer(lack) {
			grant, lack = try, short
		}
	}
	return grant, lack
}

// site is a part of one node on which a job is tried.
type site struct {
	now, later *Ledger // it must fit both
	model      string
	inUse      bool // only GPUs that other jobs share
}

// fit works out the job's part of one node, or what the node lacks.
func (d *demand) fit(at site) (job.Grant, shortage) {
	l := at.now
	grant := job.Grant{Node: l.node.Name, Ranks: d.ranks}
	if d.gpus == 0 {
		d.sizeForCPUs(l, &grant)
	} else if lack := d.sizeForGPUs(at, &grant); lack.of != nothing {
		return grant, lack
	}
	if d.cpusPerRank > 0 {
		grant.CPUs = grant.Ranks * d.cpusPerRank
	}
	grant.Memory = cmp.Or(d.memory, grant.Memory)
	if d.gpus == 0 {
		if need := d.rankMemory * int64(grant.Ranks); need > grant.Memory {
			return grant, shortage{of: ownMemory, need: need, have: grant.Memory}
		}
		if d.alone {
			grant.CPUs = max(grant.CPUs, l.node.CPUs)
		}
	}
	if free := min(l.freeCPUs(), at.later.freeCPUs()); grant.CPUs > free {
		return grant, shortage{of: cpuSlots, node: grant.Node, need: int64(grant.CPUs), have: int64(free)}
	}
	if free := min(freeMemory(l.host), freeMemory(at.later.host)); grant.Memory > free {
		return grant, shortage{of: hostMemory, node: grant.Node, need: grant.Memory, have: free}
	}
	return grant, shortage{}
}

// sizeForCPUs gives each slot its part of the memory, or more if the ranks are known to need more.
func (d *demand) sizeForCPUs(l *Ledger, grant *job.Grant) {
	grant.CPUs = grant.Ranks * max(d.cpusPerRank, 1)
	perSlot := l.host.MemoryBudget / int64(max(l.node.CPUs, 1))
	grant.Memory = max(perSlot*int64(min(grant.CPUs, l.node.CPUs)), d.rankMemory*int64(grant.Ranks))
}

func anyGPU(nodes []Node) bool {
	return slices.ContainsFunc(nodes, func(node Node) bool { return node.State.Present() && node.GPUs() > 0 })
}
