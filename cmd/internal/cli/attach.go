package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// killPatience is how long we stay for a job that has been killed.
const killPatience = 10 * time.Second

// attachment follows a job that this command has submitted.
type attachment struct {
	client *client.Client
	launch *launch
	spec   *job.Spec
	job    *job.Status // as last heard
	keys   keyboard
}

// follow shows the job until it ends. The first context cancels the job, and the second kills it.
func (a *attachment) follow(interrupted, hurried context.Context) error {
	ctx, leave := context.WithCancelCause(context.Background())
	defer leave(nil)
	id := a.job.ID
	defer context.AfterFunc(interrupted, func() {
		say("cancelling job %s; interrupt again to kill it", id)
		if _, err := a.client.Cancel(ctx, id, client.CancelOptions{}); err != nil {
			leave(err)
		}
	})()
	defer context.AfterFunc(hurried, func() {
		time.AfterFunc(killPatience, func() { leave(errInterrupted) })
		if _, err := a.client.Cancel(ctx, id, client.CancelOptions{Kill: true}); err != nil {
			leave(err)
		}
	})()

	printer := newOutputPrinter(os.Stdout, os.Stderr, a.job)
	printer.bareRankZero = a.spec.PTY
	if a.launch.mute {
		printer.stdout = io.Discard
	}
	a.passKeys()
	defer a.keys.setRaw(false)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return printer.printAll(a.client.Follow(groupCtx, id)) })
	group.Go(func() error { return a.narrate(groupCtx) })
	if a.spec.Stdin || a.spec.PTY {
		input := userInput(groupCtx, a.spec.PTY)
		group.Go(func() error { return a.client.Feed(groupCtx, id, input) })
	}
	err := group.Wait()
	switch {
	case err == nil:
		return nil
	case a.launch.local > 0 && errors.Is(err, syscall.EPIPE):
		return &exitError{code: 128 + int(syscall.SIGPIPE)}
	case a.launch.local > 0:
		return err
	}
	return fmt.Errorf("%w\njob %s may still run: follow it with `muster logs -f %s`, or end it with `muster cancel %s`", err, id, id, id)
}

// passKeys gives a rank's terminal every key, but only while there is a rank: Ctrl-C must still cancel a job that waits.
func (a *attachment) passKeys() { a.keys.setRaw(a.spec.PTY && a.job.State == job.Running) }

// narrate says what the output does not: why the job waits, and why it starts again.
func (a *attachment) narrate(ctx context.Context) error {
	waited := false
	last := job.Status{}
	for status, err := range a.client.Watch(ctx, a.job.ID) {
		if err != nil {
			return err
		}
		a.job = status
		a.passKeys()
		if status.Attempt > last.Attempt && status.Failure != nil && !status.State.Ended() {
			say("job %s will run again: %s", status.ID, wire.Headline(status.Failure.String()))
		}
		switch {
		case status.State == job.Queued && status.Reason != last.Reason:
			waited = true
			say("job %s is queued: %s", status.ID, status.Reason)
		case status.State == job.Running && waited:
			waited = false
			say("job %s is running", status.ID)
		}
		last = *status
	}
	return nil
}

// outcome turns the status of an ended job into the result of `run` or `wait`.
func outcome(status *job.Status) error {
	switch status.State {
	case job.Succeeded:
		return nil
	case job.Cancelled:
		return &exitError{*status.ExitCode, fmt.Sprintf("job %s was %s", status.ID, status.Reason)}
	}
	return &exitError{*status.ExitCode, fmt.Sprintf("job %s failed: %s", status.ID, status.Reason)}
}
