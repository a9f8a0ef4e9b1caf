package core

import (
	"cmp"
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
	detail := &wire.JobDetail{Status: j.Status, Program: j.Work.Program, Results: j.Results}
	if j.Attempt != nil {
		detail.Attempt, detail.Gang = j.Attempt.ID, j.Attempt.Gang
	}
	return detail, nil
}

// Jobs returns a page of the jobs that filter picks.
func (c *Core) Jobs(filter *wire.JobFilter) *wire.JobPage {
	page, room := &wire.JobPage{}, pageBudget
	first, _ := slices.BinarySearchFunc(c.all, filter.From.Seq, func(j *jobState, seq uint64) int { return cmp.Compare(j.Seq, seq) })
	for _, j := range c.all[first:] {
		if j.Status.State.Ended() && !filter.Ended || filter.User != "" && filter.User != j.Status.User {
			continue
		}
		page.Jobs = append(page.Jobs, j.Status)
		if room -= statusSize(&j.Status); room <= 0 {
			page.Next.Seq = j.Seq + 1
			break
		}
	}
	return page
}

// statusSize is a little more than the status takes in a message.
func statusSize(status *job.Status) int {
	size := 600 + len(status.Reason)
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
		list.Nodes = append(list.Nodes, scheduler.NewLedger(n.view(), n.held()...).Node())
	}
	return list
}
