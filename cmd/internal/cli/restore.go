package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
)

func restoreCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "restore FILE",
		Short:   "Fill a new cluster from a backup",
		Long:    "Fill a cluster that has no jobs from a backup. A job that was running counts as having lost its nodes, and so runs again.",
		Example: "  muster restore cluster.backup --addr head1,head2,head3",
		Args:    cobra.ExactArgs(1),
	}
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return usageErrorf("%w", err)
		}
		defer file.Close()
		jobs, err := c.Restore(ctx, file)
		if err != nil {
			return fmt.Errorf("restore %s: %w", args[0], err)
		}
		say("restored %d jobs", jobs)
		return nil
	})
}
