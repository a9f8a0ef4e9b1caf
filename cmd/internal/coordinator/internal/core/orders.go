package core

import (
	"slices"

	"github.com/muster-gpu/muster/internal/wire"
)

// assignmentBudget keeps orders within a NATS message. Assignments that do not fit follow with the next orders.
const assignmentBudget = 400 << 10

// fullCauses is how many failed ranks of an attempt have their cause passed on. The rest mostly failed because of those.
const fullCauses = 16

func abridged(ended []wire.EndedRank) []wire.EndedRank {
	if len(ended) <= fullCauses {
		return ended
	}
	ended, failures := slices.Clone(ended), 0
	for i := range ended {
		if ended[i].Cause == "" {
			continue
		}
		if failures++; failures > fullCauses {
			ended[i].Cause = "failed"
		}
	}
	return ended
}

func (c *Core) ordersFor(n *nodeState) wire.Orders {
	c.orderSeq++
	orders := wire.Orders{Term: c.term, Seq: c.orderSeq}
	room := assignmentBudget
	for _, j := range n.jobs() {
		p := j.progress
		order := wire.Order{ID: j.Attempt.ID, Goal: j.goal(), MasterPort: p.masterPort, Ended: abridged(p.ended)}
		if !p.members[j.memberOn(n)].accepted && room > 0 {
			order.Assignment = &wire.Assignment{Work: j.Work, Env: j.env, Restarts: j.Restarts, Gang: j.Attempt.Gang, Checkpoint: j.Checkpoint}
			room -= wire.TextSize(j.env, j.Work.Spec.Command) + statusSize(&j.Status)
		}
		orders.Attempts = append(orders.Attempts, order)
	}
	return orders
}
