package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// keepAliveInterval is well within the time after which a node ends the command of a silent client.
const keepAliveInterval = 5 * time.Second

// running returns a command's running attempt.
func (c *Client) running(ctx context.Context, id string) (*wire.JobDetail, error) {
	detail, err := c.detail(ctx, id, patience)
	if err != nil {
		return nil, err
	}
	switch status := &detail.Status; {
	case status.Kind != job.CommandJob:
		return nil, &job.InvalidError{Err: fmt.Errorf("job %s is a %s job, whose ranks are not processes of its own", id, status.Kind)}
	case status.Array != nil:
		return nil, &job.InvalidError{Err: fmt.Errorf("job %s is an array; name one element, such as %s.%d", id, id, status.Array.First)}
	case status.State.Ended():
		return nil, fmt.Errorf("job %s is not running: it has ended", id)
	case status.State != job.Running:
		return nil, fmt.Errorf("job %s is not running: it is %s", id, status.State)
	}
	return detail, nil
}

// Signal sends a signal to each rank of a running command, and not to their descendants.
func (c *Client) Signal(ctx context.Context, id string, signal syscall.Signal) error {
	detail, err := c.running(ctx, id)
	if err != nil {
		return err
	}
	request := wire.Signal{Attempt: detail.Attempt, Nonce: rand.Text(), Number: int(signal)}
	var group errgroup.Group
	for _, member := range detail.Gang {
		group.Go(func() error {
			_, err := askNode(ctx, c, &member, wire.SignalOn(member.Boot), &request)
			return err
		})
	}
	return group.Wait()
}

func askNode[Q, A any](ctx context.Context, c *Client, member *wire.Member, method wire.Method[Q, A], request *Q) (*A, error) {
	answer, err := call(ctx, c, patience, method, request)
	if errors.Is(err, errSilent) {
		err = fmt.Errorf("node %s has not answered for %s; the job may have ended there", member.Grant.Node, patience)
	}
	return answer, err
}

// ExecOptions describe a command for Exec.
type ExecOptions struct {
	Command []string
	Rank    int
	// Input may be the zero Input. With Terminal set, all output comes on Stdout.
	Input          Input
	Stdout, Stderr io.Writer
	// Terminal is the value of TERM. If it is set, the command has a terminal.
	Terminal string
}

// ExitError reports a command that Exec ran and that did not exit with 0.
type ExitError struct {
	Code    int // as a shell gives it
	Message string
}

func (e *ExitError) Error() string { return e.Message }

// Exec runs a command beside a rank of a running job, with its environment, directory and GPUs.
// The command is killed when ctx or the job ends.
func (c *Client) Exec(ctx context.Context, id string, options ExecOptions) error {
	detail, err := c.running(ctx, id)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(detail.Gang, func(m wire.Member) bool { return m.Holds(options.Rank) })
	if at < 0 {
		return &job.InvalidError{Err: fmt.Errorf("job %s has no rank %d; it has %d, from 0", id, options.Rank, len(detail.Status.Ranks))}
	}
	member := &detail.Gang[at]
	request := wire.Exec{Attempt: detail.Attempt, Session: rand.Text(), Rank: options.Rank, Command: options.Command, Terminal: options.Terminal}

	feeding, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_ = newFeeder(feeding, options.Input).feed(feeding, c, member, wire.Input{Attempt: request.Attempt, Session: request.Session}) // the output shows what went wrong
	}()
	go c.keepAlive(feeding, member, wire.Input{Attempt: request.Attempt, Session: request.Session})
	err = c.relay(ctx, member, &request, &options)
	if _, exited := errors.AsType[*ExitError](err); err != nil && !exited {
		request.Kill = true
		lastWord, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		_, _ = wire.ExecOn(member.Boot).Call(lastWord, c.control, &request) // else the node gives up on us
	}
	return err
}

// keepAlive sends empty input until ctx ends. While a pager holds up the output we ask for no more, and the node would take us for lost.
func (c *Client) keepAlive(ctx context.Context, member *wire.Member, empty wire.Input) {
	ticker := time.NewTicker(keepAliveInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_, _ = askNode(ctx, c, member, wire.InputOn(member.Boot), &empty) // the output shows what went wrong
		}
	}
}

func (c *Client) relay(ctx context.Context, member *wire.Member, request *wire.Exec, options *ExecOptions) error {
	for {
		progress, err := askNode(ctx, c, member, wire.ExecOn(member.Boot), request)
		if err != nil {
			return err
		}
		for _, chunk := range progress.Chunks {
			out := options.Stdout
			if chunk.Stderr {
				out = options.Stderr
			}
			if request.Read++; out == nil {
				continue
			}
			if _, err := out.Write(chunk.Data); err != nil {
				return err
			}
		}
		if exit := progress.Exit; exit != nil {
			if exit.Code == 0 {
				return nil
			}
			return &ExitError{exit.Code, exit.Message}
		}
	}
}
