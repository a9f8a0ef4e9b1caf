package collective

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/muster-gpu/muster/collective/internal/audit"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

const (
	// noticeStallAfter is how long ranks wait for another before the job's status says so.
	noticeStallAfter = 5 * time.Second
	watchPeriod      = 200 * time.Millisecond
	// A reporter that has not been called for pauseGap was paused or suspended with its job, and that is no stall.
	// It is shorter than the silence after which the auditor takes a rank for frozen, or a pause in between would blame one.
	pauseGap = 8 * watchPeriod
)

// stallReporter returns a function that is told, again and again, what has been holding up the ranks and for how long.
// It passes changes on to the node. Past the job's stall timeout it fails the job, and returns why.
func (m *member) stallReporter() func(audit.Stall) error {
	shown, called := "", time.Now()
	var woken time.Time
	return func(stall audit.Stall) error {
		now := time.Now()
		if now.Sub(called) > pauseGap {
			woken = now
		}
		called, stall.Waited = now, min(stall.Waited, now.Sub(woken))
		if limit := m.session.Gang.StallTimeout; stall.Text != "" && limit > 0 && stall.Waited >= limit {
			err := fmt.Errorf("stalled for %v: %s", limit, stall.Text)
			m.session.Fault(stall.Rank, err.Error()) // The job's next attempt avoids the node of the rank that is blamed.
			return err
		}
		if stall.Waited < noticeStallAfter {
			stall.Text = ""
		}
		if stall.Text != shown {
			shown = stall.Text
			if stall.Absent == nil {
				stall.Absent = []int{stall.Rank}
			}
			m.session.Stall(rendezvous.Stall{Text: shown, Call: stall.Call, Ranks: stall.Absent})
		}
		return nil
	}
}

// watchJoin reports the ranks that missing returns, until stop.
func (m *member) watchJoin(ctx context.Context, missing func() []int) (_ context.Context, stop func()) {
	return m.watchWait(ctx, func() (stall audit.Stall) {
		if ranks := missing(); len(ranks) > 0 {
			stall.Text, stall.Rank = audit.Subject(ranks, "has not called Join", "have not called Join"), ranks[0]
			stall.Call, stall.Absent = "join", ranks
		}
		return stall
	})
}

// watchWait reports a wait outside any communicator's call, which no auditor sees. Its context ends at the stall timeout.
func (m *member) watchWait(ctx context.Context, explain func() audit.Stall) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		report, start := m.stallReporter(), time.Now()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(watchPeriod):
			}
			var stall audit.Stall
			if ctx.Err() == nil {
				stall = explain()
				stall.Waited = time.Since(start)
			}
			if err := report(stall); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}
