package node

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/lease"
	"github.com/muster-gpu/muster/cmd/internal/node/uptime"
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

// obey makes the node run what the orders list, and nothing else. Orders that are not newer than the
// last are ignored, so neither a late message nor a deposed coordinator can undo anything.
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
	if n.lastOrders == 0 {
		// The earlier daemon may have obeyed later orders of this term. None of those answers a report of this one.
		if orders.Term == n.term && time.Duration(orders.Answers) < n.started {
			return
		}
		close(n.joined)
	}
	if n.offer.State != job.NodeLeft && (orders.Term != n.term || !slices.Equal(orders.Coordinators, n.coordinatorAddrs)) {
		if err := n.saveBoot(orders.Term, orders.Coordinators); err != nil {
			n.config.Log.Warn("cannot store the coordinator's term", "error", err)
		}
	}
	n.term, n.seq, n.coordinatorAddrs, n.lastOrders = orders.Term, orders.Seq, orders.Coordinators, uptime.Now()
	n.noteDrain(orders.Drained)
	n.logs.Discard(orders.Discard)
	n.outbox.Discard(orders.Discard)
	n.witness.Heard(n.lastOrders, orders)

	wanted := map[wire.AttemptID]bool{}
	for i := range orders.Attempts {
		order := &orders.Attempts[i]
		wanted[order.ID] = true
		if n.attempts[order.ID] == nil && order.Assignment != nil {
			n.accept(order)
		}
		if a := n.attempts[order.ID]; a != nil {
			a.follow(order, time.Duration(orders.Answers)+lease.Length(a.group.NodeTimeout))
		}
	}
	for id, a := range n.attempts {
		if wanted[id] {
			continue
		}
		// The coordinator may yet accept the result of an attempt that it gave up, so that is reported to its end.
		a.advance(wire.Kill)
		if a.doneIn != 0 && orders.Answers >= a.doneIn {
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
	refusal := n.ledger().Reserve(a.group.Grant)
	if n.released.Load() && len(a.group.Grant.GPUs) > 0 {
		refusal = errors.New("it has not read its GPUs since it was drained")
	}
	if n.leaving {
		refusal = errors.New("it is shutting down")
	}
	a.holdsGrant = refusal == nil
	a.follow(order, 0) // before it runs, so that an attempt which is already over never starts
	n.track(a, func() {
		if refusal != nil {
			a.log.Warn("refused a job", "error", refusal)
		} else {
			a.log.Info("took on a job", "ranks", a.group.Grant.Ranks, "gpus", len(a.group.Grant.GPUs))
		}
		a.run(refusal)
	})
}

// track lists an attempt for as long as its task runs. n.mu is held.
func (n *Node) track(a *attempt, task func()) {
	n.attempts[a.group.Attempt] = a
	n.tasks.Go(func() {
		task()
		a.log.Info("done with a job")
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.attempts, a.group.Attempt)
		n.reportSoon()
	})
}

// liveAttempts returns those that still hold their grants. n.mu is held.
func (n *Node) liveAttempts() (live []*attempt) {
	for _, a := range n.attempts {
		if a.holdsGrant && a.done.Err() == nil || len(a.stuck) > 0 {
			live = append(live, a)
		}
	}
	return live
}

// ledger is derived from the attempts each time, so that no reservation can leak. n.mu is held.
func (n *Node) ledger() *scheduler.Ledger { return n.ledgerOf(n.liveAttempts()) }

func (n *Node) ledgerOf(attempts []*attempt) *scheduler.Ledger {
	var held []job.Grant
	for _, a := range attempts {
		held = append(held, a.held())
	}
	return scheduler.NewLedger(n.describe(), held...)
}

// describe returns the offer with its notices, and the state of each device's worker. n.mu is held.
func (n *Node) describe() job.Node {
	node := n.offer
	node.Devices, node.Notices, node.GPUsOpen = slices.Clone(node.Devices), n.drainNotices(), n.monitoring.Load()
	for _, why := range n.config.LeftOut {
		node.Notices = append(node.Notices, why.Error())
	}
	for i := range node.Devices {
		device := &node.Devices[i]
		state := n.workers[deviceKey(device)].State()
		device.Generation, device.Unhealthy = state.Generation, state.Unhealthy
		if device.Kind == job.GPU {
			gpu := n.health.State(device.UUID)
			device.Unhealthy, device.Faults, device.Exclusive = cmp.Or(gpu.Unhealthy, state.Unhealthy), gpu.Faults, gpu.Exclusive
		}
		if device.Kind == job.CPU && n.diskFull.Load() {
			device.Unhealthy = "the disk under " + n.dir.Path + " is full"
		}
	}
	for _, a := range n.attempts {
		if len(a.stuck) > 0 {
			node.Notices = append(node.Notices, a.stuckNotice())
		}
	}
	slices.Sort(node.Notices)
	return node
}

// checkDisk keeps new jobs off a node that has no room for their logs.
func (n *Node) checkDisk() {
	const least = 8 << 20
	disk, err := n.dir.Disk()
	full := err == nil && disk.Size > 0 && disk.Free < least
	if n.diskFull.Swap(full) != full {
		n.config.Log.Warn("the node's disk has changed", "full", full, "dir", n.dir.Path)
	}
}

// keepReporting sends a report at each change, and regularly as a heartbeat. The coordinator answers each with orders.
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

// reportSoon has the next report sent without waiting for its time. It never blocks.
func (n *Node) reportSoon() { nudge(n.changed) }

// nudge wakes the goroutine that reads a channel with room for one, unless it is due to wake already.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (n *Node) report() {
	n.mu.Lock()
	now := uptime.Now()
	n.reportSeq = max(n.reportSeq+1, uint64(now))
	report := wire.Report{ID: n.id, Boot: n.boot, Born: n.born, Seq: n.reportSeq, Node: n.describe(), Loads: n.loads(), Leaving: n.leaving}
	report.Confirmed, report.GPUsUnread = n.witness.Confirmed(now), n.released.Load()
	var stuck []*attempt
	for _, a := range n.attempts {
		if !a.listed.Load() {
			continue
		}
		state := a.recorder.snapshot()
		if state.Phase == wire.Done && len(a.stuck) > 0 {
			stuck = append(stuck, a)
		}
		if state.Phase == wire.Done && a.doneIn == 0 {
			a.doneIn = report.Seq
		}
		report.Attempts = append(report.Attempts, state)
	}
	slices.SortFunc(stuck, func(a, b *attempt) int { return cmp.Compare(a.folder, b.folder) }) // or each report would look like a change
	for _, a := range stuck {
		report.Stuck = append(report.Stuck, a.held())
	}
	report.Holding = append(report.Holding, n.logs.Holding()...) // after the attempts, so that one which is Done is covered
	report.Holding = append(report.Holding, n.outbox.Holding()...)
	n.mu.Unlock()
	if err := wire.Reports.Publish(n.control, &report); err != nil && n.control.IsConnected() {
		n.config.Log.Warn("cannot report to the coordinator", "error", err)
	}
}
