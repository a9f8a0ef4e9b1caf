package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/local"
	"github.com/muster-gpu/muster/job"
)

// launch is what `run` and `bench` share: where a job goes, and how it is followed.
type launch struct {
	cluster  client.Config
	settings settingFlags
	local    int
	detach   bool
	mute     bool // leave out the ranks' standard output
}

func (l *launch) register(flags *pflag.FlagSet, shorthands map[string]string, keep func(key string) bool) {
	flags.SortFlags = false
	flags.Var(into(&l.local, "N", parsePositive), "local", "run on a private cluster of N nodes on this host")
	l.settings.register(flags, shorthands, keep)
	registerCluster(flags, &l.cluster)
}

// finish applies the flags to spec, and checks it.
func (l *launch) finish(spec *job.Spec) error {
	if err := l.settings.applyTo(spec); err != nil {
		return err
	}
	spec.Stdin = len(spec.Command) > 0 && spec.Elements() == nil && !l.detach && hasInput()
	switch {
	case spec.PTY && l.detach:
		return usageErrorf("nobody could type into the terminal of a detached job; use `muster exec JOB --pty` once it runs")
	case l.local == 0:
		return spec.Validate()
	case l.local > local.MaxNodes:
		return usageErrorf("--local takes at most %d nodes", local.MaxNodes)
	case l.detach:
		return usageErrorf("a --local cluster ends with this command, so its job cannot be detached")
	case l.cluster.Addr != "":
		return usageErrorf("--local starts its own cluster, so it takes no --addr")
	case spec.WaitForNodes:
		return usageErrorf("no node will ever join a --local cluster, so it takes no --wait-for-nodes")
	case len(spec.After)+len(spec.AfterAny) > 0:
		return usageErrorf("a --local cluster has no other job to wait for")
	case (l.local < spec.Nodes || l.local > max(spec.Nodes, spec.MaxNodes)) && l.settings.has("nnodes"):
		return usageErrorf("--local %d runs the job on all its nodes, and --nnodes asks for %d; leave --nnodes out", l.local, spec.Nodes)
	}
	spec.Nodes, spec.MaxNodes = l.local, 0
	return spec.Validate()
}

// run submits the job and, unless detached, follows it. collect is called once it has ended.
func (l *launch) run(spec *job.Spec, collect func(ctx context.Context, c *client.Client, ended *job.Status) error) error {
	if err := l.finish(spec); err != nil {
		return err
	}
	interrupted, hurried, stop := interrupts(l.local > 0)
	defer stop()
	// A closed pipe must be an error of the write, so that a local cluster is still removed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	if l.local > 0 {
		cluster, err := local.Start(interrupted, spec, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
		if err != nil {
			return err
		}
		defer cluster.Close()
		l.cluster = cluster.Client
	}
	c, err := client.Dial(interrupted, l.cluster)
	if err != nil {
		return err
	}
	defer c.Close()
	advise(interrupted, c, spec)
	sending, erase := showProgress(interrupted, "sent")
	status, err := c.Submit(sending, spec)
	if erase(); err != nil {
		return err
	}
	if l.detach {
		_, err := fmt.Println(status.ID)
		return err
	}
	attached := attachment{client: c, job: status, launch: l, spec: spec}
	if err := attached.follow(interrupted, hurried); err != nil {
		return err
	}
	mentionLostOutput(attached.job)
	if hurried.Err() != nil {
		return outcome(attached.job)
	}
	return errors.Join(outcome(attached.job), collect(hurried, c, attached.job))
}
