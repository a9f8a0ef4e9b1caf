// Package reaper runs commands so that none of their descendants outlives them.
//
// A reaper is a process that starts some commands, such as an attempt's ranks, and exits. It is a subreaper, so every
// orphan becomes its child, and it has no children exactly when nothing of the commands is left. When its parent is
// killed, it cleans up. When it is killed, its parent does.
//
// It runs as the job's user, in the job's cgroup (sandbox.go), while its parent may be root.
// Only the reaper touches the directory and the program that a job names. A mount that hangs stops all of a Go process
// that is starting a child there, so the parent must be another process if it is to keep its deadlines.
//
// In the parent run reaper.go (the handle), output.go, orphans.go and pause.go. In the reaper run
// child.go (its loop), command.go, inherit.go and limits.go, which start the ranks, and stop.go, recipients.go,
// deferral.go, respite.go, members.go, pipes.go and shm.go, which end them. protocol.go has the messages between the two.
package reaper

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/codec"
)

const (
	// A reaper that is stopped reads nothing. These bound how long a write to it may block the parent.
	launchTimeout = 30 * time.Second
	orderTimeout  = time.Second
	// killTimeout is how long a reaper has to finish once it is due to kill. Then the parent takes over.
	killTimeout = 5 * time.Second
)

// Process describes one rank.
type Process struct {
	Rank int
	Args []string
	Env  []string // all of it, with no name twice
	Dir  string
	// Path is the program. If it is empty, Args[0] is looked up on the PATH in Env, relative to Dir.
	Path string
	// FoundIn is the folder of the PATH in which the job's submitter has the program, if that is known.
	FoundIn string
	// ErrorFile is where the rank may leave its exception, as PyTorch's @record does.
	ErrorFile string
	// Stdin is /dev/null if nil, and is given to the job's account. The caller may close it once Start returns.
	Stdin *os.File
	// Terminal is the master of the terminal that Stdin is. The rank then has it as its controlling
	// terminal and writes to it, which arrives as Stdout. The Reaper closes it.
	Terminal *os.File
	// Server marks a process that only carries its children's input and output. Stop spares it, and Dismiss ends it after them.
	Server bool
	// Extra, if there is one, is the rank's descriptor 3. The caller may close it once Start returns.
	Extra *os.File
	// CPUs, if there are any, are the only ones on which the rank runs.
	CPUs []int
	Inherited
}

// Reaper is the parent's handle on a reaper process. Its methods are safe for
// concurrent use, also from an observer and after the end, but an observer must not call Wait.
type Reaper struct {
	cmd      *exec.Cmd
	mark     Mark
	control  *os.File
	grace    time.Duration
	observer rank.Observer
	ranks    []*watchedRank

	launched        atomic.Bool // the reaper has got as far as its first command
	stopped, killed atomic.Bool
	tookOver        atomic.Bool // the parent killed the reaper, because it was late
	done            chan struct{}
	err             error
	stuck           []Identity
	notice          string
}

type watchedRank struct {
	number int
	output *output
	exited bool
}

// Start runs the processes under a new reaper. A process that cannot start is not an error here,
// but an Exit. The observer is called only from other goroutines, and never if Start fails.
func (s Sandbox) Start(processes []Process, grace time.Duration, observer rank.Observer) (*Reaper, error) {
	r := &Reaper{grace: grace, observer: observer, done: make(chan struct{})}
	err := r.spawn(s, processes)
	if err == nil {
		err = r.sendLaunch(processes)
	}
	if err != nil {
		r.control.Close()
		for _, w := range r.ranks {
			w.output.close()
		}
		return nil, fmt.Errorf("start a reaper: %w", err)
	}
	go r.watch()
	return r, nil
}

// spawn starts the reaper's process, which inherits the control socket and the ranks' files.
func (r *Reaper) spawn(s Sandbox, processes []Process) error {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	r.control = os.NewFile(uintptr(sockets[0]), "reaper")
	theirs := os.NewFile(uintptr(sockets[1]), "parent")
	defer theirs.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	files := []*os.File{theirs}
	for _, p := range processes {
		if err := s.Account.Own(p.Stdin); err != nil {
			return err
		}
		if p.Terminal != nil {
			r.ranks = append(r.ranks, &watchedRank{number: p.Rank, output: terminalOutput(p.Rank, r.observer, p.Terminal)})
			files = append(files, p.Stdin, p.Stdin, p.Stdin)
			continue
		}
		out, writers, err := newOutput(p.Rank, r.observer)
		if err != nil {
			return err
		}
		defer writers[0].Close()
		defer writers[1].Close()
		r.ranks = append(r.ranks, &watchedRank{number: p.Rank, output: out})
		files = append(files, cmp.Or(p.Stdin, null), writers[0], writers[1])
		if err := s.Account.Own(writers[:]...); err != nil {
			return err
		}
	}
	for _, p := range processes {
		if p.Extra != nil {
			files = append(files, p.Extra)
		}
	}
	r.cmd, err = s.spawn(files)
	return err
}

// sendLaunch has the reaper start the ranks, or else ends it.
func (r *Reaper) sendLaunch(processes []Process) error {
	r.mark = nextMark()
	message := launch{Mark: r.mark, Grace: r.grace}
	extra := controlFD + 1 + filesPerRank*len(processes)
	for i, p := range processes {
		message.Commands = append(message.Commands, command{
			Args: p.Args, Env: p.Env, Dir: p.Dir, Path: p.Path, FoundIn: p.FoundIn, ErrorFile: p.ErrorFile, Terminal: p.Terminal != nil,
			Server: p.Server, CPUs: p.CPUs, Inherited: p.Inherited,
		})
		if p.Extra != nil {
			message.Commands[i].Extra = extra
			extra++
		}
	}
	_ = r.control.SetWriteDeadline(time.Now().Add(launchTimeout))
	err := codec.WriteFrame(r.control, &message)
	if err != nil {
		_ = r.cmd.Process.Kill()
		_ = r.cmd.Wait()
	}
	return err
}

// Stop sends SIGTERM to the ranks' programs, and SIGKILL to every descendant after the grace. stop.go has the stages between.
func (r *Reaper) Stop() {
	if !r.stopped.Swap(true) {
		r.send(order{Stop: true})
		go r.takeOverAfter(r.grace)
		time.AfterFunc(killTimeout, func() {
			if !r.launched.Load() { // it hangs, and there is no rank to use the grace
				r.takeOver()
			}
		})
	}
}

// Dismiss is like Stop, but does not wait for a Server or an interactive shell once the programs have ended.
func (r *Reaper) Dismiss() {
	r.Stop()
	r.send(order{Dismiss: true})
}

// Kill sends SIGKILL to every descendant.
func (r *Reaper) Kill() {
	if !r.killed.Swap(true) {
		r.send(order{Kill: true})
		go r.takeOverAfter(0)
	}
}

// Signal sends a signal to the ranks that still run or, where a rank is only a wrapper, to the program in it.
func (r *Reaper) Signal(signal syscall.Signal) { r.send(order{Signal: signal}) }

// Wait returns once no descendant is left but those that are Stuck, every rank has had its Exited, and all
// output has reached the observer. An error says that the reaper itself failed.
func (r *Reaper) Wait() error {
	<-r.done
	return r.err
}

// Stuck waits as Wait does, and lists the processes that SIGKILL has not ended within some seconds.
func (r *Reaper) Stuck() []Identity {
	<-r.done
	return r.stuck
}

// FilterKilled waits as Wait does, and says why a filter of the ranks' output was killed, if one was.
func (r *Reaper) FilterKilled() string {
	<-r.done
	return r.notice
}

// send ignores failures: the reaper has then ended, or is stuck and will be taken over from.
func (r *Reaper) send(o order) {
	_ = r.cmd.Process.Signal(syscall.SIGCONT)
	_ = r.control.SetWriteDeadline(time.Now().Add(orderTimeout))
	_ = codec.WriteFrame(r.control, &o)
}

// takeOverAfter kills a reaper that has not finished in time. The parent then kills its descendants itself.
func (r *Reaper) takeOverAfter(grace time.Duration) {
	for _, wait := range []time.Duration{grace, killTimeout} {
		select {
		case <-r.done:
			return
		case <-time.After(wait):
		}
	}
	r.takeOver()
}

func (r *Reaper) takeOver() {
	r.tookOver.Store(true)
	_ = r.control.SetReadDeadline(time.Now()) // its socket stays open if it cannot be killed
}

// watch follows the reaper to its end, and then does whatever it left undone.
func (r *Reaper) watch() {
	defer close(r.done)
	finished := r.relayReports()
	_ = r.cmd.Process.Kill() // it has either finished or lost its socket
	if !finished {
		// Until the reaper is collected, no other session can take its number.
		r.stuck = sweep(func(p process) bool { return p.session == r.cmd.Process.Pid || r.mark.isOn(p.PID) })
	}
	r.control.Close()

	lost := signalExit(syscall.SIGKILL)
	if len(r.stuck) > 0 { // the reaper may be among them
		go r.cmd.Wait() //nolint:errcheck // only the zombie matters
	} else if cause := r.cmd.Wait(); !finished && !r.tookOver.Load() {
		r.err = fmt.Errorf("the reaper died (%w)", cause)
		lost.Message = "killed because " + r.err.Error()
	}
	for _, w := range r.ranks {
		if !w.exited {
			r.observer.Exited(w.number, lost)
		}
		w.output.finish()
	}
}

// relayReports passes reports on to the observer. It returns false if they end before the one that says Done.
func (r *Reaper) relayReports() bool {
	for {
		news, err := codec.ReadFrame[report](r.control)
		// A library of the job's may run in the reaper, so its word is checked.
		if err != nil || news.Index < 0 || news.Index >= len(r.ranks) {
			return false
		}
		if news.Done {
			return true
		}
		if news.Notice != "" {
			r.notice = news.Notice
			r.observer.Output(r.ranks[0].number, rank.Stderr, []byte("muster: "+news.Notice+"\n"))
			continue
		}
		if news.Killing {
			go r.takeOverAfter(0)
			continue
		}
		r.launched.Store(true)
		w := r.ranks[news.Index]
		if w.exited {
			continue
		}
		if news.Pid != 0 {
			r.observer.Started(w.number, news.Pid)
			w.output.start()
			continue
		}
		w.exited = true
		if news.Exit.Code != 0 {
			w.output.catchUp()
		}
		r.observer.Exited(w.number, news.Exit)
	}
}
