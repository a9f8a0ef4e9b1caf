package node

import (
	"fmt"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/cmd/internal/node/step"
	"github.com/muster-gpu/muster/cmd/internal/node/supervisor"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

// The orders say at which wire.Step an attempt should be. The daemon makes sure of the room for that step (room.go), and
// only then passes it on to the supervisor as a plan. The supervisor keeps the plan, so a new daemon has nothing to load.

// suspension is an attempt's part in this. The attempt's lock guards order, share, state and ready.
type suspension struct {
	order wire.SuspendOrder
	share int64                 // the host memory that it holds since it was resumed, or 0 for its grant's
	state supervisor.Suspension // as last heard
	ready bool                  // all its ranks have started

	begun bool // by this daemon, and not yet reported; only keepSuspending uses it

	start sync.Once
	wake  chan struct{}
}

// followSuspension takes in an order. The goroutine that acts on it starts with the first, which most attempts never get.
func (a *attempt) followSuspension(order wire.SuspendOrder) {
	if order.Step == 0 {
		return
	}
	s := &a.suspension
	a.mu.Lock()
	s.order = order
	if !order.Step.Suspends() {
		s.share = order.Memory
	}
	a.mu.Unlock()
	// Nothing waits for it, since a reading of a process or a GPU that hangs can hang too.
	s.start.Do(func() { go a.keepSuspending() })
	nudge(s.wake)
}

// absorbSuspension takes in the supervisor's state.
func (a *attempt) absorbSuspension(state *supervisor.State) {
	s := &a.suspension
	a.mu.Lock()
	newlyLost := state.Suspension.Lost != "" && s.state.Lost == ""
	s.state, s.ready = state.Suspension, len(state.Started)+len(state.Exited) >= a.group.Grant.Ranks
	if s.state.Plan.Step > a.directive.Plan.Step {
		a.directive.Plan = s.state.Plan
	}
	a.mu.Unlock()
	if newlyLost {
		a.disown("its GPU memory was lost while it was being moved: " + state.Suspension.Lost)
	}
	nudge(s.wake)
}

// holdsStill reports whether the attempt is suspended, or on its way in or out of that.
func (a *attempt) holdsStill() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.suspension.state.HoldsStill() || a.suspension.state.Done != a.directive.Plan.Step
}

// held returns what the attempt holds in the ledger. Between two steps, that is all that either of them needs.
func (a *attempt) held() job.Grant {
	a.mu.Lock()
	defer a.mu.Unlock()
	grant, s, plan := a.group.Grant, &a.suspension, &a.directive.Plan
	if s.share > 0 {
		grant.Memory = min(grant.Memory, s.share)
	}
	switch {
	case s.state.Suspended && s.state.Done == plan.Step:
		return job.Grant{Node: grant.Node, Memory: plan.Memory}
	case s.state.Done != plan.Step:
		grant.Memory = max(grant.Memory, plan.Memory)
	}
	return grant
}

// keepSuspending brings the attempt to the step that is ordered. Orders are repeated, and each wakes it to try again.
func (a *attempt) keepSuspending() {
	var reported wire.SuspendReport
	for {
		select {
		case <-a.suspension.wake:
		case <-a.ranksGone.Done():
			return
		case <-a.node.ctx.Done():
			return
		}
		if report := a.takeStep(reported); report != reported {
			reported = report
			a.recorder.update(func(r *wire.AttemptReport) { r.Suspension = report })
		}
	}
}

// takeStep does what can be done now, and returns what to report in place of the last report.
func (a *attempt) takeStep(last wire.SuspendReport) wire.SuspendReport {
	a.mu.Lock()
	order, plan, state, ready := a.suspension.order, a.directive.Plan, a.suspension.state, a.suspension.ready
	a.mu.Unlock()
	last.Wait = ""
	var err error
	switch {
	case !ready || a.stopping() || last.Step == order.Step:
	case state.Done != plan.Step: // the supervisor is at work
		if state.Suspended {
			last.Wait = state.Refusal
		}
	case plan.Step == order.Step:
		if a.suspension.begun && state.Suspended {
			a.vouchForSuspended()
		}
		a.suspension.begun = false
		return a.describeStep(state)
	case state.Suspended && !order.Step.Suspends():
		if err = a.resume(plan, order.Step); err != nil {
			last.Wait = wire.Headline(err.Error())
		}
	case !state.Suspended && order.Step.Suspends():
		if err = a.suspend(order); err != nil {
			a.log.Info("will not suspend a job", "reason", err)
			return wire.SuspendReport{Step: order.Step, Refusal: wire.Headline(err.Error())}
		}
	default: // it is already as this step wants it
		plan.Step = order.Step
		a.direct(func(d *supervisor.Directive) { d.Plan = plan })
	}
	return last
}

// describeStep reports on a step that the supervisor has finished.
func (a *attempt) describeStep(state supervisor.Suspension) wire.SuspendReport {
	report := wire.SuspendReport{Step: state.Done, Refusal: state.Refusal}
	if state.Suspended {
		report.Memory = state.Plan.Memory
		if err := a.checkGPUsLeft(); err != nil {
			report.Refusal = wire.Headline(err.Error())
		}
	}
	a.log.Info("suspended or resumed a job", "suspended", state.Suspended, "refusal", report.Refusal)
	return report
}

// suspend has the supervisor begin, or says why it must not.
func (a *attempt) suspend(order wire.SuspendOrder) error {
	plan, err := a.planSuspension()
	if err != nil {
		return err
	}
	plan.Step = order.Step
	if order.Memory > 0 && plan.Memory > order.Memory {
		return fmt.Errorf("it would keep %s of the host's memory, and the job that needs its place leaves room for %s",
			units.FormatSize(plan.Memory), units.FormatSize(order.Memory))
	}
	// The lock is held from the check to the reservation, so that two suspensions cannot count on the same room.
	a.node.mu.Lock()
	defer a.node.mu.Unlock()
	if err := a.checkHostRoom(&plan); err != nil {
		return err
	}
	a.suspension.begun = true
	a.direct(func(d *supervisor.Directive) { d.Plan = plan })
	return nil
}

// resume has the supervisor begin, or says what it must wait for. The ledger has the last word here too.
func (a *attempt) resume(plan supervisor.Plan, to wire.Step) error {
	n, devices := a.node, a.group.Grant
	devices.Memory = 0 // it already has all that it uses
	n.mu.Lock()
	err := a.ledgerOfOthers().Reserve(devices)
	n.mu.Unlock()
	if err != nil {
		return err
	}
	// The jobs that ran meanwhile may have left idle workers on its GPUs.
	if err := step.Around(step.Workers(a.wanted, n.workers, a.group, func(string) int64 { return 0 }), func() {}); err != nil {
		return err
	}
	if err := a.checkGPURoom(&plan); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := a.ledgerOfOthers().Reserve(devices); err != nil { // again, since the lock was let go
		return err
	}
	plan.Step = to
	a.direct(func(d *supervisor.Directive) { d.Plan = plan })
	return nil
}

// otherAttempts returns the node's live attempts but this one. The node's lock is held, as it is for ledgerOfOthers.
func (a *attempt) otherAttempts() []*attempt {
	return slices.DeleteFunc(a.node.liveAttempts(), func(other *attempt) bool { return other == a })
}

func (a *attempt) ledgerOfOthers() *scheduler.Ledger { return a.node.ledgerOf(a.otherAttempts()) }
