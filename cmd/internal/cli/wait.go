package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
)

func waitCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "wait JOB",
		Short:   "Wait for a job or a whole array to end, and exit as `run` would",
		Example: "  id=$(muster run -d -- python train.py) && muster wait $id",
		Args:    jobArguments(false),
	}
	asJSON := registerJSON(verb)
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		status, err := c.Wait(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(status)
		}
		return cmp.Or(outcome(status), err)
	})
}
