package execute

import (
	"context"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/job"
)

const (
	phaseCompile    = "compile"
	phaseTransfer   = "transfer"
	phaseKernel     = "kernel"
	phaseCollective = "collective"
	phaseCheckpoint = "checkpoint"

	// The host runs ahead of the device by at most this much, so that a job that is stopped soon ends.
	maxAhead     = 32
	maxAheadTime = 50 * time.Millisecond
)

// account is where the time of one step goes.
type account struct {
	total  *job.Timing   // shared by all steps of the same name
	latest time.Duration // of its last run on its own
	runs   int
}

// meter times work by the device's clock, without waiting for it: each mark ends one interval and starts the next.
type meter struct {
	stream *cuda.Stream
	totals []*job.Timing
	start  *cuda.Event // of the oldest open interval
	open   []interval
	ahead  time.Duration // what the open intervals are expected to take
}

type interval struct {
	end      *cuda.Event
	accounts []*account // several for a replayed graph
	expected time.Duration
}

func (m *meter) account(phase, name string) *account {
	for _, total := range m.totals {
		if total.Phase == phase && total.Name == name {
			return &account{total: total}
		}
	}
	m.totals = append(m.totals, &job.Timing{Phase: phase, Name: name})
	return &account{total: m.totals[len(m.totals)-1]}
}

func (m *meter) timings() []job.Timing {
	var timings []job.Timing
	for _, total := range m.totals {
		if total.Calls > 0 {
			timings = append(timings, *total)
		}
	}
	return timings
}

// onDevice times the work that enqueue gives to the stream.
func (m *meter) onDevice(ctx context.Context, enqueue func() error, accounts ...*account) (err error) {
	if m.start == nil {
		if m.start, err = m.stream.Record(); err != nil {
			return err
		}
	}
	if err := enqueue(); err != nil {
		return err
	}
	next := interval{accounts: accounts}
	if next.end, err = m.stream.Record(); err != nil {
		return err
	}
	for _, a := range accounts {
		next.expected += a.latest
	}
	m.open, m.ahead = append(m.open, next), m.ahead+next.expected
	// Most faults come at a step's first run. Waiting for that one leaves a single kernel to blame.
	if accounts[0].runs == 0 {
		return m.settle(ctx)
	}
	for err == nil && (len(m.open) > maxAhead || len(m.open) > 2 && m.ahead > maxAheadTime) {
		err = m.closeOldest(ctx)
	}
	return err
}

func (m *meter) closeOldest(ctx context.Context) error {
	oldest := m.open[0]
	if err := oldest.end.Wait(ctx); err != nil {
		return err
	}
	took, err := oldest.end.Since(m.start)
	m.start.Close()
	m.start, m.open, m.ahead = oldest.end, m.open[1:], m.ahead-oldest.expected
	if len(oldest.accounts) == 1 {
		oldest.accounts[0].add(took)
		return err
	}
	// A graph has one time, which its steps share as they did when they last ran apart.
	for _, a := range oldest.accounts {
		a.total.Calls++
		a.total.Time += time.Duration(float64(took) * float64(a.latest) / float64(max(oldest.expected, 1)))
	}
	return err
}

func (a *account) add(took time.Duration) {
	a.total.Calls++
	a.total.Time += took
	a.latest, a.runs = took, a.runs+1
}

// settle waits for all timed work. The time until the next is nobody's.
func (m *meter) settle(ctx context.Context) error {
	for len(m.open) > 0 {
		if err := m.closeOldest(ctx); err != nil {
			return err
		}
	}
	if m.start != nil {
		m.start.Close()
		m.start = nil
	}
	return nil
}

// onHost times work that the host waits for.
func (m *meter) onHost(ctx context.Context, a *account, work func() error) error {
	if err := m.settle(ctx); err != nil {
		return err
	}
	began := time.Now()
	err := work()
	a.add(time.Since(began))
	return err
}
