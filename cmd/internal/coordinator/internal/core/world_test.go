package core

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
	"github.com/muster-gpu/muster/scheduler"
)

const (
	testTimeout = 5 * time.Second
	modelCPUs   = 2
)

// world is a core with a disk, a clock and model nodes. Tests decide which messages arrive.
type world struct {
	t     testing.TB
	now   time.Time
	core  *Core
	term  uint64
	jobs  map[string]*diskRecord
	saved map[string]*store.Node
	envs  map[string][]string

	nodes  map[string]*modelNode
	orders []Delivery // on their way
	boots  int
	nonces int
	starts map[string]int // by attempt and node
	writes int

	changed []string // since the simulation last checked
}

func newWorld(t testing.TB, names ...string) *world {
	w := &world{
		t: t, now: time.Unix(1e9, 0), jobs: map[string]*diskRecord{}, saved: map[string]*store.Node{}, envs: map[string][]string{},
		nodes: map[string]*modelNode{}, starts: map[string]int{},
	}
	w.restartCoordinator()
	for _, name := range names {
		w.boot(name)
	}
	w.exchange()
	return w
}

// copyOf sends a value through the codec, as the disk does.
func copyOf[T any](t testing.TB, value *T) *T {
	data, err := codec.Marshal(value)
	if err == nil {
		value, err = codec.Unmarshal[T](data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// diskRecord is a stored job. One that has ended is decoded only once, since nothing changes it.
type diskRecord struct {
	data  []byte
	ended *store.Job
}

func writeRecord(t testing.TB, j *store.Job) *diskRecord {
	data, err := codec.Marshal(j)
	if err != nil {
		t.Fatal(err)
	}
	return &diskRecord{data: data}
}

func (r *diskRecord) read(t testing.TB) *store.Job {
	if r.ended != nil {
		return r.ended
	}
	j, err := codec.Unmarshal[store.Job](r.data)
	if err != nil {
		t.Fatal(err)
	}
	if j.Status.State.Ended() {
		r.ended = j
	}
	return j
}

func (w *world) restartCoordinator() {
	w.term++
	state := &store.State{Term: w.term, Envs: maps.Clone(w.envs)}
	for _, j := range w.jobs {
		state.Jobs = append(state.Jobs, j.read(w.t))
	}
	slices.SortFunc(state.Jobs, func(a, b *store.Job) int { return int(a.Seq) - int(b.Seq) })
	state.Nodes = slices.Collect(maps.Values(w.saved))
	w.core = New(state, testTimeout, w.now)
}

const allWrites = 1 << 30

// settle carries out the core's effects. If they need more than writes, the coordinator crashes part of the way.
func (w *world) settle(writes int) (survived bool) {
	effects := w.core.Settle()
	var steps []func()
	for _, env := range effects.Envs {
		steps = append(steps, func() { w.envs[env.Job] = env.Vars })
	}
	for _, n := range effects.Nodes {
		steps = append(steps, func() { w.saved[n.Node.Name] = copyOf(w.t, n) })
	}
	for _, j := range effects.Jobs {
		steps = append(steps, func() { w.jobs[j.Status.ID] = writeRecord(w.t, j) })
	}
	for _, step := range steps[:min(writes, len(steps))] {
		step()
		w.writes++
	}
	if writes < len(steps) {
		w.restartCoordinator()
		return false
	}
	w.changed = append(w.changed, effects.Changed...)
	w.orders = append(w.orders, effects.Orders...) // what they share with the core is only ever appended to
	for _, id := range effects.EraseEnvs {
		delete(w.envs, id)
	}
	for _, id := range effects.RemoveJobs {
		maps.DeleteFunc(w.jobs, func(other string, _ *diskRecord) bool { return other == id || strings.HasPrefix(other, id+".") })
	}
	return true
}

func (w *world) sortedNodes() (nodes []*modelNode) {
	nodes = make([]*modelNode, 0, len(w.nodes))
	for _, n := range w.nodes {
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b *modelNode) int { return strings.Compare(a.name, b.name) })
	return nodes
}

func (w *world) deliver(delivery Delivery) {
	for _, n := range w.nodes { // one at most has that boot, so their order does not matter
		if n.boot == delivery.Boot && !n.cutOff {
			n.obey(&delivery.Orders)
		}
	}
}

// exchange lets every message through until nothing is left to say.
func (w *world) exchange() {
	for range 6 {
		for _, n := range w.sortedNodes() {
			if !n.cutOff {
				w.core.Report(w.now, n.report())
			}
		}
		w.settle(allWrites)
		for _, delivery := range w.orders {
			w.deliver(delivery)
		}
		w.orders = nil
	}
}

func (w *world) tick(step time.Duration) {
	w.now = w.now.Add(step)
	rumors := map[string]Rumor{}
	for _, n := range w.nodes {
		if !n.cutOff || n.gossips {
			rumors[n.boot] = Alive
		}
	}
	w.core.Gossip(rumors)
	w.core.Tick(w.now)
}

func (w *world) pass(duration time.Duration) {
	for end := w.now.Add(duration); w.now.Before(end); {
		w.tick(wire.ReportInterval)
		w.exchange()
	}
}

func (w *world) submission(spec job.Spec) *wire.Submission {
	w.nonces++
	spec.Command = []string{"true"}
	return &wire.Submission{Nonce: "n" + strconv.Itoa(w.nonces), User: "alice", Work: wire.Work{Spec: spec}, Env: []string{"KEY=secret"}}
}

func (w *world) submit(spec job.Spec) string { return w.submitAs("alice", spec) }

func (w *world) submitAs(user string, spec job.Spec) string {
	submission := w.submission(spec)
	submission.User = user
	id, err := w.core.Submit(w.now, submission)
	if err != nil {
		w.t.Fatal(err)
	}
	w.exchange()
	return id
}

func (w *world) status(id string) job.Status {
	detail, err := w.core.Job(id)
	if err != nil {
		w.t.Fatal(err)
	}
	return detail.Status
}

func (w *world) list(filter wire.JobFilter) (jobs []job.Status) {
	for {
		page, err := w.core.Jobs(&filter)
		if err != nil {
			w.t.Fatal(err)
		}
		if jobs, filter.From = append(jobs, page.Jobs...), page.Next; page.Next.Seq == 0 {
			return jobs
		}
	}
}

// modelNode does what a node does with its orders. Its ranks end when a test says so, or when they are stopped.
type modelNode struct {
	w              *world
	name, id, boot string
	born           time.Duration
	attempts       []*modelAttempt
	term, orderSeq uint64
	seq            uint64

	cutOff, gossips, leaving      bool
	slowToStop                    bool
	dismissal, refusal, unhealthy string
}

type modelAttempt struct {
	wire.AttemptReport
	member   wire.Member
	command  []string
	stopping bool
	ended    []wire.EndedRank // as last heard
}

func (w *world) boot(name string) *modelNode {
	w.boots++
	w.nodes[name] = &modelNode{w: w, name: name, id: name, boot: fmt.Sprint(name, w.boots), born: time.Duration(w.boots)}
	return w.nodes[name]
}

func (n *modelNode) offer() job.Node {
	return job.Node{Name: n.name, State: job.NodeReady, CPUs: modelCPUs, Devices: []job.Device{{Kind: job.CPU, MemoryBudget: 1 << 30, Unhealthy: n.unhealthy}}}
}

func (n *modelNode) report() *wire.Report {
	n.seq++
	report := &wire.Report{ID: n.id, Boot: n.boot, Born: n.born, Seq: n.seq, Node: n.offer(), Leaving: n.leaving}
	for _, a := range n.attempts {
		attempt := a.AttemptReport
		attempt.Ranks = slices.Clone(a.Ranks)
		report.Attempts = append(report.Attempts, attempt)
	}
	return report
}

func (n *modelNode) obey(orders *wire.Orders) {
	if orders.Dismissal != "" {
		n.dismissal = orders.Dismissal
	}
	if orders.Term < n.term || orders.Term == n.term && orders.Seq <= n.orderSeq {
		return
	}
	n.term, n.orderSeq = orders.Term, orders.Seq
	n.attempts = slices.DeleteFunc(n.attempts, func(a *modelAttempt) bool {
		return !slices.ContainsFunc(orders.Attempts, func(o wire.Order) bool { return o.ID == a.ID })
	})
	for _, order := range orders.Attempts {
		at := slices.IndexFunc(n.attempts, func(a *modelAttempt) bool { return a.ID == order.ID })
		if at < 0 && order.Assignment != nil {
			at, n.attempts = len(n.attempts), append(n.attempts, n.accept(&order))
		}
		if at >= 0 {
			n.attempts[at].ended = order.Ended
			n.follow(n.attempts[at], order.Goal)
		}
	}
}

func (n *modelNode) accept(order *wire.Order) *modelAttempt {
	gang := order.Assignment.Gang
	a := &modelAttempt{member: gang[slices.IndexFunc(gang, func(m wire.Member) bool { return m.Boot == n.boot })]}
	a.ID, a.Phase, a.command = order.ID, wire.Reserved, order.Assignment.Work.Spec.Command
	if !slices.Equal(order.Assignment.Env, []string{"KEY=secret"}) {
		n.w.t.Fatalf("attempt %s has the environment %q", a.ID, order.Assignment.Env)
	}
	var held []job.Grant
	for _, other := range n.attempts {
		if other.Phase != wire.Done {
			held = append(held, other.member.Grant)
		}
	}
	if err := scheduler.NewLedger(n.offer(), held...).Reserve(a.member.Grant); err != nil {
		a.Phase, a.Refusal = wire.Done, err.Error()
	} else if n.refusal != "" {
		a.Phase, a.Refusal = wire.Done, n.refusal
	}
	return a
}

func (n *modelNode) follow(a *modelAttempt, goal wire.Goal) {
	switch {
	case goal == wire.Start && a.Phase == wire.Reserved:
		key := fmt.Sprintf("attempt %d of job %s on %s", a.ID.Number, a.ID.Job, n.name)
		if n.w.starts[key]++; n.w.starts[key] > 1 {
			n.w.t.Fatalf("%s started twice", key)
		}
		a.Phase = wire.Started
		for rank := a.member.FirstRank; a.member.Holds(rank); rank++ {
			a.Ranks = append(a.Ranks, wire.RankReport{Rank: rank, PID: 100 + rank})
		}
	case goal >= wire.Stop && a.Phase != wire.Done:
		if a.stopping = true; !n.slowToStop || goal == wire.Kill {
			a.finish(wire.RankExit{Code: 143, Message: "killed by SIGTERM"})
		}
	}
}

// finish ends each of the attempt's ranks that still runs.
func (a *modelAttempt) finish(exit wire.RankExit) {
	exit.Stopped = a.stopping
	for i := range a.Ranks {
		if a.Ranks[i].Exit == nil {
			a.Ranks[i].Exit = &exit
		}
	}
	a.Phase = wire.Done
}

func (n *modelNode) finishAll(exit wire.RankExit) {
	for _, a := range n.attempts {
		if a.Phase == wire.Started {
			a.finish(exit)
		}
	}
}
