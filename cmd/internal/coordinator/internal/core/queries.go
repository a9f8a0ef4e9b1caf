package core

import (
	"fmt"
	"iter"
	"slices"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

// What the queries return points into the Core, and is valid until its next event.

const pageBudget = 400 << 10

// Job describes one job.
func (c *Core) Job(id string) (*wire.JobDetail, error) {
	j, err := c.find(id)
	if err != nil {
		return nil, err
	}
	detail := &wire.JobDetail{Now: c.now, Status: j.Status, Program: j.Work.Program, Results: j.Results}
	if j.Attempt != nil {
		detail.Attempt, detail.Gang = j.Attempt.ID, j.Attempt.Gang
	}
	return detail, nil
}

// Jobs returns a page of the jobs that filter picks.
func (c *Core) Jobs(filter *wire.JobFilter) (*wire.JobPage, error) {
	jobs := c.jobsFrom(filter.From.Seq, filter.Ended)
	if filter.Array != "" {
		j, err := c.find(filter.Array)
		if err != nil {
			return nil, err
		}
		if j.array == nil {
			return nil, &job.InvalidError{Err: fmt.Errorf("job %s is not an array; `muster status %[1]s` shows it", filter.Array)}
		}
		jobs = slices.Values([]*jobState{j})
	}
	page, room := &wire.JobPage{Now: c.now}, pageBudget
	for j := range jobs {
		for row, status := range j.rows(filter) {
			if room <= 0 {
				page.Next = wire.Cursor{Seq: j.Seq, Row: row}
				return page, nil
			}
			page.Jobs = append(page.Jobs, *status)
			room -= statusSize(status)
		}
	}
	return page, nil
}

// rows yields what filter picks of a job and its elements.
func (j *jobState) rows(filter *wire.JobFilter) iter.Seq2[int, *job.Status] {
	picks := func(status *job.Status) bool {
		return (filter.Ended || !status.State.Ended()) && (filter.User == "" || filter.User == status.User)
	}
	return func(yield func(int, *job.Status) bool) {
		row := 0
		if j.Seq == filter.From.Seq {
			row = filter.From.Row
		}
		if !picks(&j.Status) || row == 0 && filter.Array == "" && !yield(0, &j.Status) || !filter.Elements && filter.Array == "" {
			return
		}
		for row = max(row, 1); row <= j.array.size(); row++ {
			if !filter.Ended && !j.array.ended[row-1].IsZero() {
				continue // without the cost of expanding it
			}
			if status := &j.element(row - 1).Status; picks(status) && !yield(row, status) {
				return
			}
		}
	}
}

// statusSize is a little more than the status takes in a message.
func statusSize(status *job.Status) int {
	size := 600 + len(status.Reason) + 600*len(status.History)
	if status.Failure != nil {
		size += len(status.Failure.Message)
	}
	for _, grant := range status.Grants {
		size += 200 + grant.Ranks*(60+len(grant.Node)) + 120*len(grant.GPUs)
	}
	return size
}

// Nodes lists every node, with what jobs hold of it.
func (c *Core) Nodes() *wire.NodeList {
	list := &wire.NodeList{}
	for _, n := range c.sortedNodes() {
		list.Nodes = append(list.Nodes, n.describeHeld())
	}
	return list
}

// Node describes one node.
func (c *Core) Node(name string) (*job.Node, error) {
	n, err := c.findNode(name)
	if err != nil {
		return nil, err
	}
	return new(n.describeHeld()), nil
}

func (n *nodeState) describeHeld() job.Node {
	node := n.view()
	var held []job.Grant
	for _, j := range n.jobs() {
		node.Jobs, held = append(node.Jobs, j.Status.ID), append(held, j.Attempt.Gang[j.memberOn(n)].Grant)
	}
	return n.withLoad(scheduler.NewLedger(node, held...).Node())
}
