package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/terminal"
	"github.com/muster-gpu/muster/job"
)

func drainCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:   "drain NODE...",
		Short: "Keep new jobs off a node",
		Long:  "Keep new jobs off a node until `muster undrain`, even if it or the coordinator restarts. Its running jobs carry on.",
		Example: `  muster drain gpu-b --reason "new driver" --wait
  muster undrain gpu-b`,
		Args: nodeArguments,
	}
	wait := verb.Flags().Bool("wait", false, "return only once its jobs have ended, and it has let go of its GPUs")
	reason := verb.Flags().String("reason", "", "show `TEXT` in the list of nodes")
	return cmdline.Connected(verb, func(ctx context.Context, c *client.Client, names []string) (failures error) {
		for i, name := range names {
			node, err := c.Drain(ctx, name, *reason)
			if err != nil {
				failures = errors.Join(failures, err)
				continue
			}
			names[i] = node.Name // it may have been called by its host's name
			if running := runningOn(node); len(running) > 0 {
				terminal.Say("node %s takes no new job, and still runs %s", name, strings.Join(running, ", "))
			}
			if len(node.SuspendedJobs) > 0 {
				terminal.Say("node %s has suspended jobs, which must be resumed or cancelled before it is idle: %s", name, strings.Join(node.SuspendedJobs, ", "))
			}
		}
		for _, name := range names {
			if *wait && failures == nil {
				failures = awaitIdle(ctx, c, name)
			}
		}
		return failures
	})
}

// awaitIdle waits for a drained node, and says why if that takes longer than its jobs.
func awaitIdle(ctx context.Context, c *client.Client, name string) error {
	const interval = 2 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	idle := make(chan error, 1)
	go func() { idle <- c.WaitIdle(ctx, name) }()
	said := map[string]bool{}
	for {
		select {
		case err := <-idle:
			return err
		case <-time.After(interval):
		}
		nodes, _ := c.Nodes(ctx) // If the coordinator has gone, WaitIdle says so.
		at := slices.IndexFunc(nodes, func(n job.Node) bool { return n.Name == name && len(n.Jobs) == 0 && n.GPUsOpen })
		if at < 0 {
			continue
		}
		for _, line := range append([]string{"it has no job, and still has its GPUs open"}, nodes[at].Notices...) {
			if !said[line] {
				said[line] = true
				terminal.Say("waiting for node %s: %s", name, line)
			}
		}
	}
}

func nodeArguments(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("which node? `muster nodes` lists their names")
	}
	return nil
}

func undrainCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "undrain NODE...",
		Short:   "Let a drained node take jobs again",
		Example: "  muster undrain gpu-b",
		Args:    nodeArguments,
	}
	return cmdline.Connected(verb, func(ctx context.Context, c *client.Client, names []string) (failures error) {
		for _, name := range names {
			_, err := c.Undrain(ctx, name)
			failures = errors.Join(failures, err)
		}
		return failures
	})
}
