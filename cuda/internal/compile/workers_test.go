//go:build cgo

package compile

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestChooseWorkers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		workers := rapid.IntRange(2, 256).Draw(t, "workers")
		total := rapid.IntRange(4*workers, 1<<30).Draw(t, "blocks")
		contended, stalled := rapid.Bool().Draw(t, "contended"), rapid.IntRange(0, 4).Draw(t, "stalled trial")
		ran, trial := 0, 0
		chosen := chooseWorkers(total, workers, func(blocks, workers int) time.Duration {
			ran, trial = ran+blocks, trial+1
			switch took := time.Duration(blocks) * time.Microsecond; {
			case trial == stalled:
				return took * 1000
			case contended && workers > 1:
				return took * 10
			default:
				return took / time.Duration(workers)
			}
		})
		if (chosen == 1) != contended || ran > total {
			t.Fatalf("chose %d threads after %d blocks", chosen, ran)
		}
	})
}
