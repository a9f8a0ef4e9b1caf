package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/job"
)

func TestTop(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	r.muster("run", "--name", "over", "true")
	r.awaitStatus(r.submit("--name", "first", "--cpus-per-rank", "2", "sleep", "1000"), allStarted)
	r.submit("--name", "second", "true")
	plain := r.muster("top")
	if !strings.Contains(plain, "1 running  1 queued") || !strings.Contains(plain, r.status("3").Reason) || strings.Contains(plain, "over") || strings.Contains(plain, "\x1b") {
		t.Errorf("in a pipe it prints\n%s", plain)
	}
	if view := decode[struct{ Jobs []job.Summary }](r, "top"); len(view.Jobs) != 2 || view.Jobs[0].Name != "first" {
		t.Errorf("got %+v", view)
	}

	for way, quit := range map[string]func(user *os.File, top *os.Process){
		"q":       func(user *os.File, _ *os.Process) { _, _ = user.WriteString("q") },
		"Ctrl-C":  func(user *os.File, _ *os.Process) { _, _ = user.WriteString("\x03") },
		"SIGTERM": func(_ *os.File, top *os.Process) { _ = top.Signal(syscall.SIGTERM) },
	} {
		user, terminal := pseudoTerminal(t)
		var shown lockedBuffer
		go func() { _, _ = io.Copy(&shown, user) }()
		before, _ := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		top := exec.CommandContext(t.Context(), filepath.Join(binDir, "muster"), "top", "--interval", "1h")
		top.Env, top.Stdin, top.Stdout, top.Stderr = r.with("TERM=xterm").env, terminal, terminal, terminal
		top.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
		if err := top.Start(); err != nil {
			t.Fatal(err)
		}
		for _, rows := range []uint16{30, 9} {
			_ = unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: 80})
			r.eventually(func() error {
				frames := strings.Split(shown.String(), "\x1b[H")
				if last := frames[len(frames)-1]; strings.Count(last, "\n") != int(rows)-1 || !strings.Contains(last, "second") {
					return fmt.Errorf("in %d rows it shows %q", rows, last)
				}
				return nil
			})
		}
		awaitScreenBack := func() {
			r.eventually(func() error {
				if !strings.HasSuffix(shown.String(), "\x1b[?25h\x1b[?1049l") {
					return fmt.Errorf("with %s it has not given the screen back", way)
				}
				return nil
			})
		}
		_, _ = user.WriteString("\x1a") // Ctrl-Z
		awaitScreenBack()
		r.eventually(func() error {
			if _ = top.Process.Signal(syscall.SIGCONT); !strings.Contains(shown.String(), "\x1b[?1049l\x1b[?1049h") {
				return errors.New("it has not resumed")
			}
			return nil
		})
		quit(user, top.Process)
		awaitScreenBack()
		err := top.Wait()
		if after, _ := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS); err != nil || *after != *before {
			t.Errorf("after %s: %v, and the terminal went from %+v to %+v", way, err, before, after)
		}
	}
}
