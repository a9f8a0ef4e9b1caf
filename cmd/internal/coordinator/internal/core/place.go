package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

func (c *Core) snapshotNodes() []scheduler.Node {
	nodes := make([]scheduler.Node, 0, len(c.nodes))
	for _, n := range c.sortedNodes() {
		nodes = append(nodes, scheduler.Node{Node: n.view(), Paused: n.paused()})
	}
	return nodes
}

func (c *Core) snapshot() scheduler.Snapshot {
	running := c.runningJobs()
	snapshot := scheduler.Snapshot{
		Now: c.now, Nodes: c.snapshotNodes(), Usage: c.usage(running),
		Running: make([]scheduler.Running, len(running)), Queue: make([]scheduler.Request, 0, len(c.queue)),
	}
	for i, j := range running {
		snapshot.Running[i] = scheduler.Running{Job: j.Status.ID, Spec: &j.Work.Spec, Grants: j.held(), Started: *j.Status.Started, Stopping: j.Attempt.Stopping}
	}
	for _, j := range c.queue {
		if j.blocked || !j.notBefore.IsZero() {
			continue
		}
		if request := j.request(); request.Copies > 0 {
			snapshot.Queue = append(snapshot.Queue, request)
		}
	}
	return snapshot
}

// held returns a running job's grants, but for those of boots that are gone.
func (j *jobState) held() []job.Grant {
	if len(j.Attempt.Lost) == 0 {
		return j.Status.Grants
	}
	var grants []job.Grant
	for _, member := range j.Attempt.Gang {
		if !slices.Contains(j.Attempt.Lost, member.Boot) {
			grants = append(grants, member.Grant)
		}
	}
	return grants
}

// schedule starts what can start. A new reason to wait is neither stored, since the next coordinator
// works it out again, nor announced, since one start may change thousands.
func (c *Core) schedule() {
	c.resolveDependencies()
	if len(c.queue) == 0 {
		return
	}
	for _, decision := range scheduler.Plan(c.snapshot()) {
		j := c.jobs[decision.Job]
		if decision.Grants == nil {
			j.Status.Reason, j.firm = decision.Reason, j.firm || decision.Firm
			for _, victim := range decision.Preempt {
				c.interrupt(c.jobs[victim], store.BlamePriority, "it was preempted by job "+decision.Job)
			}
			continue
		}
		if j.firm = false; j.array != nil {
			j = j.element(j.array.next)
			c.adopt(j)
		}
		c.place(j, decision.Grants, decision.Share)
	}
	for _, j := range c.queue {
		if j.array != nil && !j.blocked && j.copiesAllowed() <= 0 {
			j.Status.Reason = fmt.Sprintf("at most %d of the array's elements run at once", j.Status.Array.Limit)
		}
	}
}

// place begins an attempt.
func (c *Core) place(j *jobState, grants []job.Grant, share float64) {
	c.dequeue(j)
	status := &j.Status
	j.Attempt = &store.Attempt{ID: wire.AttemptID{Job: status.ID, Number: status.Attempt, Term: c.term}, Share: share}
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
	status.Reason, status.Grants, status.Started = "", grants, new(c.now)
	c.enter(j, job.Running)
	c.track(j)
	c.orderGang(j)
	c.noteStart(status)
}

// requeue sends a job back for its next attempt, which waits at least delay.
func (c *Core) requeue(j *jobState, why string, delay time.Duration) {
	status := &j.Status
	c.noteRequeue(status, why)
	status.Attempt, status.Reason = status.Attempt+1, ""
	status.Ranks, status.Grants, status.Timings, status.Started = nil, nil, nil, nil
	if delay > 0 {
		j.notBefore = c.now.Add(delay)
		status.Reason = fmt.Sprintf("backs off for %s before it runs again", delay)
	}
	c.enter(j, job.Queued)
	c.enqueue(j)
	// It may be placed again before anything is stored. That it gave up its grants must still be stored first.
	c.pending.effects.Jobs = append(c.pending.effects.Jobs, new(*j.record()))
}

// backoff keeps a job that fails at once from taking all the cluster's attention. The first retry is free.
func backoff(attempt int) time.Duration {
	const first, longest = 500 * time.Millisecond, 30 * time.Second
	if attempt == 0 {
		return 0
	}
	return min(first<<min(attempt-1, 8), longest)
}
