package core

import (
	"fmt"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

func (c *Core) snapshotNodes() []scheduler.Node {
	nodes := make([]scheduler.Node, 0, len(c.nodes))
	for _, n := range c.sortedNodes() {
		nodes = append(nodes, scheduler.Node{Node: n.view(), Held: n.held(), Paused: n.paused()})
	}
	return nodes
}

func (c *Core) schedule() {
	if len(c.queue) == 0 {
		return
	}
	snapshot := scheduler.Snapshot{Nodes: c.snapshotNodes(), Queue: make([]scheduler.Request, 0, len(c.queue))}
	for _, j := range c.queue {
		if j.notBefore.IsZero() {
			snapshot.Queue = append(snapshot.Queue, j.request())
		}
	}
	for _, decision := range scheduler.Plan(snapshot) {
		if j := c.jobs[decision.Job]; decision.Grants != nil {
			c.place(j, decision.Grants)
		} else if j.Status.Reason != decision.Reason {
			j.Status.Reason = decision.Reason // not stored: the next coordinator works it out again
			c.pending.changed[decision.Job] = true
		}
	}
}

// place begins an attempt.
func (c *Core) place(j *jobState, grants []job.Grant) {
	c.dequeue(j)
	status := &j.Status
	j.Attempt = &store.Attempt{ID: wire.AttemptID{Job: status.ID, Number: status.Attempt, Term: c.term}}
	for _, grant := range grants {
		n := c.nodes[grant.Node]
		j.Attempt.Gang = append(j.Attempt.Gang, wire.Member{
			Grant: grant, ID: n.ID, Boot: n.Boot, Address: n.Node.Node.Address, FirstRank: len(status.Ranks),
		})
		for local := range grant.Ranks {
			status.Ranks = append(status.Ranks, job.Rank{Rank: len(status.Ranks), Node: grant.Node, Device: grant.DeviceOf(local)})
		}
	}
	if len(grants[0].GPUs) > 0 {
		j.commitToGPUs()
	}
	status.State, status.Reason, status.Grants, status.Started = job.Running, "", grants, new(c.now)
	c.track(j)
	c.save(j)
	c.orderGang(j)
	c.note(fmt.Sprintf("job %s starts attempt %d with %d ranks", status.ID, status.Attempt, len(status.Ranks)))
}

// requeue sends a job back for its next attempt, which waits at least delay.
func (c *Core) requeue(j *jobState, why string, delay time.Duration) {
	status := &j.Status
	c.note(fmt.Sprintf("job %s is requeued: %s", status.ID, wire.Headline(why)))
	status.State, status.Attempt, status.Reason = job.Queued, status.Attempt+1, ""
	status.Ranks, status.Grants, status.Timings, status.Started = nil, nil, nil, nil
	if delay > 0 {
		j.notBefore = c.now.Add(delay)
		status.Reason = fmt.Sprintf("backs off for %s before it runs again", delay)
	}
	c.enqueue(j)
}

// backoff keeps a job that fails at once from taking all the cluster's attention. The first retry is free.
func backoff(attempt int) time.Duration {
	const first, longest = 500 * time.Millisecond, 30 * time.Second
	if attempt == 0 {
		return 0
	}
	return min(first<<min(attempt-1, 8), longest)
}
