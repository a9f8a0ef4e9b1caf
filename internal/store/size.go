package store

import (
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// The most that each part adds to a job's record, with the longest names.
const (
	bytesPerJob  = 64 << 10 // for a failure's message, which it holds twice, and a kernel job's timings
	bytesPerNode = 450
	bytesPerRank = 200
	bytesPerGPU  = 230
	// mostGPUs stands for all of a node's.
	mostGPUs = 16
)

// LargestRecord returns how many bytes the record of a job can come to, wherever it is placed.
func LargestRecord(work *wire.Work) int64 {
	encoded, _ := encode(work) // it has come as such a message
	spec := &work.Spec
	gpus := 0
	switch {
	case spec.GPUsPerNode != nil:
		gpus = *spec.GPUsPerNode
	case spec.ProcsPerNode == job.EachGPU || spec.Bench != nil && spec.PrefersGPU():
		gpus = mostGPUs
	case spec.NeedsGPU() || work.Kind() == job.KernelJob:
		gpus = 1
	}
	nodes, ranks := int64(max(spec.Nodes, spec.MaxNodes, 1)), int64(max(spec.ProcsPerNode, gpus, 1))
	return int64(len(encoded)) + bytesPerJob + nodes*(bytesPerNode+ranks*bytesPerRank+int64(gpus)*bytesPerGPU)
}
