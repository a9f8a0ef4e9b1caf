// Package scheduler decides where gangs run. It takes a snapshot and returns a plan
// with reasons, and has no I/O, clock or goroutine of its own.
package scheduler

import (
	"cmp"
	"errors"
	"slices"

	"github.com/muster-gpu/muster/job"
)

// Request is a queued job.
type Request struct {
	Job string
	// Spec must be valid. Only its sizes are read, and whether it is a command.
	Spec *job.Spec
	// RankMemory is the least device memory that one rank needs, where that is known.
	RankMemory int64
	// Alone keeps other jobs off its devices, even if it asked only for a share.
	Alone bool
}

// Node is a node and what running jobs hold of it.
type Node struct {
	job.Node
	Held []job.Grant
	// Paused marks a ready node that counts towards the cluster's size but takes no job just now.
	Paused bool
}

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Nodes []Node
	Queue []Request // oldest first
}

// Decision says where a job starts, or else why it waits.
type Decision struct {
	Job    string
	Grants []job.Grant // one for each node, by name
	Reason string
}

// Plan decides on each queued job, first come first served: a job that must wait holds
// back those behind it. One that the nodes could not hold even when idle holds back none.
func Plan(snapshot Snapshot) []Decision {
	idle, current := ledgersOf(snapshot.Nodes)
	hasGPUs := anyGPU(idle)
	decisions := make([]Decision, len(snapshot.Queue))
	blocker := ""
	for i, request := range snapshot.Queue {
		decision := &decisions[i]
		decision.Job = request.Job
		if blocker != "" {
			decision.Reason = blocker
			continue
		}
		demand := demandOf(request, hasGPUs)
		if gang, lacks := place(current, demand); gang != nil {
			decision.Grants = reserve(gang)
		} else if err := admit(idle, demand); err != nil {
			decision.Reason = "waits for nodes: " + err.Error()
		} else {
			decision.Reason = demand.explainWait(len(current), lacks)
			blocker = "queued behind job " + request.Job
		}
	}
	return decisions
}

// Admit says why the ready nodes could not hold the job even when idle, or returns nil.
func Admit(nodes []Node, request Request) error {
	idle, _ := ledgersOf(nodes)
	return admit(idle, demandOf(request, anyGPU(idle)))
}

func admit(idle []*Ledger, demand demand) error {
	if gang, lacks := place(idle, demand); gang == nil {
		return errors.New(demand.explainRefusal(len(idle), lacks))
	}
	return nil
}

// ledgersOf returns the ready nodes as if idle, and those that take jobs as they are.
func ledgersOf(nodes []Node) (idle, current []*Ledger) {
	for _, node := range nodes {
		if node.State != job.NodeReady {
			continue
		}
		empty := NewLedger(node.Node)
		for i := range empty.node.Devices {
			empty.node.Devices[i].MemoryOutside = 0
		}
		idle = append(idle, empty)
		if !node.Paused {
			current = append(current, NewLedger(node.Node, node.Held...))
		}
	}
	return idle, current
}

func anyGPU(ledgers []*Ledger) bool {
	return slices.ContainsFunc(ledgers, func(l *Ledger) bool { return len(l.gpus) > 0 })
}

// seat is a node that could take its part of a gang.
type seat struct {
	ledger *Ledger
	grant  job.Grant
}

// place picks nodes for the whole gang. Where there are too few it returns what the others lack.
func place(ledgers []*Ledger, demand demand) (gang []seat, lacks []shortage) {
	for _, ledger := range ledgers {
		if grant, lack := demand.fit(ledger); lack.of == nothing {
			gang = append(gang, seat{ledger, grant})
		} else {
			lacks = append(lacks, lack)
		}
	}
	if len(gang) < demand.nodes {
		return nil, lacks
	}
	slices.SortFunc(gang, func(a, b seat) int {
		return cmp.Or(
			len(b.grant.GPUs)-len(a.grant.GPUs), // a job that takes all of a node's GPUs wants many
			// The fullest first, so that whole nodes stay free.
			a.ledger.idleGPUs()-b.ledger.idleGPUs(),
			a.ledger.freeCPUs()-b.ledger.freeCPUs(),
			cmp.Compare(a.grant.Node, b.grant.Node),
		)
	})
	gang = gang[:demand.nodes]
	slices.SortFunc(gang, func(a, b seat) int { return cmp.Compare(a.grant.Node, b.grant.Node) })
	return gang, nil
}

func reserve(gang []seat) []job.Grant {
	grants := make([]job.Grant, len(gang))
	for i, seat := range gang {
		seat.ledger.add(seat.grant)
		grants[i] = seat.grant
	}
	return grants
}
