package core

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

const (
	maxQueue      = 100_000
	maxEndedJobs  = 10_000
	sweepInterval = time.Minute
)

type jobState struct {
	store.Job
	env       []string
	notBefore time.Time // while it backs off
	placement uint64    // orders the running jobs by when they were placed; 0 for the others
	progress  *progress // while it runs
}

func (j *jobState) request() scheduler.Request {
	return scheduler.Request{Job: j.Status.ID, Spec: &j.Work.Spec, RankMemory: j.Work.RankMemory, Alone: j.Alone}
}

func (c *Core) index(j *jobState) {
	c.jobs[j.Status.ID], c.byNonce[j.Nonce] = j, j
	c.all = append(c.all, j)
	c.lastSeq = j.Seq
}

// Submit queues a job and returns its id. A repeated submission returns the first one's.
func (c *Core) Submit(now time.Time, submission *wire.Submission) (string, error) {
	c.now = now
	if j := c.byNonce[submission.Nonce]; j != nil {
		return j.Status.ID, nil
	}
	if err := submission.Validate(); err != nil {
		return "", err
	}
	if len(c.queue) >= maxQueue {
		return "", fmt.Errorf("the queue is full with %d jobs; try again later", maxQueue)
	}
	work := submission.Work
	j := &jobState{env: submission.Env, Job: store.Job{
		Seq: c.lastSeq + 1, Nonce: submission.Nonce, Work: work,
		Status: job.Status{
			ID: strconv.FormatUint(c.lastSeq+1, 10), Name: work.Spec.Name, User: submission.User,
			Kind: work.Kind(), State: job.Queued, Submitted: now,
		},
	}}
	nodes := c.snapshotNodes()
	if err := scheduler.Admit(nodes, j.request()); err != nil && !work.Spec.WaitForNodes {
		return "", &job.InvalidError{Err: fmt.Errorf("the cluster cannot hold this job: %w; change the job, or queue it anyway with --wait-for-nodes", err)}
	}
	if slices.ContainsFunc(nodes, func(n scheduler.Node) bool { return n.State == job.NodeReady && hasGPU(n.Node) }) {
		j.commitToGPUs()
	}
	c.index(j)
	c.enqueue(j)
	if len(j.env) > 0 {
		c.pending.effects.Envs = append(c.pending.effects.Envs, Env{j.Status.ID, j.env})
	}
	return j.Status.ID, nil
}

func hasGPU(node job.Node) bool {
	return slices.ContainsFunc(node.Devices, func(d job.Device) bool { return d.Kind == job.GPU })
}

// commitToGPUs keeps a job that left the choice to us from moving to CPUs when the GPUs go away.
func (j *jobState) commitToGPUs() {
	if j.Status.Kind != job.CommandJob && j.Work.Spec.PrefersGPU() {
		j.Work.Spec.Device = job.GPU
	}
}

func (c *Core) enqueue(j *jobState) {
	at, _ := slices.BinarySearchFunc(c.queue, j, bySeq)
	c.queue = slices.Insert(c.queue, at, j)
	c.pending.reschedule = true
	c.save(j)
}

func (c *Core) dequeue(j *jobState) {
	if at, found := slices.BinarySearchFunc(c.queue, j, bySeq); found {
		c.queue = slices.Delete(c.queue, at, at+1)
	}
}

// Cancel ends a job. For one that has already ended it does nothing.
func (c *Core) Cancel(now time.Time, request *wire.Cancellation) error {
	c.now = now
	j, err := c.find(request.Job)
	if err != nil || j.Status.State.Ended() {
		return err
	}
	if request.User != j.Status.User && !request.Force {
		return &job.InvalidError{Err: fmt.Errorf("job %s belongs to %s; cancel it with --force", request.Job, j.Status.User)}
	}
	if !wire.ValidUser(request.User) {
		return errors.New("the request names no user")
	}
	reason := "cancelled by " + request.User
	if j.Status.State == job.Queued {
		c.dequeue(j)
		c.end(j, job.Cancelled, job.ExitOther, reason)
		return nil
	}
	j.Cancelled, j.Status.Reason = reason, "stopping: "+reason
	j.Attempt.Kill = j.Attempt.Kill || request.Kill
	c.save(j)
	c.orderGang(j)
	return nil
}

func (c *Core) find(id string) (*jobState, error) {
	if j := c.jobs[id]; j != nil {
		return j, nil
	}
	return nil, &job.InvalidError{Err: fmt.Errorf("there is no job %q; `muster jobs -a` lists them", id)}
}

func (c *Core) end(j *jobState, state job.State, code int, reason string) {
	j.Status.State, j.Status.Reason = state, reason
	j.Status.ExitCode, j.Status.Ended = &code, new(c.now)
	if len(j.env) > 0 {
		c.pending.effects.EraseEnvs = append(c.pending.effects.EraseEnvs, j.Status.ID)
	}
	j.env = nil
	c.pending.reschedule = true
	c.save(j)
	if reason != "" {
		reason = ": " + wire.Headline(reason)
	}
	c.note(fmt.Sprintf("job %s %s%s", j.Status.ID, state, reason))
}

// sweep forgets the oldest ended jobs, and nodes that have long been gone.
func (c *Core) sweep() {
	c.lastSweep = c.now
	surplus := len(c.all) - len(c.queue) - len(c.running) - maxEndedJobs
	// The newest job stays, since the next id follows from it.
	var newest *jobState
	if len(c.all) > 0 {
		newest = c.all[len(c.all)-1]
	}
	c.all = slices.DeleteFunc(c.all, func(j *jobState) bool {
		if !j.Status.State.Ended() || j == newest || c.pending.savedJobs[j] ||
			surplus <= 0 && c.now.Sub(*j.Status.Ended) < store.Retention {
			return false
		}
		surplus--
		delete(c.jobs, j.Status.ID)
		delete(c.byNonce, j.Nonce)
		c.pending.effects.ForgetJobs = append(c.pending.effects.ForgetJobs, j.Status.ID)
		return true
	})
	for _, n := range c.sortedNodes() {
		if !n.present() && c.now.Sub(n.Since) > goneNodeRetention {
			delete(c.nodes, n.name())
			c.pending.effects.ForgetNodes = append(c.pending.effects.ForgetNodes, n.name())
		}
	}
}
