package cli

import (
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	stdoutFD = 1
	// The alternate screen, with no cursor and no wrapping of lines.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// keyPattern matches an escape sequence, or else one character.
var keyPattern = regexp.MustCompile(`(?s)\x1b[\[O][0-9;]*[A-Za-z~]|.`)

func hasScreen() bool { return term.IsTerminal(stdoutFD) && os.Getenv("TERM") != "dumb" }

// screen is the whole terminal, until close gives it back as it was. Ctrl-C and Ctrl-Z keep their meanings.
type screen struct {
	keys      chan string
	resized   chan os.Signal
	suspended chan os.Signal
	cooked    *unix.Termios // nil if standard input is no terminal
}

func openScreen() (*screen, error) {
	s := &screen{keys: make(chan string, 64), resized: make(chan os.Signal, 1), suspended: make(chan os.Signal, 1)}
	if cooked, err := unix.IoctlGetTermios(stdinFD, unix.TCGETS); err == nil {
		s.cooked = cooked
		go s.readKeys() // a read of the terminal cannot be called off, so this ends with the process
	}
	signal.Notify(s.resized, syscall.SIGWINCH)
	signal.Notify(s.suspended, syscall.SIGTSTP)
	return s, s.enter()
}

func (s *screen) enter() error {
	if s.cooked != nil {
		keyByKey := *s.cooked
		keyByKey.Lflag &^= unix.ECHO | unix.ICANON
		keyByKey.Cc[unix.VMIN], keyByKey.Cc[unix.VTIME] = 1, 0
		keyByKey.Cc[unix.VQUIT] = 0 // it would end us with the terminal like this
		if err := unix.IoctlSetTermios(stdinFD, unix.TCSETS, &keyByKey); err != nil {
			return fmt.Errorf("set up the terminal: %w", err)
		}
	}
	_, err := os.Stdout.WriteString(enterScreen)
	return err
}

// leave fails only if the terminal has gone.
func (s *screen) leave() {
	_, _ = os.Stdout.WriteString(leaveScreen)
	if s.cooked != nil {
		_ = unix.IoctlSetTermios(stdinFD, unix.TCSETS, s.cooked)
	}
}

// suspend gives the terminal back for as long as the process is stopped.
func (s *screen) suspend() error {
	s.leave()
	// Sent to this thread, the signal stops us before the call returns.
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.SIGSTOP)
	runtime.UnlockOSThread()
	return s.enter()
}

func (s *screen) close() {
	signal.Stop(s.resized)
	signal.Stop(s.suspended)
	s.leave()
}

func (s *screen) readKeys() {
	buffer := make([]byte, 256)
	for {
		n, err := os.Stdin.Read(buffer)
		if err != nil {
			return
		}
		for _, key := range keyPattern.FindAllString(string(buffer[:n]), -1) {
			s.keys <- key
		}
	}
}

func (*screen) size() (columns, rows int) {
	columns, rows, err := term.GetSize(stdoutFD)
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}

// draw replaces the screen's lines in one write, so that nothing flickers.
func (*screen) draw(lines []string) error {
	const clearLine = "\x1b[2K"
	_, err := os.Stdout.WriteString("\x1b[H" + clearLine + strings.Join(lines, "\r\n"+clearLine))
	return err
}
