package core

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// states lets an ended element keep its own in a byte.
var states = []job.State{job.Queued, job.Running, job.Succeeded, job.Failed, job.Cancelled}

// listing is what a query needs to know of a job. Pages that are open ask every second, so the history keeps it unshrunk.
type listing struct {
	state      job.State
	kind       job.Kind
	name, user string
}

func listingOf(status *job.Status) listing {
	return listing{status.State, status.Kind, status.Name, status.User}
}

// shelf is the jobs that a query picks among, oldest first.
type shelf struct {
	size int
	// glance is cheap, and open may not be. The number is a job's id, or an element's index.
	glance func(int) (number uint64, _ listing)
	open   func(int) *jobState
}

// Browse counts the jobs that a query picks, and returns a page of them.
func (c *Core) Browse(query *job.Query) (*job.Page, error) {
	if err := checkQuery(query); err != nil {
		return nil, &job.InvalidError{Err: err}
	}
	jobs, err := c.shelfFor(query)
	if err != nil {
		return nil, err
	}
	page := &job.Page{Now: c.now, Counts: map[job.State]int{}}
	for _, state := range states {
		page.Counts[state] = 0
	}
	matches := matcher(query)
	var running, queued, ended []int
	for index := range jobs.size {
		number, listed := jobs.glance(index)
		if !matches(number, listed) {
			continue
		}
		switch page.Counts[listed.state]++; {
		case query.State != "" && query.State != listed.state:
		case listed.state == job.Running:
			running = append(running, index)
		case listed.state == job.Queued:
			queued = append(queued, index)
		default:
			ended = append(ended, index)
		}
	}
	slices.Reverse(ended)
	picked := slices.Concat(running, queued, ended)
	picked = picked[min(query.Offset, len(picked)):]
	for _, index := range picked[:min(query.Limit, len(picked))] {
		page.Jobs = append(page.Jobs, summarize(&jobs.open(index).Status))
	}
	return page, nil
}

func checkQuery(query *job.Query) error {
	switch {
	case query.State != "" && !slices.Contains(states, query.State):
		return fmt.Errorf("%q is not queued, running, succeeded, failed or cancelled", query.State)
	case !slices.Contains([]job.Kind{"", job.CommandJob, job.KernelJob, job.BenchJob}, query.Kind):
		return fmt.Errorf("%q is not command, kernel or bench", query.Kind)
	case query.Offset < 0 || query.Limit < 0 || query.Limit > job.MaxPage:
		return fmt.Errorf("a page has an offset of 0 or more, and a limit from 0 to %d", job.MaxPage)
	case query.Array != "" && query.Node != "":
		return fmt.Errorf("ask for the elements of array %s or the jobs of node %s, not both", query.Array, query.Node)
	}
	return nil
}

// matcher leaves out the query's State, since every state is counted.
func matcher(query *job.Query) func(number uint64, _ listing) bool {
	search := strings.ToLower(query.Search)
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	wanted, err := strconv.ParseUint(strings.TrimPrefix(search, query.Array+"."), 10, 64)
	return func(number uint64, listed listing) bool {
		return (query.Kind == "" || query.Kind == listed.kind) && (search == "" || err == nil && number == wanted || has(listed.name) || has(listed.user))
	}
}

func (c *Core) shelfFor(query *job.Query) (shelf, error) {
	switch {
	case query.Node != "":
		n, err := c.findNode(query.Node)
		if err != nil {
			return shelf{}, err
		}
		return shelfOf(nil, n.jobs()), nil
	case query.Array != "":
		j, err := c.find(query.Array)
		if err != nil {
			return shelf{}, err
		}
		return j.shelfOfElements(), nil
	}
	return shelfOf(c.history, c.live), nil
}

func shelfOf(past history, live []*jobState) shelf {
	return shelf{
		size: len(past) + len(live),
		glance: func(i int) (uint64, listing) {
			if i < len(past) {
				return past[i].seq, past[i].listing.Value()
			}
			j := live[i-len(past)]
			return j.Seq, listingOf(&j.Status)
		},
		open: func(i int) *jobState {
			if i < len(past) {
				return past[i].expand()
			}
			return live[i-len(past)]
		},
	}
}

func (j *jobState) shelfOfElements() shelf {
	return shelf{size: j.array.size(), open: j.element, glance: func(offset int) (uint64, listing) {
		listed := listingOf(&j.Status)
		if e := j.array.live[offset]; e != nil {
			listed.state = e.Status.State
		} else if listed.state = j.unbornState(); !j.array.ended[offset].IsZero() {
			listed.state = states[j.array.endedAs[offset]]
		}
		return uint64(j.Status.Array.First + offset), listed
	}}
}

func summarize(status *job.Status) job.Summary {
	summary := job.Summary{
		ID: status.ID, Name: status.Name, User: status.User, Kind: status.Kind, State: status.State, Reason: wire.Headline(status.Reason),
		Attempt: status.Attempt, ExitCode: status.ExitCode, Priority: status.Priority, Array: status.Array,
		Submitted: status.Submitted, Started: status.Started, Ended: status.Ended, Nodes: len(status.Grants), Ranks: len(status.Ranks),
	}
	for _, grant := range status.Grants {
		summary.GPUs += len(grant.GPUs)
	}
	return summary
}
