package core

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/job"
)

// An array is stored once, and stands in the queue for the elements that have yet to start.
// An element becomes a job, with a small record of its own, when it starts or is cancelled.
// The array's counts follow from those records, so it is not written again until it ends.

type arrayState struct {
	live        map[int]*jobState        // by offset
	ended       []codec.Compact[outcome] // by offset; zero for one that is live, or not yet a job
	endedAs     []uint8                  // by offset; an index in states
	next        int                      // all before it are jobs
	unborn      int                      // how many are not yet jobs
	firstFailed *job.Status
}

// size is 0 for a job that is no array.
func (a *arrayState) size() int {
	if a == nil {
		return 0
	}
	return len(a.ended)
}

func (a *arrayState) isJob(offset int) bool {
	return a.live[offset] != nil || !a.ended[offset].IsZero()
}

func (a *arrayState) retire(e *jobState, kept codec.Compact[outcome]) {
	a.ended[e.offset], a.endedAs[e.offset] = kept, uint8(slices.Index(states, e.Status.State))
	if delete(a.live, e.offset); len(a.live) == 0 {
		a.live = nil // a map never gives its room back
	}
}

// openArray prepares a job that is an array for its elements.
func (j *jobState) openArray() {
	array := j.Work.Spec.Elements()
	if array == nil {
		return
	}
	j.array = &arrayState{ended: make([]codec.Compact[outcome], array.Count), endedAs: make([]uint8, array.Count), unborn: array.Count}
	if !j.Status.State.Ended() {
		j.Status.Array = &job.ArrayStatus{Array: *array}
		*j.counter(j.unbornState()) = array.Count
	}
}

func (j *jobState) unbornState() job.State {
	if j.Cancelled != "" || j.Status.State.Ended() {
		return job.Cancelled
	}
	return job.Queued
}

func (j *jobState) counter(state job.State) *int {
	counts := j.Status.Array
	switch state {
	case job.Queued:
		return &counts.Queued
	case job.Running:
		return &counts.Running
	case job.Succeeded:
		return &counts.Succeeded
	case job.Failed:
		return &counts.Failed
	}
	return &counts.Cancelled
}

// element returns the array's element at an offset. One that is not live is made up, and not kept.
func (j *jobState) element(offset int) *jobState {
	if e := j.array.live[offset]; e != nil {
		return e
	}
	if ended := j.array.ended[offset]; !ended.IsZero() {
		return ended.Expand().job(j.Seq)
	}
	of := &j.Status
	e := &jobState{parent: j, offset: offset, env: j.env, Job: store.Job{Seq: j.Seq, Work: j.Work, Status: job.Status{
		ID: of.ID + "." + strconv.Itoa(of.Array.First+offset), Name: of.Name, User: of.User, Kind: of.Kind,
		State: j.unbornState(), Reason: of.Reason, Priority: of.Priority, TimeLimit: of.TimeLimit, Submitted: of.Submitted,
	}}}
	if e.Status.State.Ended() {
		e.Status.Reason, e.Status.ExitCode, e.Status.Ended = j.Cancelled, new(job.ExitOther), &j.CancelledAt
	} else if offset > j.array.next && !j.blocked && j.copiesAllowed() > 0 {
		// The array's place in line, and the time by which it starts, are those of its next element alone.
		e.Status.Reason = fmt.Sprintf("waits behind job %s.%d, the array's next element", of.ID, of.Array.First+j.array.next)
	}
	spec := &e.Work.Spec
	if len(spec.ArrayArgs) > 0 {
		spec.Command = slices.Concat(spec.Command, spec.ArrayArgs[offset])
	}
	spec.Array, spec.ArrayArgs, spec.After, spec.AfterAny, spec.Stdin = nil, nil, nil, nil, false
	return e
}

// findElement returns the element with an id, or nil.
func (c *Core) findElement(id string) *jobState {
	parentID, suffix, _ := strings.Cut(id, ".")
	parent := c.lookUp(parentID)
	index, err := strconv.Atoi(suffix)
	if parent == nil || parent.array == nil || err != nil || strconv.Itoa(index) != suffix {
		return nil
	}
	if offset := index - parent.Status.Array.First; offset >= 0 && offset < parent.array.size() {
		return parent.element(offset)
	}
	return nil
}

// adopt makes an element a job of its own, if it is not yet one.
func (c *Core) adopt(e *jobState) {
	parent := e.parent
	array := parent.array
	if array.isJob(e.offset) {
		return
	}
	if array.live == nil {
		array.live = map[int]*jobState{}
	}
	c.jobs[e.Status.ID], array.live[e.offset] = e, e
	for array.next < array.size() && array.isJob(array.next) {
		array.next++
	}
	if array.unborn--; array.unborn == 0 && !parent.Status.State.Ended() {
		c.dequeue(parent)
		parent.Status.Reason = ""
	}
}

// resumeElement takes up a stored element. It returns nil if its array is gone.
func (c *Core) resumeElement(record *store.Job) *jobState {
	e := c.findElement(record.Status.ID)
	if e == nil {
		return nil
	}
	work, status := e.Work, e.Status
	e.Job = *record
	e.Work = work
	c.adopt(e)
	if !e.parent.Status.State.Ended() {
		c.recount(e, status.State)
	}
	return e
}

// recount follows an element's change of state in its array's status.
func (c *Core) recount(e *jobState, was job.State) {
	parent := e.parent
	*parent.counter(was)--
	*parent.counter(e.Status.State)++
	if first := parent.array.firstFailed; e.Status.State == job.Failed && (first == nil || e.Status.Ended.Before(*first.Ended)) {
		parent.array.firstFailed = new(e.Status)
	}
	status := &parent.Status
	if started := e.Status.Started; started != nil && (status.Started == nil || started.Before(*status.Started)) {
		status.State, status.Started, c.pending.changed[status.ID] = job.Running, started, true
	}
}

// copiesAllowed returns how many more elements may start now.
func (j *jobState) copiesAllowed() int {
	counts := j.Status.Array
	if counts.Limit == 0 {
		return j.array.unborn
	}
	// An element that is queued to run again keeps its place.
	return min(j.array.unborn, counts.Limit-(counts.Running+counts.Queued-j.array.unborn))
}

func (c *Core) cancelArray(j *jobState, reason string, kill bool) {
	if j.Cancelled == "" {
		j.Status.Array.Queued -= j.array.unborn
		j.Status.Array.Cancelled += j.array.unborn
		j.Cancelled, j.CancelledAt = reason, c.now
		c.dequeue(j)
		c.save(j)
	}
	j.Status.Reason = "stopping: " + j.Cancelled
	for _, e := range slices.SortedFunc(maps.Values(j.array.live), bySeq) {
		if !e.Status.State.Ended() {
			c.cancel(e, j.Cancelled, kill)
		}
	}
	c.endArrayIfOver(j)
}

func (c *Core) endArrayIfOver(j *jobState) {
	counts := j.Status.Array
	switch {
	case j.Status.State.Ended() || counts.Queued+counts.Running > 0:
	case j.Cancelled != "":
		c.end(j, job.Cancelled, job.ExitOther, j.Cancelled)
	case counts.Failed > 0:
		first := j.array.firstFailed
		j.Status.Failure = first.Failure
		c.end(j, job.Failed, *first.ExitCode, fmt.Sprintf("%d of %d elements failed, first %s: %s", counts.Failed, counts.Count, first.ID, first.Reason))
	case counts.Cancelled > 0:
		c.end(j, job.Cancelled, job.ExitOther, fmt.Sprintf("cancelled in part: %d of %d elements", counts.Cancelled, counts.Count))
	default:
		c.end(j, job.Succeeded, 0, "")
	}
}
