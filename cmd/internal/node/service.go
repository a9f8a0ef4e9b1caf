package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/hang"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/internal/wire"
)

// The node tests the GPUs that are out of service here, and lets go of them all while it is drained. The driver
// resets no GPU that any process has open, and NVML, a device worker and a test each count.
//
// Anything may happen to a GPU that the node has let go of. So from then until it has read them all again, its reports
// ask for no new attempt, and it refuses one with GPUs that was already on its way.

const (
	serviceInterval = time.Second
	evictTimeout    = 10 * time.Second
	// serviceTimeout is how long NVML has to answer about a GPU that takes no job meanwhile. The node's other GPUs wait for that too.
	serviceTimeout = 20 * time.Second
	// hangingAfter is how long a call to NVML has been under way before a node that is drained, undrained or stopped takes it to hang.
	hangingAfter = 2 * time.Second
)

// checkGPUs finds the GPUs that are out of service from the start.
func (n *Node) checkGPUs(ctx context.Context) {
	if len(n.config.GPUs) > 0 {
		n.awaitSupervisors(ctx)
	}
	n.readConditions(n.config.GPUs...)
	for _, gpu := range n.config.GPUs {
		if state := n.health.State(gpu.UUID); state.Fatal { // The last daemon may not have got to its jobs.
			n.afterFault(gpu, inventory.Condition{Fault: state.Cause, Fatal: true}, false)
		}
	}
	n.checkMemories()
	if err := n.completeOffer(ctx, n.usableGPUs()); err != nil {
		for _, gpu := range n.config.GPUs {
			n.failGPU(gpu, inventory.Condition{Fault: wire.Headline(err.Error())})
		}
	}
}

// checkMemories comes when the node has not been watching. NVML keeps no Xid from that time, but it counts the memory's errors.
func (n *Node) checkMemories() {
	for _, gpu := range n.config.GPUs {
		if n.monitor.Hanging(gpu.UUID, hangingAfter) {
			continue
		}
		newErrors, err := n.readMemory(gpu.UUID)
		if newErrors {
			n.failGPU(gpu, inventory.Condition{Fault: "its count of memory errors that could not be corrected has risen", Fatal: true})
		}
		if err != nil {
			n.failGPU(gpu, inventory.Condition{Fault: err.Error()})
		}
	}
	if len(n.config.GPUs) > 0 && !n.config.Ephemeral {
		n.saveOutages()
	}
}

// readMemory asks for more than a regular reading should, since the GPU's firmware is slow to answer.
// It reports errors that are new since its last call, and returns an error if the GPU can take no jobs.
func (n *Node) readMemory(uuid string) (newErrors bool, _ error) {
	var health []inventory.Health
	if !hang.ReturnsWithin(inventory.ReadingTimeout, func() { _, health, _ = inventory.ReadHealth([]string{uuid}) }) {
		return false, inventory.ErrHangs
	}
	if len(health) == 0 {
		return false, nil
	}
	if health[0].Lost == nil {
		newErrors = n.health.CountMemoryErrors(uuid, health[0].MemoryErrors)
	}
	if health[0].RepairFailed {
		return newErrors, errors.New("it has bad memory that it could not set aside")
	}
	return newErrors, nil
}

// usableGPUs lists those that a device worker may open. CUDA would ignore all that follow a lost one in CUDA_VISIBLE_DEVICES.
func (n *Node) usableGPUs() (uuids []string) {
	for _, gpu := range n.config.GPUs {
		if n.health.State(gpu.UUID).Cause == "" && !n.released.Load() {
			uuids = append(uuids, gpu.UUID)
		}
	}
	return uuids
}

// noteDrain takes in whether the orders say that the node is drained. n.mu is held.
func (n *Node) noteDrain(drained bool) {
	if n.drained && !drained {
		for _, gpu := range n.config.GPUs {
			n.health.Forgive(gpu.UUID)
		}
		n.saveOutages()
	}
	if n.drained != drained {
		n.drained = drained
		nudge(n.drainChanged)
	}
}

// keepServicing does one thing at a time, so no test runs once the GPUs have been let go.
func (n *Node) keepServicing() {
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.drainChanged:
		case <-time.After(serviceInterval):
		}
		n.mu.Lock()
		release := n.drained && !slices.ContainsFunc(n.liveAttempts(), func(a *attempt) bool { return len(a.group.Grant.GPUs) > 0 && a.done.Err() == nil })
		if release && !n.released.Swap(true) {
			n.reportSoon()
		}
		n.mu.Unlock()
		if release {
			n.releaseGPUs()
		} else if n.resumeMonitoring() {
			n.testGPUs()
		}
	}
}

func (n *Node) releaseGPUs() {
	if !n.monitoring.Load() {
		return
	}
	for _, gpu := range n.config.GPUs {
		if err := n.evictWorkers(gpu.UUID); err != nil {
			n.config.Log.Warn("a device worker still has its GPU open", "error", err)
		}
	}
	if !n.monitor.Close() {
		return // The next round tries again, and drainNotices says why.
	}
	n.monitoring.Store(false)
	n.config.Log.Info("the node is drained, and has let go of its GPUs")
	n.reportSoon()
}

// drainNotices names the GPUs that keep a drained node from closing NVML. n.mu is held.
func (n *Node) drainNotices() (notices []string) {
	for _, gpu := range n.config.GPUs {
		if n.drained && n.monitor.Hanging(gpu.UUID, hangingAfter) {
			notices = append(notices, fmt.Sprintf("NVML hangs on GPU %d, so the node cannot let go of its GPUs; if that lasts, reboot the host", gpu.Index))
		}
	}
	return notices
}

func (n *Node) evictWorkers(uuid string) error {
	ctx, cancel := context.WithTimeout(n.ctx, evictTimeout)
	defer cancel()
	return n.workers[uuid].Evict(ctx)
}

// resumeMonitoring opens NVML and reads the GPUs, if the node has let go of them. It reports whether NVML is open.
func (n *Node) resumeMonitoring() bool {
	if n.monitoring.Load() && !n.released.Load() {
		return true
	}
	err := n.monitor.Open()
	if err == nil {
		n.monitoring.Store(true)
		n.readAgain(n.config.GPUs)
		n.checkMemories()
	} else {
		for _, gpu := range n.config.GPUs {
			n.observe(gpu, inventory.Condition{Fault: err.Error() + "; if the driver has been replaced, reload the node with SIGHUP"})
		}
	}
	n.mu.Lock() // so that no report asks for attempts and shows the GPUs as they were
	defer n.mu.Unlock()
	if n.released.Swap(false) {
		n.reportSoon()
	}
	return err == nil
}

// readAgain returns once each of some GPUs has been read, or else is out of service because NVML hangs on it.
func (n *Node) readAgain(gpus []inventory.GPU) {
	var readings sync.WaitGroup
	for _, gpu := range gpus {
		readings.Go(func() {
			if n.monitor.Hanging(gpu.UUID, hangingAfter) || !hang.ReturnsWithin(serviceTimeout, func() { n.readConditions(gpu) }) {
				n.observe(gpu, nvmlHangs)
			}
		})
	}
	readings.Wait()
}

// testGPUs tests those that are due. They come back together, so that a job which takes all of a node's GPUs does not start with one.
func (n *Node) testGPUs() {
	due := slices.DeleteFunc(slices.Clone(n.config.GPUs), func(gpu inventory.GPU) bool {
		return len(n.holders(gpu.UUID)) > 0 || !n.health.BeginTest(time.Now(), gpu.UUID)
	})
	if len(due) == 0 {
		return
	}
	failures := make([]error, len(due))
	var tests sync.WaitGroup
	for i, gpu := range due {
		tests.Go(func() {
			_, badMemory := n.readMemory(gpu.UUID) // New errors belong to the fault that took it out of service.
			if failures[i] = cmp.Or(n.evictWorkers(gpu.UUID), badMemory); failures[i] == nil {
				failures[i] = n.selfTest(n.ctx, gpu.UUID)
			}
		})
	}
	tests.Wait()
	var passed []string
	for i, gpu := range due {
		if failures[i] == nil {
			passed = append(passed, gpu.UUID)
		}
	}
	asked := n.completeOffer(n.ctx, passed) // CUDA may never have started before
	n.readXids()
	n.readAgain(due)

	defer n.saveOutages()
	n.mu.Lock() // so that no report shows only some of them
	defer n.mu.Unlock()
	for i, gpu := range due {
		failure := ""
		if err := cmp.Or(failures[i], asked); err != nil {
			failure = wire.Headline(err.Error())
		}
		if n.health.EndTest(time.Now(), gpu.UUID, failure) {
			n.config.Log.Info("a GPU has passed its test, and is back in service", "gpu", gpu.Index, "uuid", gpu.UUID)
		}
	}
	n.reportSoon()
}
