// Package local runs a private cluster inside one process, on loopback, for a single job.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/job"
)

// MaxNodes bounds a local cluster.
const MaxNodes = 256

const (
	dirPattern = "muster-local-*"
	dirFormat  = "local"
)

// Cluster is a running local cluster.
type Cluster struct {
	// Client reaches it.
	Client client.Config

	dir         *datadir.Dir
	coordinator *coordinator.Coordinator
	nodes       []*node.Node
}

// Start starts spec.Nodes nodes that together can hold the job, if the host can.
func Start(ctx context.Context, spec *job.Spec, log *slog.Logger) (*Cluster, error) {
	configs, err := nodesFor(spec)
	if err != nil {
		return nil, err
	}
	removeAbandoned()
	path, err := os.MkdirTemp("", dirPattern)
	if err != nil {
		return nil, fmt.Errorf("make a directory for the local cluster: %w", err)
	}
	c := &Cluster{Client: client.Config{Token: cluster.NewToken()}}
	if c.dir, err = datadir.Open(path, dirFormat); err != nil {
		return nil, errors.Join(err, os.RemoveAll(path))
	}
	if err := c.start(ctx, configs, log); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, configs []node.Config, log *slog.Logger) (err error) {
	c.coordinator, err = coordinator.Start(ctx, coordinator.Config{
		Listen: "127.0.0.1:0", DataDir: c.dir.Join("coordinator"), Token: c.Client.Token,
		NodeTimeout: coordinator.DefaultNodeTimeout, Ephemeral: true, Log: log,
	})
	if err != nil {
		return err
	}
	c.Client.Addr = c.coordinator.Addr()
	c.nodes = make([]*node.Node, len(configs))
	failures := make([]error, len(configs))
	var group sync.WaitGroup
	for i, config := range configs {
		config.Join, config.Token, config.DataDir, config.Log = []string{c.Client.Addr}, c.Client.Token, c.dir.Join(config.Name), log
		group.Go(func() { c.nodes[i], failures[i] = node.Start(ctx, config) })
	}
	group.Wait()
	return cmp.Or(failures...)
}

// Close kills whatever still runs, and removes every file.
func (c *Cluster) Close() {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	var group sync.WaitGroup
	for _, n := range c.nodes {
		if n != nil {
			group.Go(func() { n.Close(now) })
		}
	}
	group.Wait()
	if c.coordinator != nil {
		c.coordinator.Close()
	}
	os.RemoveAll(c.dir.Path)
	c.dir.Close()
}

// removeAbandoned removes the directories of local clusters that were killed.
func removeAbandoned() {
	// The coordinator's directory is made only once the lock is held, so one that is still starting is passed over.
	started, _ := filepath.Glob(filepath.Join(os.TempDir(), dirPattern, "coordinator"))
	for _, path := range started {
		if !datadir.Owned(filepath.Dir(path)) {
			continue
		}
		if dir, err := datadir.Open(filepath.Dir(path), dirFormat); err == nil {
			os.RemoveAll(dir.Path)
			dir.Close()
		}
	}
}

// nodesFor divides the host among the job's nodes.
func nodesFor(spec *job.Spec) ([]node.Config, error) {
	gpus, err := inventory.GPUs("all")
	if err != nil && spec.PrefersGPU() {
		return nil, err
	}
	configs := make([]node.Config, spec.Nodes)
	wanted := 1
	if spec.GPUsPerNode != nil {
		wanted = max(*spec.GPUsPerNode, 1)
	}
	// NCCL uses NVLink only within what it takes for one host, and refuses two ranks of a host on one GPU.
	host := ""
	if len(gpus) >= len(configs)*min(wanted, len(gpus)) {
		host = "muster-local"
	}
	for i, allotted := range divide(gpus, len(configs), wanted) {
		ranks := max(spec.ProcsPerNode, 1)
		if spec.PrefersGPU() {
			ranks = max(ranks, len(allotted.gpus))
		}
		slots := ranks * max(spec.CPUsPerRank, 1)
		if spec.Elements() != nil { // or its elements would run one at a time
			slots = max(slots, inventory.CPUs()/len(configs))
		}
		configs[i] = node.Config{
			Name:    fmt.Sprintf("local-%0*d", len(strconv.Itoa(len(configs)-1)), i),
			CPUs:    slots,
			Memory:  node.Amount{Percent: node.DefaultMemoryPercent / float64(len(configs)), Bytes: spec.Memory},
			Streams: max(node.DefaultStreams, spec.Streams, ranks),
			GPUs:    allotted.gpus, GPUMemory: allotted.budget(),
			NoCUDA: spec.SMs == 0, Ephemeral: true, SharedAccount: true, SharedHost: host,
		}
	}
	return configs, nil
}

// allotment is a node's GPUs, and the least that it has of any one's free memory.
type allotment struct {
	gpus   []inventory.GPU
	memory int64
}

// budget leaves room for the node's own worker on each GPU.
func (a allotment) budget() node.Amount {
	return node.Amount{Bytes: max(a.memory-worker.Overhead, 1<<20) >> 20 << 20}
}

// divide gives each node its own GPUs. Where there are too few for each to
// have as many as it wants, nodes share them, and split their memory.
func divide(gpus []inventory.GPU, nodes, wanted int) []allotment {
	allotments := make([]allotment, nodes)
	if len(gpus) == 0 {
		return allotments
	}
	each := max(len(gpus)/nodes, min(wanted, len(gpus)))
	sharers := make([]int64, len(gpus))
	for slot := range nodes * each {
		sharers[slot%len(gpus)]++
	}
	for slot := range nodes * each {
		a, gpu := &allotments[slot/each], slot%len(gpus)
		if part := gpus[gpu].Free / sharers[gpu]; a.gpus == nil || part < a.memory {
			a.memory = part
		}
		a.gpus = append(a.gpus, gpus[gpu])
	}
	for _, allotted := range allotments {
		slices.SortFunc(allotted.gpus, func(a, b inventory.GPU) int { return a.Index - b.Index })
	}
	return allotments
}
