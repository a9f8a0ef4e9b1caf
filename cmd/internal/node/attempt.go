package node

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// attempt is this node's part of one attempt of a job.
type attempt struct {
	node       *Node
	id         wire.AttemptID
	assignment *wire.Assignment
	index      int // of this node in the gang
	member     *wire.Member
	holdsGrant bool

	// Each goal is a context that ends when the goal, or a later one, is ordered.
	goals [wire.Kill + 1]context.Context
	reach [wire.Kill + 1]context.CancelFunc
	// wanted ends when the coordinator no longer lists the attempt.
	wanted context.Context
	unwant context.CancelFunc

	ranksGone context.Context // ends once no process of the attempt is left
	endRanks  context.CancelFunc
	done      chan struct{} // closed once its log and outputs are stored too
	spool     *spool
	portClaim io.Closer
	launched  chan struct{} // closed once running is set
	running   *processes

	mu         sync.Mutex
	report     wire.AttemptReport
	masterPort int
	stalls     map[string]string // by source
	ended      []wire.EndedRank
	rendezvous *rendezvous.Server
}

// newAttempt returns nil for an order whose gang does not include this node.
func newAttempt(n *Node, order *wire.Order) *attempt {
	index := slices.IndexFunc(order.Assignment.Gang, func(m wire.Member) bool { return m.Boot == n.boot })
	if index < 0 {
		return nil
	}
	a := &attempt{
		node: n, id: order.ID, assignment: order.Assignment, index: index, member: &order.Assignment.Gang[index],
		launched: make(chan struct{}), done: make(chan struct{}), report: wire.AttemptReport{ID: order.ID}, stalls: map[string]string{},
	}
	a.ranksGone, a.endRanks = context.WithCancel(context.Background())
	a.wanted, a.unwant = context.WithCancel(n.ctx)
	parent := a.wanted
	for goal := wire.Kill; goal >= wire.Start; goal-- {
		a.goals[goal], a.reach[goal] = context.WithCancel(parent)
		parent = a.goals[goal]
	}
	return a
}

func (a *attempt) spec() *job.Spec { return &a.assignment.Work.Spec }

// aim sets the goal, unless a later one is set.
func (a *attempt) aim(goal wire.Goal) {
	if goal > wire.Reserve {
		a.reach[min(goal, wire.Kill)]()
	}
}

func (a *attempt) stopping() bool { return a.goals[wire.Stop].Err() != nil }

// abandon kills an attempt that the coordinator has finished with, or given up on.
func (a *attempt) abandon() { a.unwant() }

func (a *attempt) follow(order *wire.Order) {
	a.mu.Lock()
	if a.index > 0 {
		a.masterPort = order.MasterPort
	}
	a.ended = order.Ended
	a.announceEnded()
	a.mu.Unlock()
	a.aim(order.Goal)
}

// announceEnded tells local ranks which of their peers have ended. a.mu is held.
func (a *attempt) announceEnded() {
	if a.rendezvous == nil {
		return
	}
	for _, ended := range a.ended {
		a.rendezvous.RankEnded(ended.Rank, ended.Cause)
	}
}

// update changes the attempt's report, and has it sent.
func (a *attempt) update(change func(*wire.AttemptReport)) {
	a.mu.Lock()
	change(&a.report)
	a.mu.Unlock()
	a.node.changed.fire()
}

func (a *attempt) enter(phase wire.Phase) { a.update(func(r *wire.AttemptReport) { r.Phase = phase }) }

func (a *attempt) snapshot() wire.AttemptReport {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := a.report
	report.Ranks = slices.Clone(report.Ranks)
	return report
}

func (a *attempt) isDone() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// run takes the attempt through its phases, and returns once it is no longer wanted.
func (a *attempt) run(refusal error) {
	if refusal == nil && !a.stopping() {
		refusal = a.prepare()
		if a.rendezvous != nil {
			// Ranks of other nodes may still ask for what ours have shared.
			defer a.rendezvous.Close()
		}
	}
	if refusal != nil {
		a.update(func(r *wire.AttemptReport) { r.Refusal = refusal.Error() })
	} else {
		a.enter(wire.Reserved)
		if <-a.goals[wire.Start].Done(); !a.stopping() {
			a.enter(wire.Started)
			a.launch()
		}
	}
	if err := removeAll(a.dir()); err != nil {
		a.node.config.Log.Warn("cannot remove a job's files", "job", a.id.Job, "error", err)
	}
	a.endRanks()
	if a.portClaim != nil {
		a.portClaim.Close()
	}
	if a.spool != nil {
		a.spool.flush()
	}
	close(a.done)
	a.enter(wire.Done)
	<-a.wanted.Done()
}

// prepare does what can fail before any rank of the gang starts.
func (a *attempt) prepare() (err error) {
	if err := os.Mkdir(a.dir(), 0o700); err != nil {
		return err
	}
	if a.spool, err = openSpool(a); err != nil {
		return err
	}
	if err := a.listenForRanks(); err != nil {
		return err
	}
	if a.assignment.Work.Kind() != job.CommandJob {
		return nil
	}
	if err := a.evictWorkers(); err != nil || a.index > 0 {
		return err
	}
	return a.chooseMasterPort()
}

func (a *attempt) launch() {
	switch {
	case a.inWorker():
		a.runInWorkers()
	case a.assignment.Work.Kind() == job.BenchJob:
		a.runBenchProcesses()
	default:
		a.runCommand()
	}
}

// inWorker reports whether the ranks are goroutines of device workers, and not processes.
func (a *attempt) inWorker() bool {
	kind := a.assignment.Work.Kind()
	return kind == job.KernelJob || kind == job.BenchJob && len(a.member.Grant.GPUs) > 0
}
