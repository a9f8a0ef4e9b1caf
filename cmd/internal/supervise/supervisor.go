// Package supervise runs the ranks of a command job so that none of their descendants outlives them.
//
// Each attempt has a supervisor process to itself. The supervisor is a subreaper, so every
// orphan becomes its child, and it has no children exactly when nothing of the attempt is left. That
// takes a process of its own: waiting for any child would steal the node's other children, and
// someone must remain to clean up when the node is killed. When the supervisor is killed, the node does.
package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/internal/codec"
)

const (
	launchTimeout = 30 * time.Second
	orderTimeout  = time.Second
	// killTimeout is how long a supervisor has to finish once it is due to kill. Then the node takes over.
	killTimeout = 5 * time.Second
)

// Process describes one rank.
type Process struct {
	Rank int
	Args []string
	Env  []string // all of it; the last value of a name wins
	Dir  string
	// Path is the program. If it is empty, Args[0] is looked up on the PATH in Env, relative to Dir.
	Path string
	// Stdin is /dev/null if nil. The caller may close it once Start returns.
	Stdin *os.File
	// Terminal is the master of the terminal that Stdin is. The rank then has it as its controlling
	// terminal and writes to it, which arrives as Stdout. The Supervisor closes it.
	Terminal *os.File
}

// Supervisor is the node's handle on a supervisor process. Its methods are safe for
// concurrent use, also from an observer and after the end, but an observer must not call Wait.
type Supervisor struct {
	pool     *Pool
	control  *os.File
	grace    time.Duration
	observer rank.Observer
	ranks    []*watchedRank

	mu   sync.Mutex
	host *host // nil once it may be serving another launch

	stopped, killed atomic.Bool
	dismissed       atomic.Bool // the node took over
	done            chan struct{}
	err             error
}

type watchedRank struct {
	number int
	output *output
	exited bool
	code   int
}

// Start runs the processes under a supervisor. A process that cannot start is not an error here,
// but an Exit. The observer is called only from other goroutines, and never if Start fails.
func (p *Pool) Start(processes []Process, grace time.Duration, observer rank.Observer) (*Supervisor, error) {
	s := &Supervisor{pool: p, grace: grace, observer: observer, done: make(chan struct{})}
	if err := s.start(processes); err != nil {
		if s.host != nil {
			_ = s.host.end()
		}
		s.control.Close()
		for _, r := range s.ranks {
			r.output.close()
		}
		return nil, fmt.Errorf("start a supervisor: %w", err)
	}
	go s.watch()
	return s, nil
}

func (s *Supervisor) start(processes []Process) error {
	if err := s.connect(processes); err != nil {
		return err
	}
	message := launch{Grace: s.grace}
	for _, p := range processes {
		message.Commands = append(message.Commands, command{Args: p.Args, Env: p.Env, Dir: p.Dir, Path: p.Path, Terminal: p.Terminal != nil})
	}
	if err := s.control.SetWriteDeadline(time.Now().Add(launchTimeout)); err != nil {
		return err
	}
	return codec.WriteFrame(s.control, &message)
}

// connect gives a supervisor process the control socket and the ranks' files.
func (s *Supervisor) connect(processes []Process) (err error) {
	lent := make([]*os.File, 2) // the supervisor's ends, which must not stay open here
	defer func() {
		for _, file := range lent {
			file.Close()
		}
	}()
	if s.control, lent[0], err = socketPair(unix.SOCK_STREAM); err != nil {
		return err
	}
	if lent[1], err = os.Open(os.DevNull); err != nil {
		return err
	}
	files, null := []*os.File{lent[0]}, lent[1]
	for _, p := range processes {
		if p.Terminal != nil {
			s.ranks = append(s.ranks, &watchedRank{number: p.Rank, output: terminalOutput(p.Rank, s.observer, p.Terminal)})
			files = append(files, p.Stdin, p.Stdin, p.Stdin)
			continue
		}
		out, writers, err := newOutput(p.Rank, s.observer)
		if err != nil {
			return err
		}
		s.ranks = append(s.ranks, &watchedRank{number: p.Rank, output: out})
		lent = append(lent, writers[:]...)
		files = append(files, cmp.Or(p.Stdin, null), writers[0], writers[1])
	}
	s.host, err = s.pool.lend(files)
	return err
}

// withProcess calls use, unless the supervisor's process is no longer ours.
func (s *Supervisor) withProcess(use func(*os.Process)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.host != nil {
		use(s.host.cmd.Process)
	}
}

// Stop sends SIGTERM and SIGCONT to every descendant, and SIGKILL after the grace.
func (s *Supervisor) Stop() {
	if !s.stopped.Swap(true) {
		s.send(order{Stop: true})
		go s.takeOverAfter(s.grace)
	}
}

// Kill sends SIGKILL to every descendant.
func (s *Supervisor) Kill() {
	if !s.killed.Swap(true) {
		s.send(order{Kill: true})
		go s.takeOverAfter(0)
	}
}

// Signal sends a signal to the ranks that still run, and not to their descendants.
func (s *Supervisor) Signal(signal syscall.Signal) { s.send(order{Signal: signal}) }

// Pids lists the ranks and all their descendants, so that the node can measure what they use.
func (s *Supervisor) Pids() (pids []int) {
	s.withProcess(func(supervisor *os.Process) {
		eachDescendant(supervisor.Pid, func(p process) { pids = append(pids, p.pid) })
	})
	return pids
}

// Wait returns once no descendant is left, every rank has had its Exited, and all output has reached the
// observer. An error says that the supervisor itself failed, or names a process that cannot be killed.
func (s *Supervisor) Wait() error {
	<-s.done
	return s.err
}

// send ignores failures: the supervisor has then ended, or is stuck and will be taken over from.
func (s *Supervisor) send(o order) {
	s.withProcess(func(supervisor *os.Process) { _ = supervisor.Signal(syscall.SIGCONT) })
	_ = s.control.SetWriteDeadline(time.Now().Add(orderTimeout))
	_ = codec.WriteFrame(s.control, &o)
}

func (s *Supervisor) takeOverAfter(grace time.Duration) {
	for _, wait := range []time.Duration{grace, killTimeout} {
		select {
		case <-s.done:
			return
		case <-time.After(wait):
		}
	}
	s.dismissed.Store(true)
	s.withProcess(func(supervisor *os.Process) { _ = supervisor.Kill() })
}

func (s *Supervisor) watch() {
	defer close(s.done)
	finished := s.relayReports()
	s.mu.Lock()
	h := s.host
	s.host = nil
	s.mu.Unlock()
	if !finished {
		_ = h.cmd.Process.Kill() // it has no way to be heard
		// Until the supervisor is reaped, no other session can take its number.
		s.err = killOrphans(h.cmd.Process.Pid, h.mark)
	}
	s.control.Close()
	// After any trouble, nothing at all is left of the attempt.
	troubled := !finished || s.stopped.Load() || s.killed.Load() || slices.ContainsFunc(s.ranks, func(r *watchedRank) bool { return r.code != 0 })
	var cause error
	if troubled || !s.pool.keep(h) {
		cause = h.end()
	}

	lost := signalExit(syscall.SIGKILL)
	if !finished && !s.dismissed.Load() {
		failure := fmt.Errorf("the supervisor died (%w)", cause)
		s.err = errors.Join(failure, s.err)
		lost.Message = "killed because " + failure.Error()
	}
	for _, r := range s.ranks {
		if !r.exited {
			s.observer.Exited(r.number, lost)
		}
		r.output.finish()
	}
}

// relayReports returns whether the supervisor saw its work through.
func (s *Supervisor) relayReports() bool {
	for {
		news, err := codec.ReadFrame[report](s.control)
		if err != nil {
			return false
		}
		if news.Done {
			return true
		}
		r := s.ranks[news.Index]
		if news.Pid != 0 {
			s.observer.Started(r.number, news.Pid)
			r.output.start()
			continue
		}
		r.exited, r.code = true, news.Exit.Code
		s.observer.Exited(r.number, news.Exit)
	}
}
