package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/hang"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// The node finds a GPU's faults here, and tells the attempts that have the GPU. service.go brings it back.

const (
	faultInterval = 500 * time.Millisecond
	// lookTimeout bounds how long an attempt's end, or its checkpoint, waits to hear from NVML whether its GPUs are at fault.
	lookTimeout = 5 * time.Second
)

var nvmlHangs = inventory.Condition{Fault: inventory.ErrHangs.Error()}

// watchGPUs reads Xids apart from conditions, and each GPU's condition apart from the others', since NVML can hang on a sick GPU.
func (n *Node) watchGPUs() {
	n.goAskingNVML(func() {
		for sleep(n.ctx, faultInterval) {
			n.readXids()
		}
	})
	for _, gpu := range n.config.GPUs {
		n.goAskingNVML(func() {
			for sleep(n.ctx, 2*faultInterval) {
				n.readConditions(gpu)
			}
		})
	}
}

func (n *Node) readConditions(gpus ...inventory.GPU) {
	for _, gpu := range gpus {
		readOrTimeOut(func() (inventory.Condition, bool) { return n.monitor.Condition(gpu.UUID) }, func(condition inventory.Condition) { n.observe(gpu, condition) })
	}
}

// readOrTimeOut passes a reading to observe. If that is overdue, it passes a fault meanwhile, since the reading cannot be interrupted.
func readOrTimeOut(read func() (inventory.Condition, bool), observe func(inventory.Condition)) {
	overdue := time.AfterFunc(inventory.ReadingTimeout, func() { observe(nvmlHangs) })
	condition, known := read()
	overdue.Stop()
	if known {
		observe(condition)
	}
}

// observe takes in a reading of a condition that lasts.
func (n *Node) observe(gpu inventory.GPU, condition inventory.Condition) {
	n.afterFault(gpu, condition, n.health.Observe(time.Now(), gpu.UUID, condition))
}

// readXids returns once every Xid so far has been acted on, also those that another caller has taken.
func (n *Node) readXids() {
	n.readingXids.Lock()
	defer n.readingXids.Unlock()
	for _, xid := range n.monitor.Xids() {
		gpu, _ := n.findGPU(xid.UUID) // The monitor watches no other.
		n.config.Log.Warn("a GPU has reported an error", "gpu", gpu.Index, "uuid", gpu.UUID, "xid", xid.Number)
		switch {
		case xid.BlamesGPU():
			n.failGPU(gpu, inventory.Condition{Fault: "it reported " + xid.String(), Fatal: true})
		case xid.BlamesProgram():
			holders := n.holders(gpu.UUID)
			for _, a := range holders {
				if !xid.FollowsKill() || !a.stopping() {
					a.recorder.noteXid(fmt.Sprintf("%s reported %s", n.nameOf(gpu.UUID), xid), len(holders) > 1)
				}
			}
		}
	}
}

// failGPU takes a GPU out of service for something that is seen only once.
func (n *Node) failGPU(gpu inventory.GPU, fault inventory.Condition) {
	n.afterFault(gpu, fault, n.health.Fail(time.Now(), gpu.UUID, fault))
}

// afterFault follows the change to n.health, so an attempt is either refused by the ledger or found here.
func (n *Node) afterFault(gpu inventory.GPU, condition inventory.Condition, news bool) {
	if news {
		n.config.Log.Error("a GPU is out of service", "gpu", gpu.Index, "uuid", gpu.UUID, "cause", condition.Fault)
		n.saveOutages()
		n.reportSoon()
	}
	if !condition.Fatal {
		return
	}
	// A fault is read some time after it came. So ranks that have ended since, however well, may have saved wrong results.
	for _, a := range n.holders(gpu.UUID) {
		if a.blameGPU(gpu.UUID, condition.Fault) && a.ranksGone.Err() == nil && !a.succeeded() {
			a.advance(wire.Kill) // with no grace: what it would save may be wrong
		}
	}
}

func (n *Node) findGPU(uuid string) (_ inventory.GPU, offered bool) {
	if at := slices.IndexFunc(n.config.GPUs, func(gpu inventory.GPU) bool { return gpu.UUID == uuid }); at >= 0 {
		return n.config.GPUs[at], true
	}
	return inventory.GPU{}, false
}

func (n *Node) nameOf(uuid string) string {
	if gpu, offered := n.findGPU(uuid); offered {
		return fmt.Sprintf("GPU %d of node %s (%s)", gpu.Index, n.config.Name, uuid)
	}
	return fmt.Sprintf("a GPU of node %s (%s)", n.config.Name, uuid)
}

// holders returns the attempts that hold any of a GPU.
func (n *Node) holders(uuid string) []*attempt {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(n.liveAttempts(), func(a *attempt) bool { return a.indexOfGPU(uuid) < 0 || a.held().GPUs == nil }) // as when it is suspended
}

func (a *attempt) indexOfGPU(uuid string) int {
	return slices.IndexFunc(a.group.Grant.GPUs, func(gpu job.GPUGrant) bool { return gpu.UUID == uuid })
}

// succeeded reports whether all the ranks have exited with 0.
func (a *attempt) succeeded() bool {
	ranks := a.recorder.snapshot().Ranks
	return len(ranks) == a.group.Grant.Ranks && !slices.ContainsFunc(ranks, func(r wire.RankReport) bool { return r.Exit == nil || r.Exit.Code != 0 })
}

// blameGPU makes a GPU the cause of the attempt's failure. It returns false if another is already.
func (a *attempt) blameGPU(uuid, cause string) bool {
	g := a.group
	if a.recorder.snapshot().GPUFailure != nil {
		return false
	}
	failure := &job.Failure{
		Code: job.FailureGPU, Rank: g.FirstRank + a.indexOfGPU(uuid)%g.Grant.Ranks, Node: g.Grant.Node,
		Message: a.node.nameOf(uuid) + " failed: " + cause,
	}
	a.log.Warn("a job's GPU has failed", "cause", failure.Message)
	a.recorder.update(func(r *wire.AttemptReport) { r.GPUFailure = failure })
	a.recorder.excuse(rank.Exit{Code: job.ExitOther, Message: failure.Message, FailureCode: job.FailureGPU, Blameless: true})
	return true
}

// look reads what has happened to some GPUs so far, without waiting for the next regular reading.
func (n *Node) look(gpus ...inventory.GPU) {
	answering := slices.DeleteFunc(slices.Clone(gpus), func(gpu inventory.GPU) bool { return n.monitor.Hanging(gpu.UUID, lookTimeout) })
	hang.ReturnsWithin(lookTimeout, func() {
		n.readXids()
		n.readConditions(answering...)
	})
}

// vouchFor returns an error if what a GPU has computed so far may be wrong.
func (n *Node) vouchFor(gpu inventory.GPU) error {
	n.look(gpu)
	if state := n.health.State(gpu.UUID); state.Fatal {
		return fmt.Errorf("%s failed: %s", n.nameOf(gpu.UUID), state.Cause)
	}
	return nil
}

// offeredGPUs returns those of the attempt's GPUs that this daemon offers.
func (a *attempt) offeredGPUs() []inventory.GPU {
	return slices.DeleteFunc(slices.Clone(a.node.config.GPUs), func(gpu inventory.GPU) bool { return a.indexOfGPU(gpu.UUID) < 0 })
}

// vouchForSuspended ends an attempt that has just been suspended, if what it keeps may be wrong. No later fault of its GPUs concerns it.
func (a *attempt) vouchForSuspended() {
	for _, gpu := range a.offeredGPUs() {
		if a.node.vouchFor(gpu) != nil && a.blameGPU(gpu.UUID, a.node.health.State(gpu.UUID).Cause) {
			a.advance(wire.Kill)
		}
	}
}

// lastLook comes before an attempt is Done. A rank often dies of its GPU's fault before the node's next reading, and would be
// blamed. One that exits with 0 would pass for a success. And an Xid that it left behind would be put down to the next job.
func (a *attempt) lastLook() {
	n, gpus := a.node, a.offeredGPUs()
	if len(gpus) == 0 {
		return
	}
	failed := slices.ContainsFunc(a.recorder.snapshot().Ranks, func(r wire.RankReport) bool { return r.Exit != nil && r.Exit.Code != 0 })
	n.look(gpus...)
	if !failed {
		return
	}
	a.recorder.showXid()
	for _, gpu := range gpus {
		if cause := n.health.State(gpu.UUID).Cause; cause != "" {
			a.blameGPU(gpu.UUID, cause)
		}
	}
}
