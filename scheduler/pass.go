package scheduler

import (
	"slices"
	"time"
)

// maxPreemptors bounds the jobs that wait for their victims at one time, each of which costs a pass several looks at every node.
const maxPreemptors = 8

// pass is the state of one Plan.
type pass struct {
	now      time.Time
	hasGPUs  bool
	capacity *capacity
	pool     *pool
	running  []Running // with those that this pass starts

	// Within a pass the nodes only fill up, so what is learnt of one job holds for all of its shape.
	demands map[shape]*demand

	reservation *reservation
	// soon is the cluster once the jobs that are stopping have gone, and those they stop for have started.
	soon *pool
	// preemptors is how many more jobs may preempt. None may behind one that preemption cannot help.
	preemptors int

	decisions []Decision
	waiting   []waiter
}

// waiter is a decision that still lacks its reason.
type waiter struct {
	decision int
	demand   *demand
	preempts bool // it has room once the jobs that are stopping have gone
}

func newPass(snapshot *Snapshot) *pass {
	return &pass{
		now: snapshot.Now, hasGPUs: anyGPU(snapshot.Nodes), capacity: newCapacity(snapshot.Nodes),
		pool: newPool(snapshot.Nodes, snapshot.Running), running: slices.Clone(snapshot.Running),
		demands: map[shape]*demand{}, preemptors: maxPreemptors,
		decisions: make([]Decision, 0, len(snapshot.Queue)), waiting: make([]waiter, 0, len(snapshot.Queue)),
	}
}

// consider starts one copy of a job, or has it wait.
func (p *pass) consider(request *Request) (share float64, started bool) {
	shape := shapeOf(request, p.hasGPUs)
	d := p.demands[shape]
	if d == nil {
		d = newDemand(shape, request.Spec)
		p.demands[shape] = d
	}
	at := len(p.decisions)
	p.decisions = append(p.decisions, Decision{Job: request.Job})
	decision := &p.decisions[at]
	if p.start(request, d, decision) {
		return decision.Share, true
	}
	w := waiter{decision: at, demand: d}
	// A job that no other job's end would help holds nobody back.
	if (p.reservation == nil || p.preemptors > 0) && p.capacity.obstacle(d) == "" {
		if p.preemptors--; p.preempt(request, d, decision) {
			w.preempts = true
		} else {
			p.preemptors = 0
		}
		if p.reservation == nil {
			p.reservation = reserve(p.pool, p.capacity.idle(), p.running, d, p.now)
			p.reservation.decision, decision.StartsBy = at, p.reservation.startsBy
		} else if w.preempts {
			p.reservation.holdEverywhere(p.capacity.idle(), d) // or its victims would start again in their own gap
		}
	}
	p.waiting = append(p.waiting, w)
	return 0, false
}

func (p *pass) start(request *Request, d *demand, decision *Decision) bool {
	run := Running{Job: request.Job, Spec: request.Spec, Started: p.now}
	var later *pool
	if p.reservation != nil && !p.reservation.leavesTimeFor(&run) {
		later = p.reservation.later
	}
	if d.noRoom || later != nil && d.noLastingRoom {
		return false
	}
	if len(request.Avoid) > 0 {
		elsewhere := *request
		elsewhere.Spec = new(*request.Spec)
		elsewhere.Spec.Exclude = slices.Concat(request.Spec.Exclude, request.Avoid)
		run.Grants = p.pool.place(newDemand(shapeOf(&elsewhere, p.hasGPUs), elsewhere.Spec), later)
	}
	if run.Grants == nil {
		run.Grants = p.pool.place(d, later)
	}
	if run.Grants == nil {
		d.noRoom, d.noLastingRoom = later == nil, true
		return false
	}
	for _, pool := range []*pool{p.pool, later, p.soon} {
		if pool != nil {
			pool.hold(run.Grants)
		}
	}
	if p.reservation != nil {
		p.decisions[p.reservation.decision].Firm = true
	}
	p.running = append(p.running, run)
	decision.Grants, decision.Share = run.Grants, p.capacity.shareOf(run.Grants, p.pool)
	return true
}

// preempt reports whether the job has room once stopping jobs have gone, and stops more if that is what it takes.
func (p *pass) preempt(request *Request, d *demand, decision *Decision) bool {
	var candidates []*Running
	stopping := false
	for i := range p.running {
		if run := &p.running[i]; !run.Stopping.IsZero() {
			stopping = true
		} else if run.Spec.Preemptible && run.Spec.Priority < request.Spec.Priority {
			candidates = append(candidates, run)
		}
	}
	if len(candidates) == 0 && !stopping {
		return false
	}
	if p.soon == nil {
		p.soon = p.pool.future()
		for _, run := range p.running {
			if !run.Stopping.IsZero() {
				p.soon.release(run.Grants)
			}
		}
	}
	d = d.smallest()
	if !p.soon.holds(d) {
		for _, victim := range fewestVictims(p.soon, d, candidates) {
			victim.Stopping, decision.Preempt = p.now, append(decision.Preempt, victim.Job)
			p.soon.release(victim.Grants)
		}
	}
	grants := p.soon.place(d, nil)
	p.soon.hold(grants)
	return grants != nil
}
