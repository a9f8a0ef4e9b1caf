// Package worker runs kernel jobs and benchmarks in a warm process for each device.
//
// The node has a Keeper for each device and account (pool.go), and never touches the device itself. The Keeper (keeper.go, process.go) starts the
// worker, lends it the node's file cache, and replaces it when it faults; ending.go decides which job is to blame.
// The worker's own side is child.go, task.go and device.go, and the two sides exchange the messages of message.go.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node/account"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/job"
)

// minGrace keeps a job with no grace from taking a healthy worker down with it.
const minGrace = 500 * time.Millisecond

// Config describes a device and its worker.
type Config struct {
	Device  string   // "cpu" or a GPU's UUID
	Budget  int64    // for jobs; the worker's own overhead comes on top
	Env     []string // the worker's whole environment
	Blobs   *blob.Cache
	Sign    func(text string) string // with a key that all nodes have, and no job; see access.go
	Log     *slog.Logger
	Changed func() // says that State has changed
	// Usable, if it is set, lists the GPUs that a worker may open just now. It must not call the Keeper.
	Usable func() []string
	// Failed, if it is set, hears each time that the device is found unhealthy, and before any rank does. It must not call the Keeper.
	Failed func(cause string)
	// Vouch returns an error if what the GPU has computed so far may be wrong. It may be nil.
	Vouch func() error
}

// Task is the part of a job's attempt that runs on one device.
type Task struct {
	JobID   string
	Attempt int

	// One of the two. The Result of a benchmark's rank 0 is its report, as JSON.
	Program blob.Digest
	Bench   *job.Bench

	Size       int
	Ranks      map[int]string // this device's, each with its rendezvous address
	HostMemory int64          // that these ranks together may pin
	Env        []string       // the job's NCCL settings; other values need a new worker
	Grace      time.Duration

	Dir          string            // for scratch files
	Overflow     blob.Dir          // takes a result that the store has no room for
	Checkpoint   blob.Digest       // to resume from, if any
	Checkpointed func(blob.Digest) `json:"-" msgpack:"-"` // hears of each new one, on the device of rank 0
}

// State is what a node reports of a device's worker.
type State struct {
	Generation int    // how many workers have been started
	Unhealthy  string // why the last fresh worker failed its self-test
}

// Keeper runs the worker of one device. It is safe for concurrent use.
type Keeper struct {
	config     Config
	background sync.WaitGroup
	// These are set if the worker runs as another account than the node's.
	account     *account.Account
	deviceWorks func() bool

	mu        sync.Mutex
	state     State
	worker    *process // nil once it has gone
	lastID    int
	failures  int         // since a task last succeeded
	notBefore time.Time   // the next worker's start
	timer     *time.Timer // ends an idle worker, or starts the next one
	changed   chan struct{}
	closed    bool
}

// NewKeeper starts nothing until the first Run.
func NewKeeper(config Config) *Keeper {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("device", config.Device)
	if config.Changed == nil {
		config.Changed = func() {}
	}
	return &Keeper{config: config, changed: make(chan struct{})}
}

// State returns the current state.
func (k *Keeper) State() State {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state
}

// Run runs a task, beside any others, and returns when its ranks have exited and their memory is back.
// Cancelling ctx stops them; if they take longer than the task's Grace, the worker is killed.
func (k *Keeper) Run(ctx context.Context, task Task, observer rank.Observer) {
	r := newRun(task, observer)
	w, err := k.attach(ctx, r)
	if err != nil {
		exit := rank.Exit{Code: exitFailed, Message: err.Error(), Blameless: !errors.Is(err, errAccount)}
		if ctx.Err() != nil {
			exit = stopped
		}
		r.exitAll(exit)
		return
	}
	defer k.detach(w, r)

	// Writing to a frozen worker blocks, so another goroutine does it.
	k.background.Go(func() {
		w.conn.send(message{Kind: kindStart, ID: r.id, Task: &task})
		select {
		case <-ctx.Done():
			w.conn.send(message{Kind: kindCancel, ID: r.id})
		case <-r.done:
		}
	})
	timeout := max(task.Grace, minGrace)
	select {
	case <-r.done:
		return
	case <-ctx.Done():
	case <-r.exited:
		timeout = max(timeout, cleanupTimeout)
	}
	if !waitFor(r.done, timeout) {
		k.endAndWait(w, ending{culprit: r, cause: fmt.Sprintf("job %s did not stop within %v", task.JobID, timeout)})
	}
}

func waitFor(event <-chan struct{}, limit time.Duration) bool {
	select {
	case <-event:
		return true
	case <-time.After(limit):
		return false
	}
}

func (k *Keeper) spansGPUs(r *run) bool {
	return k.config.Device != rendezvous.CPU && r.task.Size > len(r.task.Ranks)
}

// attach gives r to a worker that suits it, once there is one.
func (k *Keeper) attach(ctx context.Context, r *run) (*process, error) {
	env := slices.Sorted(slices.Values(r.task.Env))
	usesNCCL := k.spansGPUs(r) || k.config.Device != rendezvous.CPU && r.task.Bench != nil
	explain := sync.OnceFunc(func() {
		r.observer.Output(r.ranks[0], rank.Stderr, []byte("waiting for the other jobs on this GPU to end: their worker has other NCCL_* settings\n"))
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	for ctx.Err() == nil {
		var backoff <-chan time.Time
		conflict := false
		switch w := k.worker; {
		case k.closed:
			return nil, errors.New("the node is shutting down")
		case w == nil && time.Now().Before(k.notBefore):
			backoff = time.After(time.Until(k.notBefore))
		case w == nil:
			if err := k.spawn(env); err != nil {
				return nil, err
			}
			continue
		case w.ending != nil: // Wait for the next.
		case !usesNCCL || slices.Equal(w.env, env):
			k.lastID++
			r.id, w.runs[k.lastID] = k.lastID, r
			k.stopTimer()
			return w, nil
		case len(w.runs) == 0:
			w.end(ending{cause: "a job has other NCCL settings"})
		default:
			conflict = true
		}
		changed := k.changed
		k.mu.Unlock()
		if conflict {
			explain()
		}
		select {
		case <-changed:
		case <-backoff:
		case <-ctx.Done():
		}
		k.mu.Lock()
	}
	return nil, ctx.Err()
}

func (k *Keeper) detach(w *process, r *run) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(w.runs, r.id)
	if k.spansGPUs(r) {
		w.parked++
	}
	if r.succeeded() {
		k.failures = 0
	}
	k.watchIdle(w)
	k.wake()
}

// awaitChange lets go of k.mu until the next wake.
func (k *Keeper) awaitChange(ctx context.Context) error {
	changed := k.changed
	k.mu.Unlock()
	defer k.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wake, setState and markUnhealthy are called with k.mu held.
func (k *Keeper) wake() {
	close(k.changed)
	k.changed = make(chan struct{})
}

func (k *Keeper) setState(state State) {
	if k.state != state {
		k.state = state
		k.background.Go(k.config.Changed)
	}
}

func (k *Keeper) markUnhealthy(cause string) {
	if k.config.Failed != nil {
		k.config.Failed(cause)
	}
	k.setState(State{k.state.Generation, cause})
}

// Evict ends an idle worker, so that a job can have its memory, and waits until it has gone.
func (k *Keeper) Evict(ctx context.Context) error {
	if err := k.release(ctx); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for w := k.worker; w != nil && w == k.worker; {
		if len(k.worker.runs) == 0 {
			k.worker.end(ending{cause: "a command takes the device"})
		}
		if err := k.awaitChange(ctx); err != nil {
			return fmt.Errorf("wait for the worker of %s to end: %w", k.config.Device, err)
		}
	}
	if k.state.Unhealthy == "" && k.worker == nil {
		k.stopTimer()
	}
	return nil
}

// Close ends the worker and its ranks.
func (k *Keeper) Close() {
	k.mu.Lock()
	w := k.worker
	k.closed = true
	k.stopTimer()
	k.wake()
	k.mu.Unlock()
	if w == nil || k.endAndWait(w, ending{cause: "the node is shutting down"}) {
		k.background.Wait()
	}
}

// end kills a worker that may have tasks. Their ranks exit first: tearing down a GPU process
// takes time, in which their peers on other nodes would fail, and be blamed for it.
func (k *Keeper) end(w *process, why ending) {
	k.mu.Lock()
	runs, first := w.list(), w.ending == nil
	if first {
		w.ending = &why
	}
	k.mu.Unlock()
	if first {
		w.drain()
		w.blame(runs)
		w.kill()
	}
}

// endAndWait is end, and then waits for the worker to go. One that is stuck in the driver may never do so.
func (k *Keeper) endAndWait(w *process, why ending) (gone bool) {
	k.end(w, why)
	if waitFor(w.gone, killTimeout) {
		return true
	}
	k.mu.Lock()
	k.markUnhealthy(fmt.Sprintf("its worker, pid %d, is still there %v after SIGKILL", w.pid(), killTimeout))
	runs := w.list()
	k.mu.Unlock()
	w.abandon(runs)
	return false
}
