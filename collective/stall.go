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
	nodeTimeout      = 5 * time.Second
)

// stallReporter passes on to the node what one watcher knows of a hang.
type stallReporter struct {
	session *rendezvous.Session
	shown   string
}

// report is told, again and again, what has been holding up the ranks and for how long.
// Past the job's stall timeout it fails the job, and returns why.
func (r *stallReporter) report(holdup audit.Holdup) error {
	text, waited := holdup.Text, holdup.Waited
	if limit := r.session.Gang.StallTimeout; text != "" && limit > 0 && waited >= limit {
		err := fmt.Errorf("stalled for %v: %s", limit, text)
		// The job's next attempt avoids the node of the rank that is blamed.
		tellNode(func(ctx context.Context, text string) error { return r.session.Blame(ctx, holdup.Rank, text) }, err.Error())
		return err
	}
	if waited < noticeStallAfter {
		text = ""
	}
	if text != r.shown {
		r.shown = text
		tellNode(r.session.Stall, text)
	}
	return nil
}

// tellNode ignores failure: a rank that has lost its node hears of that by itself.
func tellNode(say func(context.Context, string) error, text string) {
	ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
	defer cancel()
	_ = say(ctx, text)
}

// watchJoin reports the ranks that missing returns, until stop. Its context ends at the stall timeout.
func (m *member) watchJoin(ctx context.Context, missing func() []int) (_ context.Context, stop func()) {
	return m.watchWait(ctx, func() (holdup audit.Holdup) {
		if ranks := missing(); len(ranks) > 0 {
			holdup.Text, holdup.Rank = audit.SayOf(ranks, "has not called Join", "have not called Join"), ranks[0]
		}
		return holdup
	})
}

// watchWait is for a wait outside any communicator's call, which no auditor sees.
func (m *member) watchWait(ctx context.Context, explain func() audit.Holdup) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		reporter, start := stallReporter{session: m.session}, time.Now()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(watchPeriod):
			}
			var holdup audit.Holdup
			if ctx.Err() == nil {
				holdup = explain()
				holdup.Waited = time.Since(start)
			}
			if err := reporter.report(holdup); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}
