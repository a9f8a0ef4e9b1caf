package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/node"
	"github.com/muster-gpu/muster/internal/wire"
)

const (
	trialTimeout   = 20 * time.Second
	runningProgram = "/proc/self/exe"
)

// reloader replaces a node's daemon in its own process. To the jobs that is the same as a kill and a restart, so nothing is shut down first.
type reloader struct {
	log     *slog.Logger
	path    string
	hangUps chan os.Signal
	broken  chan struct{}
	node    atomic.Pointer[node.Node] // once it has started
}

// catchHangUps keeps a SIGHUP until a reloader runs.
func catchHangUps() chan os.Signal {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	return hangUps
}

func newReloader(log *slog.Logger, hangUps chan os.Signal) *reloader {
	return &reloader{log: log, path: programPath(), hangUps: hangUps, broken: make(chan struct{}, 1)}
}

// programPath prefers the path by which the program was started, since that may be a link that an upgrade moves.
func programPath() string {
	resolved, _ := os.Executable() // without it, a reload fails and says so
	named, err := exec.LookPath(os.Args[0])
	if err == nil {
		named, err = filepath.Abs(named)
	}
	found, statErr := os.Stat(named)
	running, _ := os.Stat(runningProgram)
	if err != nil || statErr != nil || !os.SameFile(found, running) {
		return resolved
	}
	return named
}

// restart asks for a new daemon, because this one cannot go on. It never waits.
func (r *reloader) restart() {
	select {
	case r.broken <- struct{}{}:
	default:
	}
}

// run reloads on request, until ctx ends.
func (r *reloader) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.hangUps:
			r.execute(ctx, r.path, false)
		case <-r.broken:
			r.execute(ctx, r.path, true)
			r.execute(ctx, runningProgram, true)
		}
	}
}

// execute returns only if the program cannot run, or if the node is better off without a reload and is not forced.
func (r *reloader) execute(ctx context.Context, path string, forced bool) {
	err := tryProgram(ctx, path)
	if n := r.node.Load(); n != nil && err == nil {
		if unfit := n.PrepareReload(); !forced {
			err = unfit
		}
	}
	if ctx.Err() != nil {
		return
	}
	if err == nil {
		r.log.Info("reloading; the jobs run on", "program", path)
		signal.Ignore(syscall.SIGHUP) // until the new daemon listens for it
		err = syscall.Exec(path, os.Args, os.Environ())
		signal.Notify(r.hangUps, syscall.SIGHUP)
	}
	r.log.Error("cannot reload, so the node carries on as it is", "program", path, "error", err)
}

// tryProgram checks that a program runs on this host, and that it knows this daemon's flags.
func tryProgram(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	trial := exec.CommandContext(ctx, path)
	trial.Args, trial.WaitDelay = slices.Concat(os.Args, []string{"--help"}), time.Second
	if output, err := trial.CombinedOutput(); err != nil {
		return fmt.Errorf("%w %s", err, wire.Headline(string(output)))
	}
	return nil
}
