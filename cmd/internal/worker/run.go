package worker

import (
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/cmd/internal/rank"
)

// run is a task, as its Keeper follows it.
type run struct {
	id       int
	task     Task
	observer rank.Observer
	first    int           // its lowest rank
	exited   chan struct{} // closed once every rank has
	done     chan struct{} // closed once its memory is back too
	finish   func()

	mu      sync.Mutex
	running map[int]string
	failed  bool
}

func newRun(task Task, observer rank.Observer) *run {
	r := &run{
		task: task, observer: observer, first: math.MaxInt, running: maps.Clone(task.Ranks),
		exited: make(chan struct{}), done: make(chan struct{}),
	}
	for number := range task.Ranks {
		r.first = min(r.first, number)
	}
	r.finish = sync.OnceFunc(func() { close(r.done) })
	return r
}

// exit tells the observer that a rank has ended, unless it has been told already.
func (r *run) exit(number int, exit rank.Exit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, running := r.running[number]; !running {
		return
	}
	r.failed = r.failed || exit.Code != 0
	r.observer.Exited(number, exit)
	if delete(r.running, number); len(r.running) == 0 {
		close(r.exited)
	}
}

func (r *run) exitAll(exit rank.Exit) {
	for _, number := range slices.Sorted(maps.Keys(r.task.Ranks)) {
		r.exit(number, exit)
	}
}

func (r *run) succeeded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.failed
}
