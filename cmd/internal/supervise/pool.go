package supervise

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxIdle     = 16
	idleTimeout = 10 * time.Second
)

// Pool keeps a supervisor process for a little while after its ranks have all succeeded, since
// starting one costs more than all else that a short job needs. The zero Pool is ready to use.
type Pool struct {
	mu     sync.Mutex
	idle   []*host
	closed bool
}

// host is a supervisor process. It runs one launch at a time, and exits when its socket closes.
type host struct {
	cmd    *exec.Cmd
	socket *os.File
	mark   mark
	expiry *time.Timer
}

func startHost() (*host, error) {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "MUSTER_TOKEN=") })
	h := &host{socket: ours, cmd: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{childName}, Env: append(env, "GOMAXPROCS=2"),
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:    true,            // out of reach of the node's terminal
			Pdeathsig: syscall.SIGCONT, // even a stopped supervisor must see its socket close
		},
	}}
	if err := h.cmd.Start(); err != nil {
		ours.Close()
		return nil, err
	}
	h.mark = setMark(h.cmd.Process.Pid)
	return h, nil
}

func socketPair(kind int) (ours, theirs *os.File, err error) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(sockets[0]), "supervisor"), os.NewFile(uintptr(sockets[1]), "node"), nil
}

// end kills the process, and returns how it ended.
func (h *host) end() error {
	_ = h.cmd.Process.Kill() // it may be dead already
	h.socket.Close()
	return h.cmd.Wait()
}

// lend hands the files of a launch to an idle supervisor, or else to a new one.
func (p *Pool) lend(files []*os.File) (*host, error) {
	for h := p.takeIdle(); h != nil; h = p.takeIdle() {
		if sendFiles(h.socket, files) == nil {
			return h, nil
		}
		_ = h.end() // somebody has killed it
	}
	h, err := startHost()
	if err != nil {
		return nil, err
	}
	if err := sendFiles(h.socket, files); err != nil {
		_ = h.end()
		return nil, err
	}
	return h, nil
}

func (p *Pool) takeIdle() *host {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	h := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	h.expiry.Stop()
	return h
}

// keep reports whether the pool has taken h back.
func (p *Pool) keep(h *host) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, h)
	h.expiry = time.AfterFunc(idleTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if at := slices.Index(p.idle, h); at >= 0 {
			p.idle = slices.Delete(p.idle, at, at+1)
			_ = h.end()
		}
	})
	return true
}

// Close ends the idle supervisors. The others end with their ranks.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for h := p.takeIdle(); h != nil; h = p.takeIdle() {
		_ = h.end()
	}
}
