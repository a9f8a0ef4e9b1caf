package node

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/version"
	"github.com/muster-gpu/muster/cmd/internal/worker"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

const (
	// DefaultStreams is how many streams a GPU offers.
	DefaultStreams = 32
	// DefaultMemoryPercent leaves the rest of the host's memory to the system.
	DefaultMemoryPercent = 90
	// Streams of CPUs are only queues, so each rank may have its own few and no ledger counts them.
	hostStreamsPerRank = 4
)

// Amount is a size, or a percentage of what a device has. The zero Amount stands for the default.
type Amount struct {
	Bytes   int64
	Percent float64
}

// ParseAmount reads "20G" or "80%".
func ParseAmount(text string) (Amount, error) {
	if number, isPercent := strings.CutSuffix(text, "%"); isPercent {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || !(percent > 0 && percent <= 100) {
			return Amount{}, fmt.Errorf("%q is not a percentage above 0 and up to 100", text)
		}
		return Amount{Percent: percent}, nil
	}
	size, err := bytesize.Parse(text)
	if err == nil && size == 0 {
		err = fmt.Errorf("%q leaves nothing for jobs", text)
	}
	return Amount{Bytes: size}, err
}

// of returns the amount of total, or 0 for the zero Amount.
func (a Amount) of(total int64) int64 {
	return cmp.Or(a.Bytes, int64(float64(total)*a.Percent/100)>>20<<20)
}

// offer works out the node's budgets. One that the hardware cannot meet is refused, not clamped.
func (c *Config) offer() (job.Node, error) {
	node := job.Node{Name: c.Name, State: job.NodeReady, Labels: c.Labels, Version: version.String(), CPUs: cmp.Or(c.CPUs, inventory.CPUs())}
	for _, gpu := range c.GPUs {
		usable := (gpu.Free - worker.Overhead) >> 20 << 20
		budget := cmp.Or(c.GPUMemory.of(gpu.Memory), usable)
		if budget > gpu.Memory {
			return node, fmt.Errorf("--gpu-memory is %s, and GPU %d has %s", bytesize.Format(budget), gpu.Index, bytesize.Format(gpu.Memory))
		}
		if budget <= 0 {
			return node, fmt.Errorf("GPU %d has only %s free; leave it out with --gpus, or set its budget with --gpu-memory", gpu.Index, bytesize.Format(gpu.Free))
		}
		node.Devices = append(node.Devices, job.Device{
			Kind: job.GPU, Name: gpu.Name, UUID: gpu.UUID, MemoryBudget: budget, Streams: cmp.Or(c.Streams, DefaultStreams),
		})
	}
	total, err := inventory.HostMemory()
	if err != nil {
		return node, err
	}
	budget := cmp.Or(c.Memory, Amount{Percent: DefaultMemoryPercent}).of(total)
	if budget > total {
		return node, fmt.Errorf("--memory is %s, and this host has %s", bytesize.Format(budget), bytesize.Format(total))
	}
	node.Devices = append(node.Devices, job.Device{Kind: job.CPU, Name: "host", MemoryBudget: budget, Streams: hostStreamsPerRank * node.CPUs})
	return node, nil
}
