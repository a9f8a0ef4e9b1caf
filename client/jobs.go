package client

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// Status returns what the cluster knows of a job.
func (c *Client) Status(ctx context.Context, id string) (*job.Status, error) {
	detail, err := c.detail(ctx, id, patience)
	if err != nil {
		return nil, err
	}
	return &detail.Status, nil
}

func (c *Client) detail(ctx context.Context, id string, limit time.Duration) (*wire.JobDetail, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	detail, err := call(ctx, c, limit, wire.GetJob, &wire.JobRef{Job: id})
	if err == nil {
		c.skew.Store(int64(time.Until(detail.Now)))
	}
	return detail, err
}

// Now returns the time by the coordinator's clock, which is that of a status. It goes by the last one received.
// Use it for how long a job has run, which this host's clock may get wrong.
func (c *Client) Now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// Watch yields a job's status now and whenever it changes, until the job has ended or an error
// is yielded. Changes that follow each other closely may come as one.
func (c *Client) Watch(ctx context.Context, id string) iter.Seq2[*job.Status, error] {
	return untilError(func(yield func(*job.Status) bool) error {
		if err := checkID(id); err != nil {
			return err
		}
		changes, err := c.listen(wire.StatusChanged(id))
		if err != nil {
			return err
		}
		defer changes.close()
		var last job.Status
		for {
			detail, err := c.detail(ctx, id, watchPatience)
			if err != nil {
				return err
			}
			if !reflect.DeepEqual(last, detail.Status) {
				if last = detail.Status; !yield(&detail.Status) || last.State.Ended() {
					return nil
				}
			}
			if err := changes.wait(ctx); err != nil {
				return err
			}
		}
	})
}

// untilError makes an iterator whose last value is the error that produce returns, if any.
func untilError[T any](produce func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := produce(func(value T) bool { return yield(value, nil) }); err != nil {
			var zero T
			yield(zero, err)
		}
	}
}

// Wait returns a job's status once it has ended. That it failed is no error.
func (c *Client) Wait(ctx context.Context, id string) (status *job.Status, err error) {
	for latest, failure := range c.Watch(ctx, id) {
		status, err = latest, failure
	}
	return status, err
}

// CancelOptions change what Cancel does.
type CancelOptions struct {
	Force bool // cancel it even if it is another user's
	Kill  bool // skip the job's grace
}

// Cancel has a job, or all the elements of an array, stopped, and does not wait for that. A job that has already ended stays as it is.
func (c *Client) Cancel(ctx context.Context, id string, options CancelOptions) (*job.Status, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	return call(ctx, c, patience, wire.Cancel, &wire.Cancellation{Job: id, User: c.actor(), Force: options.Force, Kill: options.Kill})
}

// Filter picks jobs. The zero Filter picks everyone's queued and running ones.
type Filter struct {
	All  bool // also those that have ended
	User string
	// Elements lists each array's elements after it.
	Elements bool
}

// Jobs lists jobs, oldest first.
func (c *Client) Jobs(ctx context.Context, filter Filter) ([]job.Status, error) {
	return c.list(ctx, wire.JobFilter{Ended: filter.All, User: filter.User, Elements: filter.Elements})
}

// Browse returns one page of jobs, and counts the rest. Unlike Jobs, it is cheap enough to call every second on a long history.
func (c *Client) Browse(ctx context.Context, query job.Query) (*job.Page, error) {
	page, err := call(ctx, c, patience, wire.BrowseJobs, &query)
	if err == nil {
		c.skew.Store(int64(time.Until(page.Now)))
		page.Jobs = append([]job.Summary{}, page.Jobs...)
	}
	return page, err
}

func (c *Client) list(ctx context.Context, request wire.JobFilter) ([]job.Status, error) {
	jobs := []job.Status{}
	for {
		page, err := call(ctx, c, patience, wire.ListJobs, &request)
		if err != nil {
			return nil, err
		}
		c.skew.Store(int64(time.Until(page.Now)))
		if jobs, request.From = append(jobs, page.Jobs...), page.Next; page.Next.Seq == 0 {
			return jobs, nil
		}
	}
}
