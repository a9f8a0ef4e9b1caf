// Package scheduler decides where and when gangs run. It takes a snapshot and returns a plan
// with reasons, and has no I/O, clock or goroutine of its own.
//
// Jobs are taken by priority, then by their users' recent use, then by age. The first that
// must wait gets a reservation, and those behind it start only if they cannot delay it.
//
// The coordinator decides with [Plan] and [Admit]. Call them yourself to see what a cluster would
// do with a job, or to replay a workload on nodes that you have yet to buy.
package scheduler

import (
	"time"

	"github.com/muster-gpu/muster/job"
)

// Request is a queued job.
type Request struct {
	Job  string
	User string
	// Spec must be valid. Its dependencies and its array are the caller's business.
	Spec *job.Spec
	// RankMemory is the least device memory that one rank needs, where that is known.
	RankMemory int64
	// Alone keeps other jobs off its devices, even if it asked only for a share.
	Alone bool
	// Avoid lists nodes that it takes only if no others have room.
	Avoid []string
	// Copies is how often the job may start in this plan. 0 stands for 1.
	Copies int
	// Firm repeats an earlier Decision's, until the job starts.
	Firm bool
}

// Running is a job that holds grants.
type Running struct {
	Job     string
	Spec    *job.Spec
	Grants  []job.Grant
	Started time.Time
	// Stopping is when its ranks were told to stop, if they were.
	Stopping time.Time
}

// Node is a node that may take jobs. Its reserved amounts are not read: they follow from [Snapshot.Running].
type Node struct {
	job.Node
	// Paused marks a ready node that counts towards the cluster's size but takes no job just now.
	Paused bool
}

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Now     time.Time
	Nodes   []Node
	Running []Running
	Queue   []Request // oldest first
	// Usage is how much of the cluster each user has had of late, in the unit of Decision.Share. Less goes first.
	Usage map[string]float64
}

// Decision says where a job starts, or else why it waits.
type Decision struct {
	Job    string
	Grants []job.Grant // one for each node, by name
	// Share is the part of the cluster's GPUs, CPUs or memory that the grants hold, whichever is largest.
	Share float64

	Reason string
	// Preempt lists the running jobs to stop for this one.
	Preempt []string
	// StartsBy is set for the job with the reservation, where time limits say when its nodes will be free.
	StartsBy time.Time
	// Firm is set once the reservation has made another job wait or go round it. From then
	// on the job stays first among those of its priority, whatever becomes of its user's usage.
	Firm bool
}

// Plan returns a decision for each start, and one for each job that waits, in the order of the line.
func Plan(snapshot Snapshot) []Decision {
	p := newPass(&snapshot)
	takeTurns(snapshot.Queue, snapshot.Usage, p.consider)
	p.explain()
	return p.decisions
}

// Admit says why the nodes could not hold the job even when idle, or returns nil. Drained nodes count.
func Admit(nodes []Node, request Request) error {
	return newCapacity(nodes).admit(newDemand(shapeOf(&request, anyGPU(nodes)), request.Spec))
}

// ends returns when the job's grants are free at the latest, or zero if nothing says.
func (r *Running) ends() time.Time {
	stops := r.Stopping
	if limit := r.Started.Add(r.Spec.Time); r.Spec.Time > 0 && (stops.IsZero() || limit.Before(stops)) {
		stops = limit
	}
	if stops.IsZero() {
		return stops
	}
	return stops.Add(r.Spec.GracePeriod())
}
