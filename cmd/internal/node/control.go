package node

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

func (n *Node) subscribe() error {
	_, err := wire.OrdersFor(n.boot).Subscribe(n.control, func(orders *wire.Orders, err error) {
		if err != nil {
			n.config.Log.Warn("cannot read the coordinator's orders", "error", err)
			return
		}
		n.obey(orders)
	})
	return errors.Join(err, n.serveRequests())
}

// obey moves the node towards what the orders say.
func (n *Node) obey(orders *wire.Orders) {
	if orders.Dismissal != "" {
		select {
		case n.dismissed <- errors.New(orders.Dismissal):
		default:
		}
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil || cmp.Or(cmp.Compare(orders.Term, n.term), cmp.Compare(orders.Seq, n.seq)) <= 0 {
		return
	}
	if n.term == 0 {
		close(n.joined)
	}
	n.term, n.seq = orders.Term, orders.Seq

	wanted := map[wire.AttemptID]bool{}
	for i := range orders.Attempts {
		order := &orders.Attempts[i]
		wanted[order.ID] = true
		if n.attempts[order.ID] == nil && order.Assignment != nil {
			n.accept(order)
		}
		if a := n.attempts[order.ID]; a != nil {
			a.follow(order)
		}
	}
	for id, a := range n.attempts {
		if !wanted[id] {
			a.abandon()
		}
	}
}

// accept takes on a new attempt. The ledger has the last word: it may be refused. n.mu is held.
func (n *Node) accept(order *wire.Order) {
	a := newAttempt(n, order)
	if a == nil {
		return
	}
	refusal := n.ledger().Reserve(a.member.Grant)
	if n.leaving {
		refusal = errors.New("it is shutting down")
	}
	a.holdsGrant = refusal == nil
	n.attempts[order.ID] = a
	a.follow(order) // before it runs, so that an attempt which is already over never starts
	n.tasks.Go(func() {
		log := n.config.Log.With("job", order.ID.Job, "attempt", order.ID.Number)
		if refusal != nil {
			log.Warn("refused a job", "error", refusal)
		} else {
			log.Info("took on a job", "ranks", a.member.Grant.Ranks, "gpus", len(a.member.Grant.GPUs))
		}
		a.run(refusal)
		log.Info("done with a job")
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.attempts, order.ID)
		n.changed.fire()
	})
}

// liveAttempts returns those that still hold their grants. n.mu is held.
func (n *Node) liveAttempts() (live []*attempt) {
	for _, a := range n.attempts {
		if a.holdsGrant && !a.isDone() {
			live = append(live, a)
		}
	}
	return live
}

// ledger is derived from the attempts each time, so that no reservation can leak. n.mu is held.
func (n *Node) ledger() *scheduler.Ledger {
	var held []job.Grant
	for _, a := range n.liveAttempts() {
		held = append(held, a.member.Grant)
	}
	return scheduler.NewLedger(n.describe(), held...)
}

// describe returns the offer with the state of each device's worker.
func (n *Node) describe() job.Node {
	node := n.offer
	node.Devices = slices.Clone(node.Devices)
	for i := range node.Devices {
		device := &node.Devices[i]
		state := n.workers[deviceKey(device)].State()
		device.Generation, device.Unhealthy = state.Generation, state.Unhealthy
		if device.Kind == job.CPU && n.diskFull.Load() {
			device.Unhealthy = "the disk under " + n.dir.Path + " is full"
		}
	}
	return node
}

// checkDisk keeps new jobs off a node that has no room for their logs.
func (n *Node) checkDisk() {
	const least = 8 << 20
	disk, err := n.dir.Disk()
	if full := err == nil && disk.Size > 0 && disk.Free < least; n.diskFull.Swap(full) != full {
		n.config.Log.Warn("the node's disk has changed", "full", full, "dir", n.dir.Path)
	}
}

func (n *Node) keepReporting() {
	ticker := time.NewTicker(wire.ReportInterval)
	defer ticker.Stop()
	for {
		n.report()
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.C:
			n.checkDisk()
		case <-n.changed:
		}
	}
}

func (n *Node) report() {
	n.mu.Lock()
	n.reportSeq++
	report := wire.Report{ID: n.id, Boot: n.boot, Born: n.born, Seq: n.reportSeq, Node: n.describe(), Loads: n.loads(), Leaving: n.leaving}
	for _, a := range n.attempts {
		report.Attempts = append(report.Attempts, a.snapshot())
	}
	n.mu.Unlock()
	if err := wire.Reports.Publish(n.control, &report); err != nil && n.control.IsConnected() {
		n.config.Log.Warn("cannot report to the coordinator", "error", err)
	}
}
