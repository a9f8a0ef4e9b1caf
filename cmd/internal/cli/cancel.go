package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

func cancelCommand() *cobra.Command {
	var options client.CancelOptions
	verb := &cobra.Command{
		Use:   "cancel JOB...",
		Short: "Stop a job, with its grace",
		Long:  "Stop a job: its ranks get SIGTERM, and SIGKILL after its grace. An array's id stands for all its elements.\nThis does not wait for them; `muster wait` does.",
		Example: `  muster cancel 17
  muster cancel --kill 17 18`,
		Args: jobArguments(true),
	}
	verb.Flags().BoolVar(&options.Force, "force", false, "cancel it even if it is another user's")
	verb.Flags().BoolVar(&options.Kill, "kill", false, "skip the grace")
	return connected(verb, func(ctx context.Context, c *client.Client, ids []string) (failures error) {
		for _, id := range ids {
			status, err := c.Cancel(ctx, id, options)
			if failures = errors.Join(failures, err); err == nil && status.State.Ended() && status.State != job.Cancelled {
				say("job %s had already %s", id, status.State)
			}
		}
		return failures
	})
}
