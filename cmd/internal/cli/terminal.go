package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/muster-gpu/muster/client"
)

const stdinFD = 0

// hasInput reports whether standard input could ever deliver anything.
func hasInput() bool {
	in, err := os.Stdin.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && (nullErr != nil || !os.SameFile(in, null))
}

// inForeground is false for a background job of the shell, which reading its terminal would stop.
func inForeground() bool {
	group, err := unix.IoctlGetInt(stdinFD, unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}

// foregroundReader reads standard input only while that is allowed.
type foregroundReader struct{}

func (foregroundReader) Read(into []byte) (int, error) {
	for {
		n, err := os.Stdin.Read(into)
		if err == nil || err == io.EOF || inForeground() {
			return n, err
		}
		time.Sleep(200 * time.Millisecond) // nothing announces the return to the foreground
	}
}

// userInput returns standard input for a remote process, with the size of our terminal if that has one too.
func userInput(ctx context.Context, remoteTerminal bool) client.Input {
	signal.Ignore(syscall.SIGTTIN) // a read from the background then fails, instead of stopping us
	input := client.Input{Reader: foregroundReader{}}
	if remoteTerminal && term.IsTerminal(stdinFD) {
		windows := make(chan client.Window)
		go watchWindow(ctx, windows)
		input.Windows = windows
	}
	return input
}

// keyboard is our terminal, if we have one and are in its foreground.
type keyboard struct {
	cooked *term.State // set while it is raw
}

// setRaw decides whether every key is input, Ctrl-C too.
func (k *keyboard) setRaw(raw bool) {
	switch {
	case !raw && k.cooked != nil:
		_ = term.Restore(stdinFD, k.cooked) // it fails only if the terminal has gone
		k.cooked = nil
	case raw && k.cooked == nil && inForeground():
		k.cooked, _ = term.MakeRaw(stdinFD) // nil if it is no terminal
		// Our own lines, and other ranks', still end in a bare newline.
		if modes, err := unix.IoctlGetTermios(stdinFD, unix.TCGETS); err == nil {
			modes.Oflag |= unix.OPOST
			_ = unix.IoctlSetTermios(stdinFD, unix.TCSETS, modes)
		}
	}
}

func watchWindow(ctx context.Context, windows chan<- client.Window) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for ready := windows; ; {
		columns, rows, _ := term.GetSize(stdinFD) // the zero size changes nothing
		select {
		case ready <- client.Window{Rows: uint16(rows), Columns: uint16(columns)}:
			ready = nil
		case <-resized:
			ready = windows
		case <-ctx.Done():
			return
		}
	}
}
