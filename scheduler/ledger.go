package scheduler

import (
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

// Ledger counts what jobs hold of one node. The scheduler plans with one, and each
// node keeps its own, which has the last word. Use one to see what a [Decision]'s grants
// leave of a node. It is not safe for concurrent use.
type Ledger struct {
	node job.Node
	host *job.Device // in node.Devices, as are those of gpus
	gpus []gpuAccount

	models     []string // of the healthy GPUs
	idleGPUs   int      // healthy ones that no job holds
	sharedRoom int64    // the most memory that is free on a GPU that jobs share
	paused     bool
}

type gpuAccount struct {
	*job.Device
	jobs, whole, communicators int
	idleToday                  bool // in a ledger of the future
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
			l.gpus = append(l.gpus, gpuAccount{Device: device})
			if device.Unhealthy == "" && !slices.Contains(l.models, device.Name) {
				l.models = append(l.models, device.Name)
			}
		} else {
			l.host = device
		}
	}
	l.tally()
	for _, grant := range held {
		l.add(grant, 1)
	}
	return l
}

func (l *Ledger) clone() *Ledger {
	next := *l
	next.node, next.gpus, next.host = l.Node(), slices.Clone(l.gpus), &job.Device{}
	gpu := 0
	for i := range next.node.Devices {
		if device := &next.node.Devices[i]; device.Kind == job.GPU {
			next.gpus[gpu].Device = device
			gpu++
		} else {
			next.host = device
		}
	}
	return &next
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
	l.add(grant, 1)
	return nil
}

// add counts a grant in, or with a sign of -1 out.
func (l *Ledger) add(grant job.Grant, sign int) {
	l.node.CPUsReserved += sign * grant.CPUs
	l.host.MemoryReserved += int64(sign) * grant.Memory
	for _, part := range grant.GPUs {
		gpu := l.gpu(part.UUID)
		if gpu == nil {
			continue
		}
		gpu.jobs += sign
		gpu.MemoryReserved += int64(sign) * part.Memory
		gpu.StreamsReserved += sign * part.Streams
		gpu.SMsReserved += sign * part.SMs
		if part.Whole {
			gpu.whole += sign
		}
		if part.Communicator {
			gpu.communicators += sign
		}
	}
	l.tally()
}

// closeGPUs lets no further job on any GPU.
func (l *Ledger) closeGPUs() {
	for i := range l.gpus {
		l.gpus[i].jobs++
		l.gpus[i].whole++
	}
	l.tally()
}

func (l *Ledger) tally() {
	l.idleGPUs, l.sharedRoom = 0, 0
	for i := range l.gpus {
		switch gpu := &l.gpus[i]; {
		case gpu.Unhealthy != "" || gpu.whole > 0:
		case gpu.jobs == 0:
			l.idleGPUs++
		case gpu.StreamsReserved < gpu.Streams:
			l.sharedRoom = max(l.sharedRoom, freeMemory(gpu.Device))
		}
	}
}

func (l *Ledger) gpu(uuid string) *gpuAccount {
	for i := range l.gpus {
		if l.gpus[i].UUID == uuid {
			return &l.gpus[i]
		}
	}
	return nil
}

func (l *Ledger) freeCPUs() int { return max(l.node.CPUs-l.node.CPUsReserved, 0) }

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
