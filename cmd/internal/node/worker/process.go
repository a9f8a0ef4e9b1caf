package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/store"
)

const (
	processName = "muster-worker"
	connFD      = 3
	// callsAtOnce is far more calls to the store than a worker's ranks make. It bounds the node's memory if a user's makes more.
	callsAtOnce = 256

	selfTestTimeout = 2 * time.Minute  // to open and test the device
	cleanupTimeout  = 30 * time.Second // for a task to free its memory after its ranks have exited
	killTimeout     = time.Minute      // to go after SIGKILL; past it the device is unhealthy
	storeTimeout    = 5 * time.Minute  // for the coordinator to come back
)

// errAccount is no fault of the device, and would be the same at another try.
var errAccount = errors.New("cannot start a worker as the job's user")

// process is one generation of a worker, as its Keeper sees it.
type process struct {
	cmd     *exec.Cmd
	conn    *conn
	env     []string // its NCCL settings
	outputs [2]*output
	gone    chan struct{}
	access  access

	// Guarded by Keeper.mu.
	runs   map[int]*run
	ready  bool
	ending *ending // set once
	// How many of its tasks may have left an NCCL communicator, and how many of those it has been freed of.
	parked, released int
}

func (w *process) pid() int { return w.cmd.Process.Pid }

func (w *process) list() []*run { return slices.Collect(maps.Values(w.runs)) }

// end kills the worker. Its state is all in memory that the kernel takes back, so it is never asked politely.
func (w *process) end(why ending) {
	if w.ending == nil {
		w.ending = &why
		w.kill()
	}
}

func (w *process) kill() { _ = w.cmd.Process.Kill() } // It may have ended already.

// spawn starts the next generation. The caller holds k.mu.
func (k *Keeper) spawn(env []string) error {
	w := &process{env: env, runs: map[int]*run{}, gone: make(chan struct{})}
	if err := k.start(w); err != nil && k.account != nil {
		return fmt.Errorf("%w, %s; is muster's program executable by everyone? %w", errAccount, k.account.Name, err)
	} else if err != nil {
		err = fmt.Errorf("start the worker of %s: %w", k.config.Device, err)
		k.markUnhealthy(err.Error())
		k.startLater(env)
		return err
	}
	k.worker = w
	k.setState(State{k.state.Generation + 1, k.state.Unhealthy})
	c := k.config
	c.Log.Info("worker started", "generation", k.state.Generation, "pid", w.pid())
	w.conn.send(message{Kind: kindHello, Hello: &hello{
		Device: c.Device, Budget: c.Budget, Generation: k.state.Generation,
	}})
	k.watchIdle(w)
	k.background.Go(func() { k.serve(w) })
	return nil
}

func (k *Keeper) start(w *process) (err error) {
	var ours, theirs []*os.File
	defer func() {
		if err != nil {
			theirs = append(theirs, ours...)
		}
		for _, file := range theirs {
			file.Close()
		}
	}()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	ours, theirs = append(ours, os.NewFile(uintptr(fds[0]), "worker")), append(theirs, os.NewFile(uintptr(fds[1]), "keeper"))
	w.conn = newConn(ours[0])
	for i, stream := range []rank.Stream{rank.Stdout, rank.Stderr} {
		read, write, err := os.Pipe()
		if err != nil {
			return err
		}
		ours, theirs = append(ours, read), append(theirs, write)
		w.outputs[i] = &output{pipe: read, deliver: func(data []byte) { k.deliver(w, stream, data) }}
	}
	w.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{processName, k.config.Device},
		Env:        append(append([]string{}, k.config.Env...), w.env...),
		ExtraFiles: theirs[:1], Stdout: theirs[1], Stderr: theirs[2],
		// Its own group keeps a terminal's Ctrl-C from it, and includes the compilers that it starts.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Credential: k.account.Credential()},
	}
	if k.config.Usable != nil {
		w.cmd.Env = append(w.cmd.Env, Showing(k.config.Usable()))
	}
	if k.account != nil {
		w.cmd.Dir = "/" // it may not be allowed into the node's
	}
	if err := k.account.Own(theirs[1:]...); err != nil {
		return err
	}
	return w.cmd.Start()
}

// serve follows a worker until it has gone.
func (k *Keeper) serve(w *process) {
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	calls := make(chan struct{}, callsAtOnce)
	for _, output := range w.outputs {
		tasks.Go(output.follow)
	}
	slow := time.AfterFunc(selfTestTimeout, func() { k.tested(w, fmt.Sprintf("no answer within %v", selfTestTimeout)) })
	for {
		m, err := w.conn.receive()
		if err != nil {
			break
		}
		if m.Kind == kindGet || m.Kind == kindPut || m.Kind == kindVouch {
			calls <- struct{}{}
			tasks.Go(func() {
				w.conn.send(k.answer(ctx, w, m))
				<-calls
			})
		} else {
			k.handle(w, m)
		}
	}
	slow.Stop()
	cancel()
	// Kill its compilers before the Wait, after which another process could get the group's id.
	_ = unix.Kill(-w.pid(), unix.SIGKILL)
	_ = w.cmd.Wait() // ProcessState says how it ended.
	w.conn.file.Close()
	for _, output := range w.outputs {
		output.drain()
		output.pipe.Close()
	}
	k.reap(w)
	tasks.Wait()
}

func (k *Keeper) answer(ctx context.Context, w *process, call *message) message {
	if call.Kind != kindVouch {
		return k.store(ctx, w, call)
	}
	reply := message{Kind: kindReply, ID: call.ID}
	if k.config.Vouch != nil {
		reply.Error = errorText(k.config.Vouch())
	}
	return reply
}

// store answers a call to the file cache. A job outlasts a restart of the coordinator, so the call waits for it.
func (k *Keeper) store(ctx context.Context, w *process, call *message) message {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	reply := message{Kind: kindReply, ID: call.ID}
	var err error
	for range (backoff.Policy{First: 250 * time.Millisecond}).Tries(ctx) {
		if call.Kind == kindGet {
			reply.payload, err = k.get(ctx, w, call.Digest)
		} else {
			reply.Digest, err = k.put(ctx, w, call.payload, call.Snapshot)
			reply.Full = errors.Is(err, blob.ErrFull)
		}
		if !store.Unreachable(err) {
			break
		}
	}
	reply.Error = errorText(err)
	return reply
}

func (k *Keeper) handle(w *process, m *message) {
	k.mu.Lock()
	r, ending := w.runs[m.ID], w.ending != nil
	k.mu.Unlock()
	switch {
	case m.Kind == kindReady:
		k.tested(w, m.Error)
	case m.Kind == kindReleased:
		k.noteReleased(w, m.ID, m.Error)
	case m.Kind == kindFault && m.Fault != nil:
		k.end(w, poisoned(m.Fault))
	case r == nil || m.Kind != kindDone && r.task.Ranks[m.Rank] == "": // a kernel on CPUs can send whatever it likes
	case m.Kind == kindStarted:
		r.observer.Started(m.Rank, w.pid())
	case m.Kind == kindOutput:
		w.drain()
		r.observer.Output(m.Rank, rank.Stdout, m.payload)
	case m.Kind == kindCheckpoint && r.task.Checkpointed != nil && k.mayReport(w, r, m.Digest):
		r.task.Checkpointed(m.Digest)
	case ending: // Why the worker ends is the better explanation.
	case m.Kind == kindExited:
		w.drain()
		exit := *cmp.Or(m.Exit, &rank.Exit{})
		if !k.mayReport(w, r, exit.Result) {
			exit = rank.Exit{Code: exitFailed, Message: errNotItsOwn(exit.Result).Error()}
		}
		exit.Blameless, exit.Suspect = false, false // only the Keeper may say that
		r.exit(m.Rank, exit)
	case m.Kind == kindDone:
		r.exitAll(rank.Exit{Code: exitFailed, Message: "the device's worker gave no exit for it"})
		r.finish()
	}
}

// drain delivers what kernels have printed so far.
func (w *process) drain() {
	for _, output := range w.outputs {
		output.drain()
	}
}

// deliver passes on what the worker itself writes: a kernel's printf, NCCL's log, a crash.
// Nothing says whose it is, so a job gets it only when alone.
func (k *Keeper) deliver(w *process, stream rank.Stream, data []byte) {
	k.mu.Lock()
	runs := w.list()
	k.mu.Unlock()
	if len(runs) == 1 {
		runs[0].observer.Output(runs[0].ranks[0], stream, data)
	} else {
		k.config.Log.Info("worker output", "text", string(data))
	}
}

// tested records the result of a fresh worker's self-test, which alone decides the device's health.
func (k *Keeper) tested(w *process, failure string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.wake()
	switch {
	case w.ready || w.ending != nil:
	case failure != "":
		w.end(unhealthy(failure))
	case k.state.Unhealthy != "":
		w.ready, k.failures = true, 0
		k.setState(State{Generation: k.state.Generation})
	default:
		w.ready = true
	}
}

// reap ends the runs of a worker that has gone.
func (k *Keeper) reap(w *process) {
	k.mu.Lock()
	w.end(died(w.cmd.ProcessState, w.ready))
	first := *w.ending
	k.mu.Unlock()
	why := k.judge(first)
	k.mu.Lock()
	if first.unhealthy {
		*w.ending = why
	}
	runs := w.list()
	k.config.Log.Info("worker ended", "generation", k.state.Generation, "cause", why.cause)
	k.worker = nil
	k.stopTimer()
	if why.unhealthy {
		k.markUnhealthy(why.cause)
	}
	// A user's next worker waits for their next job, since only a job has room for it in the budget.
	if why.failed() && k.account == nil || k.state.Unhealthy != "" {
		k.startLater(w.env)
	}
	k.wake()
	k.mu.Unlock()
	w.abandon(runs)
	close(w.gone)
}

// blame ends the ranks of runs according to why the worker ends.
func (w *process) blame(runs []*run) {
	for _, r := range runs {
		r.exitAll(w.ending.exit(r, len(runs)))
	}
}

// abandon is blame that also lets the calls of Run return.
func (w *process) abandon(runs []*run) {
	w.blame(runs)
	for _, r := range runs {
		r.finish()
	}
}
