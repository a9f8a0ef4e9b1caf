package node

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/worker"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	maxCache     = 64 << 30
	evictTimeout = 30 * time.Second
)

func deviceKey(device *job.Device) string {
	if device.Kind == job.CPU {
		return rendezvous.CPU
	}
	return device.UUID
}

// startWorkers makes a keeper for each device. Its worker starts with the first job that needs it.
func (n *Node) startWorkers() error {
	disk, err := n.dir.Disk()
	if err != nil {
		return err
	}
	if n.blobs, err = blob.OpenCache(n.dir.Join("cache"), min(disk.Size/10, maxCache), n.store); err != nil {
		return err
	}
	n.workers = map[string]*worker.Keeper{}
	env := n.workerEnvironment()
	for i := range n.offer.Devices {
		device := &n.offer.Devices[i]
		keeper := worker.NewKeeper(worker.Config{
			Device: deviceKey(device), Budget: device.MemoryBudget,
			Env: env, Blobs: n.blobs, Dir: n.scratch(), Log: n.config.Log, Changed: n.changed.fire,
		})
		n.workers[deviceKey(device)] = keeper
		n.onClose(keeper.Close)
	}
	return nil
}

// evictWorkers gives a command its whole GPUs, with no idle worker's context on them.
func (a *attempt) evictWorkers() error {
	ctx, cancel := context.WithTimeout(a.wanted, evictTimeout)
	defer cancel()
	for _, gpu := range a.member.Grant.GPUs {
		if !gpu.Whole {
			continue
		}
		if err := a.node.workers[gpu.UUID].Evict(ctx); err != nil {
			return fmt.Errorf("end the worker of GPU %s: %w", gpu.UUID, err)
		}
	}
	return nil
}

// runInWorkers hands each device's ranks to its worker, and returns once all have ended.
func (a *attempt) runInWorkers() {
	grant := a.member.Grant
	ranksOn := map[string]map[int]string{}
	for local := range grant.Ranks {
		device, number := deviceOfRank(grant, local), a.member.FirstRank+local
		if ranksOn[device] == nil {
			ranksOn[device] = map[int]string{}
		}
		ranksOn[device][number] = a.rendezvous.Address(number)
	}
	settings := environment{}
	settings.add(a.assignment.Env, func(name string) bool { return strings.HasPrefix(name, "NCCL_") && name != "NCCL_HOSTID" })

	var group sync.WaitGroup
	for device, ranks := range ranksOn {
		task := worker.Task{
			JobID: a.id.Job, Attempt: a.id.Number, Program: a.assignment.Work.Program, Bench: a.spec().Bench,
			Size: a.assignment.Size(), Ranks: ranks, Env: settings.list(), Grace: a.spec().GracePeriod(),
			HostMemory: grant.Memory / int64(grant.Ranks) * int64(len(ranks)),
			Checkpoint: a.assignment.Checkpoint,
			Checkpointed: func(checkpoint blob.Digest) {
				a.update(func(r *wire.AttemptReport) { r.Checkpoint = checkpoint })
			},
		}
		group.Go(func() { a.node.workers[device].Run(a.goals[wire.Stop], task, a) })
	}
	group.Wait()
}
