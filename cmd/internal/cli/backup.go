package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/datadir"
)

func backupCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save a running cluster's jobs, logs and files",
		Long:    "Save a running cluster's jobs, logs and files. Only you can read the file: it holds the environments of jobs that have not ended.",
		Example: "  muster backup cluster.backup",
		Args:    cobra.ExactArgs(1),
	}
	return connected(verb, func(_ context.Context, c *client.Client, args []string) error {
		interrupted, _, stop := interrupts(true)
		defer stop()
		if err := datadir.WritePrivate(args[0], func(file io.Writer) error { return c.Backup(interrupted, file) }); err != nil {
			return fmt.Errorf("write the backup %s: %w", args[0], err)
		}
		say("wrote %s", args[0])
		return nil
	})
}
