package core

import (
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestAFloodOfShortJobsIsForgottenAsItComes(t *testing.T) {
	w := newWorld(t)
	w.tick(0)
	for range maxEndedJobs + maxEndedJobs/10 {
		id, err := w.core.Submit(w.now, w.submission(job.Spec{WaitForNodes: true}))
		if err == nil {
			err = w.core.Cancel(w.now, &wire.Cancellation{Job: id, User: "alice"})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	w.core.Settle()
	if w.tick(time.Second); len(w.core.history) != maxEndedJobs {
		t.Errorf("%d jobs are kept", len(w.core.history))
	}
}
