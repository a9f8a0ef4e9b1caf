package worker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/internal/store"
)

const (
	processName = "muster-worker"
	linkFD      = 3

	selfTestLimit = 2 * time.Minute
	cleanupLimit  = 30 * time.Second
	killLimit     = time.Minute
	storeLimit    = 5 * time.Minute
	storePause    = 250 * time.Millisecond
)

// process is one generation of a worker, as its Keeper sees it.
type process struct {
	cmd     *exec.Cmd
	link    *link
	env     []string // its NCCL settings
	outputs [2]*output
	gone    chan struct{}

	// Guarded by Keeper.mu.
	runs   map[int]*run
	ready  bool
	ending *ending // set once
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
	if err := k.start(w); err != nil {
		err = fmt.Errorf("start the worker of %s: %w", k.config.Device, err)
		k.setState(State{k.state.Generation, err.Error()})
		k.startLater(env)
		return err
	}
	k.worker = w
	k.setState(State{k.state.Generation + 1, k.state.Unhealthy})
	c := k.config
	c.Log.Info("worker started", "generation", k.state.Generation, "pid", w.pid())
	w.link.send(message{Kind: kindHello, Hello: &hello{
		Device: c.Device, Dir: c.Dir, Budget: c.Budget, Generation: k.state.Generation,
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
	w.link = newLink(ours[0])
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
		// Its own group keeps a terminal's Ctrl-C from it, and holds the compilers that it starts.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	return w.cmd.Start()
}

// serve follows a worker until it has gone.
func (k *Keeper) serve(w *process) {
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	for _, output := range w.outputs {
		tasks.Go(output.follow)
	}
	slow := time.AfterFunc(selfTestLimit, func() { k.tested(w, fmt.Sprintf("no answer within %v", selfTestLimit)) })
	for {
		m, err := w.link.receive()
		if err != nil {
			break
		}
		if m.Kind == kindGet || m.Kind == kindPut {
			tasks.Go(func() { w.link.send(k.store(ctx, m)) })
		} else {
			k.handle(w, m)
		}
	}
	slow.Stop()
	cancel()
	// Until it is reaped, the number of its group is still its own.
	_ = unix.Kill(-w.pid(), unix.SIGKILL)
	_ = w.cmd.Wait() // ProcessState says how it ended.
	w.link.file.Close()
	for _, output := range w.outputs {
		output.drain()
		output.pipe.Close()
	}
	k.bury(w)
	tasks.Wait()
}

// store answers a call to the file cache. A job outlasts a restart of the coordinator, so the call waits for it.
func (k *Keeper) store(ctx context.Context, call *message) message {
	ctx, cancel := context.WithTimeout(ctx, storeLimit)
	defer cancel()
	for {
		reply := message{Kind: kindReply, ID: call.ID}
		var err error
		if call.Kind == kindGet {
			reply.payload, err = k.config.Blobs.Get(ctx, call.Digest)
		} else {
			reply.Digest, err = k.config.Blobs.Put(ctx, call.payload)
		}
		if reply.Error = errorText(err); !store.Unreachable(err) || waitFor(ctx.Done(), storePause) {
			return reply
		}
	}
}

func (k *Keeper) handle(w *process, m *message) {
	k.mu.Lock()
	r, ending := w.runs[m.ID], w.ending != nil
	k.mu.Unlock()
	switch {
	case m.Kind == kindReady:
		k.tested(w, m.Error)
	case m.Kind == kindFault:
		k.end(w, poisoned(m.Fault))
	case r == nil:
	case m.Kind == kindStarted:
		r.observer.Started(m.Rank, w.pid())
	case m.Kind == kindOutput:
		w.drain()
		r.observer.Output(m.Rank, rank.Stdout, m.payload)
	case m.Kind == kindCheckpoint && r.task.Checkpointed != nil:
		r.task.Checkpointed(m.Digest)
	case ending: // Why the worker ends is the better explanation.
	case m.Kind == kindExited:
		w.drain()
		r.exit(m.Rank, *cmp.Or(m.Exit, &rank.Exit{}))
	case m.Kind == kindDone:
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
		runs[0].observer.Output(runs[0].first, stream, data)
	} else {
		k.config.Log.Info("worker output", "text", string(data))
	}
}

// tested records the result of a fresh worker's self-test, which alone decides the device's health.
func (k *Keeper) tested(w *process, failure string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case w.ready || w.ending != nil:
	case failure != "":
		w.end(unhealthy(failure))
	default:
		if w.ready = true; k.state.Unhealthy != "" {
			k.failures = 0
			k.setState(State{Generation: k.state.Generation})
		}
	}
}

// bury ends the runs of a worker that has gone.
func (k *Keeper) bury(w *process) {
	k.mu.Lock()
	w.end(died(w.cmd.ProcessState, w.ready))
	why, runs := w.ending, w.list()
	k.config.Log.Info("worker ended", "generation", k.state.Generation, "cause", why.cause)
	k.worker = nil
	k.stopTimer()
	if why.unhealthy {
		k.setState(State{k.state.Generation, why.cause})
	}
	if why.failed() || k.state.Unhealthy != "" {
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

// abandon also lets their Runs return.
func (w *process) abandon(runs []*run) {
	w.blame(runs)
	for _, r := range runs {
		r.finish()
	}
}
