package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
)

func undrainCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "undrain NODE...",
		Short:   "Let a drained node take jobs again",
		Example: "  muster undrain gpu-b",
		Args:    nodeArguments,
	}
	return connected(verb, func(ctx context.Context, c *client.Client, names []string) (failures error) {
		for _, name := range names {
			_, err := c.Undrain(ctx, name)
			failures = errors.Join(failures, err)
		}
		return failures
	})
}
