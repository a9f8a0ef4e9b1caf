package broker

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// JetStream's block caches are weak: only a collection frees them. Go lets the heap double between two, so more
// caches mean rarer collections, which mean more caches. But they hold no pointers and cost a collection nothing,
// so here caches and garbage share one budget, and beyond it only the part of the heap that must be scanned earns much room.
const (
	paceInterval = 100 * time.Millisecond
	heapBudget   = 16 << 20
	leastPercent = 20
)

// paceCollector sets the process's GC percentage until it is stopped, unless GOGC does.
func paceCollector() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var pacing sync.WaitGroup
	if os.Getenv("GOGC") == "" {
		pacing.Go(func() { pace(ctx) })
	}
	return func() {
		cancel()
		pacing.Wait()
	}
}

func pace(ctx context.Context) {
	percent := 100
	defer debug.SetGCPercent(percent)
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(paceInterval):
		}
		metrics.Read(heap)
		// Setting it stops the world, so it moves in steps.
		if wanted := gcPercent(heap[0].Value.Uint64(), heap[1].Value.Uint64()); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercent never gives more room than Go would.
func gcPercent(live, scanned uint64) int {
	const step = 5
	room := max(heapBudget-min(live, heapBudget), scanned/2)
	percent := 100 * room / max(live, 1)
	return int(min(max(percent/step*step, leastPercent), 100))
}
