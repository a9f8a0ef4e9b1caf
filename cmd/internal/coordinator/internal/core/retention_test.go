package core

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func TestAFloodOfShortJobsIsForgottenAsItComesAndBeforeALongerOne(t *testing.T) {
	w := newWorld(t)
	w.tick(0)
	long, waiting := w.submit(job.Spec{WaitForNodes: true}), w.submit(job.Spec{WaitForNodes: true})
	const excess = maxEndedJobs / 10
	for range maxEndedJobs - 1 + excess {
		id, err := w.core.Submit(w.now, w.submission(job.Spec{WaitForNodes: true}))
		if err == nil {
			err = w.core.Cancel(w.now, &wire.Cancellation{Job: id, User: "alice"})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	w.now = w.now.Add(time.Second)
	w.cancel(long)
	w.core.Tick(w.now)
	effects := w.core.Settle()
	if want := (store.Forgotten{1, 2, excess, maxEndedJobs - 1}); len(w.core.history) != maxEndedJobs || len(effects.RemoveJobs) != excess || !slices.Equal(effects.Forgotten, want) {
		t.Errorf("%d jobs are kept, %d removed, and %v forgotten", len(w.core.history), len(effects.RemoveJobs), effects.Forgotten)
	}
	for id, want := range map[string]string{long: "", waiting: "", "3": "any more", "3.1": "any more", "1.1": "lists them", "99999": "lists them"} {
		if _, err := w.core.Job(id); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("job %s: got %v, want %q", id, err, want)
		}
	}
}
