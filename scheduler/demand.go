package scheduler

import (
	"cmp"
	"slices"

	"github.com/muster-gpu/muster/job"
)

const (
	allGPUs       = -1
	sharerStreams = 2
)

// demand is a request with its defaults worked out, as far as they do not depend on the node.
type demand struct {
	Request
	nodes int
	gpus  int // on each node, or allGPUs
	ranks int // on each node; 0 for one on each GPU
}

func demandOf(request Request, clusterHasGPUs bool) demand {
	spec := request.Spec
	d := demand{Request: request, nodes: max(spec.Nodes, 1), ranks: max(spec.ProcsPerNode, 0)}
	switch {
	case !spec.NeedsGPU() && (!spec.PrefersGPU() || !clusterHasGPUs):
		d.ranks = max(d.ranks, 1)
	case spec.GPUsPerNode != nil:
		d.gpus = *spec.GPUsPerNode
	case spec.ProcsPerNode == job.EachGPU || spec.Bench != nil:
		d.gpus = allGPUs
	default:
		d.gpus = 1
	}
	return d
}

// fit works out the job's part of one node, or what the node lacks.
func (d demand) fit(l *Ledger) (job.Grant, shortage) {
	grant := job.Grant{Node: l.node.Name, Ranks: d.ranks}
	if d.gpus == 0 {
		d.sizeForCPUs(l, &grant)
	} else if lack := d.sizeForGPUs(l, &grant); lack.of != nothing {
		return grant, lack
	}
	if d.Spec.CPUsPerRank > 0 {
		grant.CPUs = grant.Ranks * d.Spec.CPUsPerRank
	}
	grant.Memory = cmp.Or(d.Spec.Memory, grant.Memory)
	if d.gpus == 0 {
		if need := d.RankMemory * int64(grant.Ranks); need > grant.Memory {
			return grant, shortage{of: ownMemory, need: need, have: grant.Memory}
		}
		if d.Alone {
			grant.CPUs = max(grant.CPUs, l.node.CPUs)
		}
	}
	switch {
	case grant.CPUs > l.freeCPUs():
		return grant, shortage{of: cpuSlots, node: grant.Node, need: int64(grant.CPUs), have: int64(l.freeCPUs())}
	case grant.Memory > freeMemory(l.host):
		return grant, shortage{of: hostMemory, node: grant.Node, need: grant.Memory, have: freeMemory(l.host)}
	}
	return grant, shortage{}
}

// sizeForCPUs gives each slot its part of the memory, or more if the ranks are known to need more.
func (d demand) sizeForCPUs(l *Ledger, grant *job.Grant) {
	grant.CPUs = grant.Ranks * max(d.Spec.CPUsPerRank, 1)
	perSlot := l.host.MemoryBudget / int64(max(l.node.CPUs, 1))
	grant.Memory = max(perSlot*int64(min(grant.CPUs, l.node.CPUs)), d.RankMemory*int64(grant.Ranks))
}

// sizeForGPUs picks the GPUs, and gives the job the same part of the node's CPUs and memory.
func (d demand) sizeForGPUs(l *Ledger, grant *job.Grant) shortage {
	healthy := slices.DeleteFunc(slices.Clone(l.gpus), func(g *gpuAccount) bool { return g.Unhealthy != "" })
	count := d.gpus
	if count == allGPUs {
		count = max(len(healthy), 1)
		if d.ranks > 0 {
			count = min(count, d.ranks)
		}
	}
	grant.Ranks = cmp.Or(d.ranks, count)
	ranksOnGPU := (grant.Ranks + count - 1) / count

	// The fullest first, so that whole GPUs stay free.
	slices.SortStableFunc(healthy, func(a, b *gpuAccount) int { return cmp.Compare(b.MemoryReserved, a.MemoryReserved) })
	lack := shortage{of: gpus, node: grant.Node, need: int64(count)}
	var portion float64
	for _, gpu := range healthy {
		part := d.partOf(gpu.Device, ranksOnGPU, d.nodes*count > 1)
		if small := d.tooSmall(gpu.Device, part, ranksOnGPU); small.of != nothing {
			lack, lack.node = small, grant.Node
		} else if rest := freeMemory(gpu.Device); gpu.takes(part) && rest >= max(d.Spec.GPUMemory, d.RankMemory*int64(ranksOnGPU), 1) && len(grant.GPUs) < count {
			portion += float64(part.Memory) / float64(gpu.MemoryBudget)
			part.Memory = min(part.Memory, rest)
			grant.GPUs = append(grant.GPUs, part)
		}
	}
	if len(grant.GPUs) < count {
		if lack.of == gpus {
			lack.have = int64(len(grant.GPUs))
		}
		return lack
	}
	slices.SortFunc(grant.GPUs, func(a, b job.GPUGrant) int {
		return slices.Index(l.gpus, l.gpu(a.UUID)) - slices.Index(l.gpus, l.gpu(b.UUID))
	})
	// Rounded down, even to no slot, so that jobs which fit the GPUs also fit the CPUs.
	grant.CPUs = int(float64(l.node.CPUs) * portion / float64(len(l.gpus)))
	grant.Memory = int64(float64(l.host.MemoryBudget>>20)*portion/float64(len(l.gpus))) << 20
	return shortage{}
}

// partOf works out what the job would hold of one GPU.
func (d demand) partOf(gpu *job.Device, ranksOnGPU int, spansGPUs bool) job.GPUGrant {
	spec := d.Spec
	part := job.GPUGrant{UUID: gpu.UUID, Whole: true, Memory: gpu.MemoryBudget, Streams: cmp.Or(spec.Streams, gpu.Streams), Communicator: spansGPUs}
	if !spec.SharesGPU() {
		return part
	}
	part.Whole = d.Alone
	part.Streams = cmp.Or(spec.Streams, max(sharerStreams, ranksOnGPU))
	if spec.SMs > 0 {
		// Each rank has a partition of its own.
		step := max(gpu.SMGranularity, 1) * ranksOnGPU
		part.SMs = (spec.SMs + step - 1) / step * step
		part.Memory = gpu.MemoryBudget / int64(max(gpu.SMs, part.SMs)) * int64(part.SMs)
	}
	part.Memory = cmp.Or(spec.GPUMemory, part.Memory)
	return part
}

// tooSmall says why the job could not run on this GPU even alone.
func (d demand) tooSmall(gpu *job.Device, part job.GPUGrant, ranksOnGPU int) shortage {
	needed := d.RankMemory * int64(ranksOnGPU)
	streams := part.Streams
	if len(d.Spec.Command) == 0 {
		streams = max(streams, ranksOnGPU)
	}
	switch {
	case part.SMs > gpu.SMs:
		return shortage{of: gpuSMs, need: int64(part.SMs), have: int64(gpu.SMs)}
	case max(needed, part.Memory) > gpu.MemoryBudget:
		return shortage{of: gpuMemory, need: max(needed, part.Memory), have: gpu.MemoryBudget}
	case needed > part.Memory:
		return shortage{of: ownGPUMemory, need: needed, have: part.Memory}
	case streams > gpu.Streams:
		return shortage{of: gpuStreams, need: int64(streams), have: int64(gpu.Streams)}
	case streams > part.Streams:
		return shortage{of: ownStreams, need: int64(streams), have: int64(part.Streams)}
	}
	return shortage{}
}
