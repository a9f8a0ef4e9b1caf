package node

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/account"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
	"github.com/muster-gpu/muster/cmd/internal/version"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

const (
	// DefaultStreams is how many streams a GPU offers.
	DefaultStreams = 32
	// DefaultMemoryPercent leaves the rest of the host's memory to the system.
	DefaultMemoryPercent = 90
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
	size, err := units.ParseMemory(text)
	if err == nil && size == 0 {
		err = fmt.Errorf("%q leaves nothing for jobs", text)
	}
	return Amount{Bytes: size}, err
}

// of returns the amount of total, or 0 for the zero Amount.
func (a Amount) of(total int64) int64 {
	return cmp.Or(a.Bytes, int64(float64(total)*a.Percent/100)>>20<<20)
}

// offer works out the node's budgets. One that is larger than its device is refused.
// A GPU's always leaves room for the driver and a worker, or jobs that kept to it would run out of memory.
func (c *Config) offer() (job.Node, error) {
	node := job.Node{Name: c.Name, State: job.NodeReady, Labels: c.Labels, Version: version.String(), Features: resolved.Features(), CPUs: cmp.Or(c.CPUs, inventory.CPUs())}
	node.Hostname, _ = os.Hostname() // without it, the node answers only to its own name
	node.Account, node.AdminOnly = account.OwnName(), c.adminOnly()
	var workerMemory int64
	if c.runsAsOwner() {
		node.Account, workerMemory = "", worker.Overhead
	}
	total, err := inventory.HostMemory(c.GPUs...)
	if err != nil {
		return node, err
	}
	has := "this host has"
	for _, gpu := range c.GPUs {
		usable, asked := (gpu.Free-worker.Overhead)>>20<<20, c.GPUMemory.of(gpu.Memory)
		if asked > gpu.Memory {
			more, less := units.FormatApart(asked, gpu.Memory)
			return node, fmt.Errorf("--gpu-memory is %s, and GPU %d has %s", more, gpu.Index, less)
		}
		budget := min(cmp.Or(asked, usable), usable)
		if budget <= 0 {
			return node, fmt.Errorf("GPU %d has only %s free; leave it out with --gpus", gpu.Index, units.FormatSize(gpu.Free))
		}
		if gpu.MemoryKind == inventory.UnifiedMemory {
			total, has = total-budget-worker.Overhead, "beside its GPU's part, which --gpu-memory sets, this host has"
		}
		node.Devices = append(node.Devices, job.Device{
			Kind: job.GPU, Name: gpu.Name, UUID: gpu.UUID, Index: gpu.Index, MemoryBudget: budget, WorkerMemory: workerMemory, Streams: cmp.Or(c.Streams, DefaultStreams),
		})
	}
	budget := cmp.Or(c.Memory, Amount{Percent: DefaultMemoryPercent}).of(total)
	if budget > total {
		more, less := units.FormatApart(budget, total)
		return node, fmt.Errorf("--memory is %s, and %s %s", more, has, less)
	}
	node.Devices = append(node.Devices, job.Device{Kind: job.CPU, Name: "host", MemoryBudget: budget, Streams: rank.HostStreams * node.CPUs})
	return node, nil
}
