package node

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/supervise"
	"github.com/muster-gpu/muster/internal/wire"
)

// endOfFile is Ctrl-D, which is how a terminal's input ends.
const endOfFile = 4

// input is the writing end of a process's standard input: a pipe, or a terminal.
type input struct {
	terminal bool
	ours     *os.File
	theirs   *os.File

	mu     sync.Mutex
	offset int64
	closed bool
}

func newInput(terminal bool) (_ *input, err error) {
	in := &input{terminal: terminal}
	if terminal {
		in.ours, in.theirs, err = openTerminal()
	} else {
		in.theirs, in.ours, err = os.Pipe()
	}
	if err != nil {
		return nil, fmt.Errorf("make standard input: %w", err)
	}
	in.resize(wire.Window{Rows: 24, Columns: 80})
	return in, nil
}

func openTerminal() (master, slave *os.File, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	master = os.NewFile(uintptr(fd), "terminal")
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		fd, err = unix.Open(fmt.Sprintf("/dev/pts/%d", number), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		master.Close()
		return nil, nil, err
	}
	return master, os.NewFile(uintptr(fd), "terminal"), nil
}

// attach makes this the input of a process that is about to start.
func (in *input) attach(process *supervise.Process) {
	if process.Stdin = in.theirs; in.terminal {
		process.Terminal = in.ours
	}
}

// started lets go of the process's end, so that its exit can be noticed.
func (in *input) started() { in.theirs.Close() }

func (in *input) close() {
	in.theirs.Close()
	in.ours.Close()
}

func (in *input) resize(window wire.Window) {
	if raw, err := in.ours.SyscallConn(); err == nil && in.terminal && window != (wire.Window{}) {
		_ = raw.Control(func(fd uintptr) { // it fails only once the process has gone
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: window.Rows, Col: window.Columns})
		})
	}
}

// take writes what is new in request, for as long as a request may take.
func (in *input) take(request *wire.Input) *wire.InputTaken {
	in.resize(request.Window)
	if len(request.Data) == 0 && !request.End {
		return &wire.InputTaken{}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if seen := in.offset - request.Offset; !in.closed && seen >= 0 && seen <= int64(len(request.Data)) {
		_ = in.ours.SetWriteDeadline(time.Now().Add(longPoll))
		written, err := in.ours.Write(request.Data[seen:])
		in.offset += int64(written)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			in.closed = true
		case request.End:
			in.end()
		}
	}
	return &wire.InputTaken{Offset: in.offset, Closed: in.closed}
}

func (in *input) end() {
	if in.closed = true; in.terminal {
		_, _ = in.ours.Write([]byte{endOfFile, endOfFile}) // the first may only end a partial line
	} else {
		in.ours.Close()
	}
}
