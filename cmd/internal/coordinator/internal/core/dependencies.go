package core

import (
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/job"
)

// A job can only name jobs that exist, which are older. So there are no cycles,
// and one walk along the queue carries a failure down a whole chain.

func (c *Core) checkDependencies(spec *job.Spec) error {
	for _, id := range slices.Concat(spec.After, spec.AfterAny) {
		if _, err := c.find(id); err != nil {
			return fmt.Errorf("the job cannot wait for another: %w", err)
		}
	}
	return nil
}

// resolveDependencies marks the jobs that may not start yet, and cancels those that never may.
func (c *Core) resolveDependencies() {
	var dependent []*jobState
	for _, j := range c.queue {
		if j.blocked {
			dependent = append(dependent, j)
		}
	}
	for _, j := range dependent {
		wait, doom := c.awaited(&j.Work.Spec)
		if doom != "" {
			c.cancel(j, doom, false)
		} else {
			j.blocked, j.Status.Reason = wait != "", wait
		}
	}
}

// awaited says what a job still waits for, or why it waits in vain.
// A job that has been forgotten counts as done: its failure would have had its effect long ago.
func (c *Core) awaited(spec *job.Spec) (wait, doom string) {
	open := 0
	for i, id := range slices.Concat(spec.After, spec.AfterAny) {
		other := c.lookUp(id)
		mustSucceed := i < len(spec.After)
		switch {
		case other == nil:
		case mustSucceed && other.Status.State == job.Failed:
			return "", "cancelled because job " + id + " failed"
		case mustSucceed && other.Status.State == job.Cancelled:
			return "", "cancelled because job " + id + " was cancelled"
		case other.Status.State.Ended():
		case open > 0:
			open++
		case mustSucceed:
			open, wait = 1, "waits for job "+id+" to succeed"
		default:
			open, wait = 1, "waits for job "+id+" to end"
		}
	}
	if open > 1 {
		wait += fmt.Sprintf(", and for %d more", open-1)
	}
	return wait, ""
}
