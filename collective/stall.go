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
	joinWatchPeriod  = 200 * time.Millisecond
	nodeTimeout      = 5 * time.Second
)

// stallReporter passes on to the node what one watcher knows of a hang.
type stallReporter struct {
	session *rendezvous.Session
	shown   string
}

// report is told, again and again, what has been holding up the ranks and for how long.
// Past the job's stall timeout it fails the job, and returns why.
func (r *stallReporter) report(text string, waited time.Duration) error {
	if limit := r.session.Gang.StallTimeout; text != "" && limit > 0 && waited >= limit {
		err := fmt.Errorf("stalled for %v: %s", limit, text)
		tellNode(r.session.Fault, err.Error())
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
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		reporter, start := stallReporter{session: m.session}, time.Now()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(joinWatchPeriod):
			}
			text := ""
			if ranks := missing(); len(ranks) > 0 && ctx.Err() == nil {
				text = audit.NameRanks(ranks, "has not called Join", "have not called Join")
			}
			if err := reporter.report(text, time.Since(start)); err != nil {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}
