package supervise

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/internal/codec"
)

const (
	// linger is the most that descendants get between SIGTERM and SIGKILL once the last rank has exited.
	linger = time.Second
	// Killing goes in rounds, since processes may fork meanwhile. They slow down for one that is stuck in a driver.
	firstKillPause = time.Millisecond
	lastKillPause  = 200 * time.Millisecond
	// maxReaps keeps a stream of short-lived orphans from starving orders and timers.
	maxReaps = 256
)

// IsChild reports whether this process is a supervisor. If so, main must exit with Main's code.
func IsChild() bool { return len(os.Args) == 1 && os.Args[0] == childName }

// Main runs a supervisor.
func Main() int {
	if err := supervise(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", childName, err)
		return 1
	}
	return 0
}

// reaper is the supervisor's state. One goroutine starts, signals and reaps the ranks,
// so the pid of a running rank is never another's.
type reaper struct {
	control *os.File
	grace   time.Duration
	running map[int]int // pid to index

	stopped    bool // while ranks still ran
	terminated map[identity]bool
	killPause  time.Duration

	graceOver, lingerOver, killAgain <-chan time.Time
}

func supervise() error {
	runtime.LockOSThread() // ranks take this thread's signal mask, and die with it
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	if err := cleanInheritance(); err != nil {
		return err
	}
	exits, interrupts := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	signal.Notify(interrupts, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	if err := unix.SetNonblock(hostFD, false); err != nil {
		return err
	}
	for {
		var fds []int
		received := make(chan error, 1)
		go func() {
			var err error
			fds, err = receiveFiles(hostFD)
			received <- err
		}()
		var err error
		select {
		case <-interrupts: // with no ranks to stop, it is meant for us
			return nil
		case err = <-received:
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = runLaunch(fds, exits, interrupts)
		}
		if err != nil {
			return err
		}
	}
}

// runLaunch returns once no descendant is left.
func runLaunch(fds []int, exits, interrupts chan os.Signal) error {
	if err := unix.SetNonblock(fds[0], true); err != nil {
		return err
	}
	control := os.NewFile(uintptr(fds[0]), "node")
	defer control.Close()
	job, err := codec.ReadFrame[launch](control)
	if err != nil {
		return fmt.Errorf("read the ranks from the node: %w", err)
	}
	r := &reaper{control: control, grace: job.Grace, running: map[int]int{}, terminated: map[identity]bool{}}
	for index, c := range job.Commands {
		r.start(index, c, fds[1+index*filesPerRank:][:filesPerRank])
	}
	orders, over := make(chan order), make(chan struct{})
	defer close(over)
	go readOrders(control, orders, over)

	for r.reap(exits) {
		if len(r.running) == 0 && r.lingerOver == nil && r.killAgain == nil {
			r.terminate()
			r.lingerOver = time.After(min(linger, r.grace))
		}
		select {
		case <-exits:
		case <-interrupts:
			r.stop()
		case o := <-orders:
			r.obey(o)
		case <-r.lingerOver:
			r.endLinger()
		case <-r.graceOver:
			r.kill()
		case <-r.killAgain:
			r.kill()
		}
	}
	r.report(report{Done: true})
	return nil
}

func readOrders(control *os.File, orders chan<- order, over <-chan struct{}) {
	for {
		o, err := codec.ReadFrame[order](control)
		if err != nil { // the node is gone
			o = &order{Kill: true}
		}
		select {
		case orders <- *o:
		case <-over:
			return
		}
		if err != nil {
			return
		}
	}
}

// report ignores a failure, which means that the node is gone: readOrders acts on that.
func (r *reaper) report(news report) { _ = codec.WriteFrame(r.control, &news) }

func (r *reaper) start(index int, c command, files []int) {
	pid, failure := c.start([]uintptr{uintptr(files[0]), uintptr(files[1]), uintptr(files[2])})
	for _, fd := range files {
		unix.Close(fd)
	}
	if pid != 0 {
		r.running[pid] = index
	}
	r.report(report{Index: index, Pid: pid, Exit: failure})
}

// reap collects the children that have ended, and reports whether any is left.
func (r *reaper) reap(again chan<- os.Signal) bool {
	for range maxReaps {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if err != nil || pid == 0 {
			return err == nil // it does not block, so it fails only for want of children
		}
		if index, ok := r.running[pid]; ok {
			delete(r.running, pid)
			r.report(report{Index: index, Exit: exitOf(status)})
		}
	}
	select {
	case again <- syscall.SIGCHLD:
	default:
	}
	return true
}

func (r *reaper) obey(o order) {
	switch {
	case o.Kill:
		r.kill()
	case o.Stop:
		r.stop()
	default:
		for pid := range r.running {
			_ = syscall.Kill(pid, o.Signal)
		}
	}
}

func (r *reaper) stop() {
	if r.stopped || len(r.running) == 0 {
		return
	}
	r.stopped = true
	r.terminate()
	r.graceOver = time.After(r.grace)
}

// terminate sends SIGTERM to each descendant that has had none: many programs take a second one as an order to give up.
func (r *reaper) terminate() {
	var found []process
	eachDescendant(os.Getpid(), func(p process) { found = append(found, p) })
	// Parents go first, or a shell would see its child die and run its next command.
	for _, p := range parentsFirst(found) {
		if !r.terminated[p.identity] {
			r.terminated[p.identity] = true
			_ = p.signal(syscall.SIGTERM, syscall.SIGCONT)
		}
	}
}

// endLinger kills the leftovers, unless one may be using its grace. A wrapper script dies
// of SIGTERM at once, while the program under it handles the signal and saves its work.
func (r *reaper) endLinger() {
	handling := false
	if r.stopped {
		eachDescendant(os.Getpid(), func(p process) { handling = handling || p.handlesSIGTERM })
	}
	if handling {
		r.lingerOver = time.After(linger)
		return
	}
	r.kill()
}

func (r *reaper) kill() {
	for pid := range r.running {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // a whole group at once, which no fork can outrun
	}
	eachDescendant(os.Getpid(), func(p process) { _ = p.signal(syscall.SIGKILL) })
	r.killPause = nextKillPause(r.killPause)
	r.killAgain = time.After(r.killPause)
}

func nextKillPause(last time.Duration) time.Duration {
	return min(max(firstKillPause, last+last/8), lastKillPause)
}
