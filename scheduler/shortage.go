package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/muster-gpu/muster/internal/bytesize"
)

// shortage is why one node cannot take its part of a gang.
// It holds figures, not text, since few are ever shown.
type shortage struct {
	of         resource
	node       string
	need, have int64
}

// resource is ordered by how far a node got: the last is the nearest miss.
type resource int

const (
	nothing resource = iota
	gpus
	gpuSMs
	gpuMemory
	gpuStreams
	cpuSlots
	hostMemory
	// The job's own flags give it less than its ranks need.
	ownGPUMemory
	ownStreams
	ownMemory
)

// explainWait tells a job that will fit later what it waits for.
func (d demand) explainWait(nodes int, lacks []shortage) string {
	if len(lacks) == 0 {
		return fmt.Sprintf("needs %s; %s", count(d.nodes, "node"), counted(nodes, "takes jobs just now", "take jobs just now"))
	}
	return fmt.Sprintf("needs %s with %s; %s", count(d.nodes, "node"), d.describe(nearest(lacks), "free "),
		counted(nodes-len(lacks), "has that", "have that"))
}

// explainRefusal says why idle nodes could not hold the job.
func (d demand) explainRefusal(nodes int, lacks []shortage) string {
	if nodes < d.nodes {
		return fmt.Sprintf("it needs %s, and %s", count(d.nodes, "node"), counted(nodes, "is ready", "are ready"))
	}
	lack := nearest(lacks)
	switch lack.of {
	case ownGPUMemory:
		return fmt.Sprintf("its ranks need %s on each GPU, and its share is %s; raise --gpu-memory", lack.amount(lack.need), lack.amount(lack.have))
	case ownStreams:
		return fmt.Sprintf("its %d ranks on a GPU need a stream each, and its share is %d; raise --streams", lack.need, lack.have)
	case ownMemory:
		return fmt.Sprintf("its ranks need %s on each node, and it asks for %s; raise --memory", lack.amount(lack.need), lack.amount(lack.have))
	}
	return fmt.Sprintf("it needs %s with %s, and %s (node %s has %s)", count(d.nodes, "node"), d.describe(lack, ""),
		counted(nodes-len(lacks), "has that", "have that"), lack.node, lack.amount(lack.have))
}

func nearest(lacks []shortage) shortage {
	return slices.MaxFunc(lacks, func(a, b shortage) int {
		return cmp.Or(cmp.Compare(a.of, b.of), cmp.Compare(a.have, b.have), cmp.Compare(b.node, a.node))
	})
}

func (d demand) describe(lack shortage, free string) string {
	need := lack.amount(lack.need)
	switch lack.of {
	case gpuSMs:
		return need + " SMs that a GPU can partition"
	case gpuMemory:
		return need + " of budget on a GPU"
	case gpuStreams:
		return need + " streams on a GPU"
	case cpuSlots:
		return count(int(lack.need), free+"CPU slot")
	case hostMemory:
		return need + " of " + free + "memory"
	}
	if d.Spec.SharesGPU() && free != "" && !d.Alone {
		return "room for its share on " + count(int(lack.need), "GPU")
	}
	return count(int(lack.need), free+"GPU")
}

func (s shortage) amount(n int64) string {
	switch s.of {
	case gpuMemory, hostMemory, ownGPUMemory, ownMemory:
		return bytesize.Format(n)
	}
	return strconv.FormatInt(n, 10)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// counted puts a number of nodes before a verb.
func counted(n int, singular, plural string) string {
	switch n {
	case 0:
		return "none " + singular
	case 1:
		return "1 " + singular
	}
	return fmt.Sprintf("%d %s", n, plural)
}
