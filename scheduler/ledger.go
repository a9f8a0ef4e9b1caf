package scheduler

import (
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

// Ledger counts what jobs hold of one node. The scheduler plans with one, and each
// node keeps its own, which has the last word. It is not safe for concurrent use.
type Ledger struct {
	node job.Node
	host *job.Device // in node.Devices, as are those of gpus
	gpus []*gpuAccount
}

type gpuAccount struct {
	*job.Device
	jobs, whole, communicators int
}

// NewLedger returns the ledger of a node on which only held is reserved.
func NewLedger(node job.Node, held ...job.Grant) *Ledger {
	node.CPUsReserved = 0
	node.Devices = slices.Clone(node.Devices)
	l := &Ledger{node: node, host: &job.Device{}}
	for i := range node.Devices {
		device := &node.Devices[i]
		device.MemoryReserved, device.StreamsReserved, device.SMsReserved = 0, 0, 0
		if device.Kind == job.GPU {
			l.gpus = append(l.gpus, &gpuAccount{Device: device})
		} else {
			l.host = device
		}
	}
	for _, grant := range held {
		l.add(grant)
	}
	return l
}

// Node returns the node with its reserved amounts filled in.
func (l *Ledger) Node() job.Node {
	node := l.node
	node.Devices = slices.Clone(node.Devices)
	return node
}

// Reserve takes all of grant, or none of it and says why.
func (l *Ledger) Reserve(grant job.Grant) error {
	if grant.CPUs > l.freeCPUs() {
		return fmt.Errorf("%d CPU slots were asked for and %d are free", grant.CPUs, l.freeCPUs())
	}
	if free := freeMemory(l.host); grant.Memory > free {
		return fmt.Errorf("%s of memory were asked for and %s are free", bytesize.Format(grant.Memory), bytesize.Format(free))
	}
	for _, part := range grant.GPUs {
		gpu := l.gpu(part.UUID)
		switch {
		case gpu == nil:
			return fmt.Errorf("it has no GPU %s", part.UUID)
		case gpu.Unhealthy != "":
			return fmt.Errorf("its GPU %s is unhealthy: %s", part.UUID, gpu.Unhealthy)
		case !gpu.takes(part):
			return fmt.Errorf("other jobs hold its GPU %s", part.UUID)
		}
	}
	l.add(grant)
	return nil
}

func (l *Ledger) add(grant job.Grant) {
	l.node.CPUsReserved += grant.CPUs
	l.host.MemoryReserved += grant.Memory
	for _, part := range grant.GPUs {
		gpu := l.gpu(part.UUID)
		if gpu == nil {
			continue
		}
		gpu.jobs++
		gpu.MemoryReserved += part.Memory
		gpu.StreamsReserved += part.Streams
		gpu.SMsReserved += part.SMs
		if part.Whole {
			gpu.whole++
		}
		if part.Communicator {
			gpu.communicators++
		}
	}
}

func (l *Ledger) gpu(uuid string) *gpuAccount {
	for _, gpu := range l.gpus {
		if gpu.UUID == uuid {
			return gpu
		}
	}
	return nil
}

func (l *Ledger) freeCPUs() int { return l.node.CPUs - l.node.CPUsReserved }

func (l *Ledger) idleGPUs() (count int) {
	for _, gpu := range l.gpus {
		if gpu.jobs == 0 {
			count++
		}
	}
	return count
}

func freeMemory(device *job.Device) int64 {
	return max(device.MemoryBudget-device.MemoryOutside-device.MemoryReserved, 0)
}

// takes reports whether part fits beside what the GPU already runs.
func (g *gpuAccount) takes(part job.GPUGrant) bool {
	// A job outside any partition would run on the SMs of those inside one.
	partitionsDiffer := (part.SMs > 0) != (g.SMsReserved > 0)
	if g.jobs > 0 && (part.Whole || g.whole > 0 || partitionsDiffer || part.Communicator && g.communicators > 0) {
		return false
	}
	// What outsiders hold is always moving, which must not make a node refuse a GPU that was given whole.
	return (part.Whole || part.Memory <= freeMemory(g.Device)) && part.Streams <= g.Streams-g.StreamsReserved && part.SMs <= g.SMs-g.SMsReserved
}
