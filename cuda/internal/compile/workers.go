//go:build cgo

package compile

import (
	"math"
	"time"
)

// chooseWorkers decides between one thread and all of them for a kernel that has atomics, by
// running its first blocks both ways. Atomics that contend for a few addresses can be tens of
// times slower than the plain operations of one thread, and only running the kernel tells.
func chooseWorkers(blocks, workers int, runNext func(blocks, workers int) time.Duration) int {
	const (
		trials = 2   // the better one counts, since the first meets cold pages
		margin = 1.5 // a short trial understates the parallel speed, as threads must wake
	)
	if workers == 1 || blocks < 4*workers {
		return workers
	}
	// Large grids spend a sixteenth of their parallel time alone, and under 1% of their blocks contending.
	few, many := max(1, blocks/(32*workers)), max(workers, blocks/256)
	alone, together := math.Inf(1), math.Inf(1)
	for range trials {
		alone = min(alone, float64(runNext(few, 1))/float64(few))
		together = min(together, float64(runNext(many, workers))/float64(many))
	}
	if alone*margin < together {
		return 1
	}
	return workers
}
