package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
)

func fetchCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "fetch JOB",
		Short:   "Write the outputs of a kernel job that has succeeded",
		Example: "  muster fetch 17 --out results",
		Args:    jobArguments(false),
	}
	out := verb.Flags().String("out", ".", "write them under `DIR`")
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		return fetch(ctx, c, args[0], *out)
	})
}

func fetch(ctx context.Context, c *client.Client, id, dir string) error {
	ctx, erase := showProgress(ctx, "fetched")
	files, err := c.Fetch(ctx, id, dir)
	erase()
	for _, file := range files {
		say("wrote %s", file)
	}
	if err == nil && len(files) == 0 {
		say("job %s has no outputs", id)
	}
	return err
}
