package core

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

const maxQueue = 100_000

type jobState struct {
	store.Job
	env       []string
	notBefore time.Time // while it backs off
	blocked   bool      // until the jobs that it depends on are known to have ended
	firm      bool      // as in scheduler.Decision
	avoid     []string  // nodes on which it has failed
	placement uint64    // orders the running jobs by when they were placed; 0 for the others
	progress  *progress // while it runs

	array  *arrayState // of an array
	parent *jobState   // of an element
	offset int         // of an element in its array; an array itself comes after them all
}

func (j *jobState) request() scheduler.Request {
	request := scheduler.Request{Job: j.Status.ID, User: j.Status.User, Spec: &j.Work.Spec, RankMemory: j.Work.RankMemory, Alone: j.Alone, Copies: 1, Firm: j.firm, Avoid: j.avoid}
	if j.array != nil {
		request.Copies = j.copiesAllowed()
	}
	return request
}

// record returns what is stored of the job. An element's work follows from its array's.
func (j *jobState) record() *store.Job {
	if j.parent == nil {
		return &j.Job
	}
	record := j.Job
	record.Work = wire.Work{}
	return &record
}

func (c *Core) index(j *jobState) {
	c.jobs[j.Status.ID], c.byNonce[j.Nonce] = j, j
	c.live = append(c.live, j)
	c.lastSeq = j.Seq
	j.openArray()
	j.offset = j.array.size()
	j.blocked = len(j.Work.Spec.After)+len(j.Work.Spec.AfterAny) > 0
}

// enter changes a job's state.
func (c *Core) enter(j *jobState, state job.State) {
	was := j.Status.State
	j.Status.State = state
	if j.parent != nil {
		c.recount(j, was)
	}
	c.save(j)
}

// Submit queues a job and returns its id. A repeated submission returns the first one's.
func (c *Core) Submit(now time.Time, submission *wire.Submission) (string, error) {
	c.now = now
	if id, known := c.Submitted(submission.Nonce); known {
		return id, nil
	}
	if err := submission.Validate(); err != nil {
		return "", err
	}
	if len(c.queue) >= maxQueue {
		return "", fmt.Errorf("the queue is full with %d jobs; try again later", maxQueue)
	}
	work := submission.Work
	if err := c.checkDependencies(&work.Spec); err != nil {
		return "", err
	}
	j := &jobState{env: submission.Env, Job: store.Job{
		Seq: c.lastSeq + 1, Nonce: submission.Nonce, Work: work,
		Status: job.Status{
			ID: jobID(c.lastSeq + 1), Name: work.Spec.Name, User: submission.User,
			Kind: work.Kind(), State: job.Queued, Priority: work.Spec.Priority, TimeLimit: work.Spec.Time, Submitted: now,
		},
	}}
	nodes := c.snapshotNodes()
	if err := scheduler.Admit(nodes, j.request()); err != nil && !work.Spec.WaitForNodes {
		return "", &job.InvalidError{Err: fmt.Errorf("the cluster cannot hold this job: %w; change the job, or queue it anyway with --wait-for-nodes", err)}
	}
	if slices.ContainsFunc(nodes, func(n scheduler.Node) bool { return c.nodes[n.Name].present() && n.GPUs() > 0 }) {
		j.commitToGPUs()
	}
	c.index(j)
	c.enqueue(j)
	if len(j.env) > 0 {
		c.pending.effects.Envs = append(c.pending.effects.Envs, Env{j.Status.ID, j.env})
	}
	return j.Status.ID, nil
}

// Submitted returns the job that an earlier try of a submission has made.
func (c *Core) Submitted(nonce string) (id string, known bool) {
	j := c.byNonce[nonce]
	if j == nil {
		j = c.history.byNonce(nonce)
	}
	if j == nil {
		return "", false
	}
	return j.Status.ID, true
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
	c.cancel(j, "cancelled by "+request.User, request.Kill)
	return nil
}

func (c *Core) cancel(j *jobState, reason string, kill bool) {
	if j.parent != nil {
		c.adopt(j)
	}
	switch {
	case j.array != nil:
		c.cancelArray(j, reason, kill)
	case j.Status.State == job.Queued:
		c.dequeue(j)
		c.end(j, job.Cancelled, job.ExitOther, reason)
	default:
		j.Cancelled, j.Attempt.Kill = reason, j.Attempt.Kill || kill
		c.beginStopping(j, reason)
		c.orderGang(j)
	}
}

// lookUp returns nil for an id that no job has.
func (c *Core) lookUp(id string) *jobState {
	if j := c.jobs[id]; j != nil {
		return j
	}
	if strings.Contains(id, ".") {
		return c.findElement(id)
	}
	return c.history.byID(id)
}

func (c *Core) find(id string) (*jobState, error) {
	if j := c.lookUp(id); j != nil {
		return j, nil
	}
	arrayOrJob, _, _ := strings.Cut(id, ".")
	if seq, _ := strconv.ParseUint(arrayOrJob, 10, 64); seq > 0 && seq < c.lastSeq && c.lookUp(jobID(seq)) == nil {
		return nil, &job.InvalidError{Err: fmt.Errorf("there is no job %q any more; ended jobs are kept for %d days, and only the latest %d",
			id, store.Retention/(24*time.Hour), maxEndedJobs)}
	}
	return nil, &job.InvalidError{Err: fmt.Errorf("there is no job %q; `muster jobs -a` lists them", id)}
}

func (c *Core) end(j *jobState, state job.State, code int, reason string) {
	j.Status.Reason, j.Status.ExitCode, j.Status.Ended = reason, &code, new(c.now)
	c.enter(j, state)
	if len(j.env) > 0 && j.parent == nil {
		c.pending.effects.EraseEnvs = append(c.pending.effects.EraseEnvs, j.Status.ID)
	}
	j.env = nil
	c.pending.reschedule = true
	c.noteEnd(j)
	if j.parent != nil {
		c.endArrayIfOver(j.parent)
	}
}
