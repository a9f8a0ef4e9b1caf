package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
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
	wait := verb.Flags().Bool("wait", false, "return only once its jobs have ended")
	reason := verb.Flags().String("reason", "", "show `TEXT` in the list of nodes")
	return connected(verb, func(ctx context.Context, c *client.Client, names []string) (failures error) {
		for _, name := range names {
			node, err := c.Drain(ctx, name, *reason)
			if failures = errors.Join(failures, err); err == nil && len(node.Jobs) > 0 {
				say("node %s takes no new job, and still runs %s", name, strings.Join(node.Jobs, ", "))
			}
		}
		for _, name := range names {
			if *wait && failures == nil {
				failures = c.WaitIdle(ctx, name)
			}
		}
		return failures
	})
}

func nodeArguments(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("which node? `muster nodes` lists their names")
	}
	return nil
}
