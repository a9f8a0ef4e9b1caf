package node

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/worker"
)

const (
	outsideInterval = time.Second
	// Outside use is rounded up to this, so that the offer changes seldom.
	outsideStep = 256 << 20
)

// openMonitor also turns each GPU's Free into what would be free with no process on it. A budget is that of an
// idle GPU. What outsiders (processes that this node did not start) use is taken off only for as long as they use it.
func (n *Node) openMonitor() (err error) {
	if len(n.config.GPUs) == 0 {
		return nil
	}
	if n.monitor, err = inventory.OpenMonitor(); err != nil {
		return err
	}
	n.onClose(func() { n.monitor.Close() })
	n.monitoring.Store(true)
	n.config.GPUs = slices.Clone(n.config.GPUs)
	for i := range n.config.GPUs {
		gpu := &n.config.GPUs[i]
		usage, _ := n.monitor.Usage(gpu.UUID) // what cannot be read counts as none
		gpu.Free = min(gpu.Free+usage.Used, gpu.Memory)
	}
	return nil
}

// goAskingNVML starts a task that may hang in NVML. A daemon that closes waits only briefly for it.
func (n *Node) goAskingNVML(task func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		task()
	}()
	n.tasks.Go(func() {
		<-n.ctx.Done()
		select {
		case <-ended:
		case <-time.After(hangingAfter):
		}
	})
}

// describeGPUs completes the offer, whose first devices are those of the config.
func (n *Node) describeGPUs(ctx context.Context) {
	for i, gpu := range n.config.GPUs {
		device := &n.offer.Devices[i]
		for _, other := range n.config.GPUs {
			device.Links = append(device.Links, gpu.Links[other.UUID])
		}
		device.MemoryOutside, _ = n.readOutside(i)
	}
	n.checkGPUs(ctx)
}

// watchOutsiders keeps each GPU's MemoryOutside up to date.
func (n *Node) watchOutsiders() {
	last := make([]int64, len(n.config.GPUs))
	for len(last) > 0 && sleep(n.ctx, outsideInterval) {
		for i := range last {
			now, known := n.readOutside(i)
			if !known {
				continue
			}
			// A rise counts only once it is seen twice, since a rank that has just exited looks like an outsider.
			n.mu.Lock()
			if device := &n.offer.Devices[i]; now <= device.MemoryOutside || last[i] > device.MemoryOutside {
				device.MemoryOutside = now
			}
			n.mu.Unlock()
			last[i] = now
		}
	}
}

// readOutside returns how much of a GPU's budget is held by processes that this node did not start.
func (n *Node) readOutside(index int) (held int64, known bool) {
	gpu := n.config.GPUs[index]
	usage, err := n.monitor.Usage(gpu.UUID)
	if err != nil {
		return 0, false
	}
	roots := []int{os.Getpid()}
	for _, a := range n.supervised() { // which are no children of a daemon that has been restarted
		roots = append(roots, a.supervisorPID())
	}
	var ours int64
	for pid, size := range usage.ByPID {
		if slices.ContainsFunc(roots, func(root int) bool { return descendsFrom(pid, root) }) {
			ours += size
		}
	}
	// In a container NVML may know our processes by other ids. They must not count twice.
	if ours == 0 && usage.Used > 0 && len(n.holders(gpu.UUID)) > 0 {
		return 0, false
	}
	budget := n.offer.Devices[index].MemoryBudget
	spare := max(gpu.Free-worker.Overhead-budget, 0)
	held = usage.Used - ours - spare
	if held < outsideStep {
		return 0, true
	}
	return min((held+outsideStep-1)/outsideStep*outsideStep, budget), true
}
