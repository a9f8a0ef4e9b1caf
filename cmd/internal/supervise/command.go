package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/cmd/internal/rank"
)

// The exit codes that a shell would give.
const (
	codeCannotRun = 126
	codeNotFound  = 127
	codeSignalled = 128
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// start returns the new process's pid, or 0 and the reason.
func (c command) start(files []uintptr) (int, rank.Exit) {
	if len(c.Args) == 0 {
		return 0, failed(codeNotFound, "no command was given")
	}
	if err := checkDir(c.Dir); err != nil {
		return 0, failed(codeCannotRun, "cannot enter the directory %q on this node: %v; send it with --upload, or choose another with --chdir", c.Dir, err)
	}
	program := cmp.Or(c.Path, c.Args[0])
	if c.Path == "" && !strings.Contains(program, "/") {
		if program = c.lookPath(program); program == "" {
			return 0, failed(codeNotFound, "command %q not found on the job's PATH%s", c.Args[0], c.hint())
		}
	}
	attributes := &syscall.ProcAttr{
		Dir: c.Dir, Env: lastValues(c.Env), Files: files,
		// With a group of its own, a rank's "kill 0" reaches neither its peers nor the supervisor.
		Sys: &syscall.SysProcAttr{Setpgid: !c.Terminal, Setsid: c.Terminal, Setctty: c.Terminal, Pdeathsig: syscall.SIGKILL},
	}
	pid, err := syscall.ForkExec(program, c.Args, attributes)
	// A file that the node has just written stays busy until a child that it forked meanwhile has called exec.
	for pause := time.Millisecond; errors.Is(err, syscall.ETXTBSY) && pause < time.Second; pause *= 2 {
		time.Sleep(pause)
		pid, err = syscall.ForkExec(program, c.Args, attributes)
	}
	if err != nil {
		return 0, c.explain(program, err)
	}
	return pid, rank.Exit{}
}

// hint is for someone who names a script, as torchrun wants.
func (c command) hint() string {
	name := c.Args[0]
	if info, err := os.Stat(c.inDir(name)); err != nil || info.IsDir() {
		return ""
	}
	if strings.HasSuffix(name, ".py") {
		return "; write `python " + name + "`"
	}
	return "; for the file in its directory, write ./" + name
}

func checkDir(dir string) error {
	if dir == "" {
		return nil
	}
	return unix.Access(dir+"/.", unix.X_OK)
}

// lookPath returns the first executable of that name, else the first file, whose failure says more than "not found".
func (c command) lookPath(name string) (found string) {
	path := defaultPath
	for _, entry := range c.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			path = value
		}
	}
	for dir := range strings.SplitSeq(path, ":") {
		candidate := cmp.Or(dir, ".") + "/" + name
		if info, err := os.Stat(c.inDir(candidate)); err != nil || info.IsDir() {
			continue
		}
		if unix.Access(c.inDir(candidate), unix.X_OK) == nil {
			return candidate
		}
		found = cmp.Or(found, candidate)
	}
	return found
}

// inDir does not clean the path: ".." after a symbolic link must mean what it means to the rank.
func (c command) inDir(path string) string {
	if c.Dir == "" || filepath.IsAbs(path) {
		return path
	}
	return c.Dir + "/" + path
}

func (c command) explain(program string, err error) rank.Exit {
	info, statErr := os.Stat(c.inDir(program))
	cause := err.Error()
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
		return failed(codeNotFound, "command %q not found, from the directory %s", program, cmp.Or(c.Dir, "."))
	case statErr == nil && info.IsDir():
		cause = "it is a directory"
	case statErr == nil && errors.Is(err, syscall.EACCES):
		cause = "permission denied; is it executable?"
	case errors.Is(err, syscall.ENOENT):
		cause = "its interpreter is missing; check its #! line"
	case errors.Is(err, syscall.ENOEXEC):
		cause = "it is neither a program for this machine nor a script with a #! line"
	case errors.Is(err, syscall.EINVAL):
		cause = "an argument or variable holds a NUL byte"
	}
	return failed(codeCannotRun, "cannot run %q: %s", program, cause)
}

// lastValues keeps each name's last entry. Given two, the C library would take the first and a shell the last.
func lastValues(env []string) []string {
	var kept []string
	seen := map[string]bool{}
	for _, entry := range slices.Backward(env) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			kept = append(kept, entry)
		}
	}
	slices.Reverse(kept)
	return kept
}

func failed(code int, format string, args ...any) rank.Exit {
	return rank.Exit{Code: code, Message: fmt.Sprintf(format, args...)}
}

func exitOf(status syscall.WaitStatus) rank.Exit {
	switch {
	case status.Signaled():
		return signalExit(status.Signal())
	case status.ExitStatus() != 0:
		return failed(status.ExitStatus(), "exited with code %d", status.ExitStatus())
	}
	return rank.Exit{}
}

func signalExit(signal syscall.Signal) rank.Exit {
	return failed(codeSignalled+int(signal), "killed by %s", cmp.Or(unix.SignalName(signal), signal.String()))
}
