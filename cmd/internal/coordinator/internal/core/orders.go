package core

import "github.com/muster-gpu/muster/internal/wire"

// assignmentBudget keeps orders within a NATS message. Assignments that do not fit follow with the next orders.
const assignmentBudget = 400 << 10

func (c *Core) ordersFor(n *nodeState) wire.Orders {
	c.orderSeq++
	orders := wire.Orders{Term: c.term, Seq: c.orderSeq}
	room := assignmentBudget
	for _, j := range n.jobs() {
		p := j.progress
		order := wire.Order{ID: j.Attempt.ID, Goal: j.goal(), MasterPort: p.masterPort, Ended: p.ended}
		if !p.members[j.memberOn(n)].accepted && room > 0 {
			order.Assignment = &wire.Assignment{Work: j.Work, Env: j.env, Restarts: j.Restarts, Gang: j.Attempt.Gang, Checkpoint: j.Checkpoint}
			room -= wire.TextSize(j.env, j.Work.Spec.Command) + statusSize(&j.Status)
		}
		orders.Attempts = append(orders.Attempts, order)
	}
	return orders
}
