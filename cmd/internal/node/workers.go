package node

import (
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/outbox"
	"github.com/muster-gpu/muster/cmd/internal/node/runner"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// maxCache bounds the file cache, which otherwise takes a tenth of the disk.
const maxCache = 64 << 30

// leaseInterval is how often the lease and the time limit of ranks in workers are checked.
const leaseInterval = 100 * time.Millisecond

func deviceKey(device *job.Device) string {
	if device.Kind == job.CPU {
		return rendezvous.CPU
	}
	return device.UUID
}

// startWorkers makes a pool for each device. A worker starts with the first job that needs it.
func (n *Node) startWorkers() error {
	disk, err := n.dir.Disk()
	if err != nil {
		return err
	}
	if n.blobs, err = blob.OpenCache(n.dir.Join("cache"), min(disk.Size/10, maxCache), outbox.UnderCeiling{Store: n.store}); err != nil {
		return err
	}
	n.workers = runner.Workers{}
	env := n.environment().Worker()
	for i := range n.offer.Devices {
		device := &n.offer.Devices[i]
		config := worker.Config{
			Device: deviceKey(device), Budget: device.MemoryBudget,
			Sign: func(text string) string { return n.config.Token.MAC("snapshot", text) },
			Env:  env, Blobs: n.blobs, Log: n.config.Log, Changed: n.reportSoon,
		}
		if gpu, isGPU := n.findGPU(deviceKey(device)); isGPU {
			config.Usable = n.usableGPUs
			config.Vouch = func() error { return n.vouchFor(gpu) }
			config.Failed = func(cause string) { n.failGPU(gpu, inventory.Condition{Fault: wire.Headline(cause)}) }
		}
		pool := worker.NewPool(config)
		n.workers[deviceKey(device)] = pool
		n.onClose(pool.Close)
	}
	return nil
}

// spareMemory returns what neither jobs nor their workers hold of a GPU's budget.
func (n *Node) spareMemory(uuid string) int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	devices := n.ledger().Node().Devices
	gpu := devices[slices.IndexFunc(devices, func(device job.Device) bool { return device.UUID == uuid })]
	return max(gpu.MemoryBudget-gpu.MemoryOutside-gpu.MemoryReserved, 0)
}

// runInWorkers runs the ranks in the device workers. Those are shared and cannot be paused,
// so the ranks are stopped when their lease expires, and their job goes back to its checkpoint.
func (a *attempt) runInWorkers() {
	defer a.endRanks()
	a.node.tasks.Go(func() {
		for sleep(a.ranksGone, leaseInterval) && !a.stopping() {
			switch now := uptime.Now(); {
			case a.isOverdue(now):
				a.recorder.update(func(r *wire.AttemptReport) { r.TimedOut = true })
				a.advance(wire.Stop)
			case now >= a.leaseEnd():
				a.disown("its node had lost touch with the coordinator")
			}
		}
	})
	a.node.workers.Run(a.goals[wire.Stop], a.group, a.node.environment().NCCLSettings(a.group), a.recorder)
}

// isOverdue reports whether the time limit of the latest order has passed.
func (a *attempt) isOverdue(now time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	limit := a.directive.TimeLimit
	return limit != nil && *limit > 0 && now-a.accepted >= *limit
}
