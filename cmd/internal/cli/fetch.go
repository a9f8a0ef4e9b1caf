package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/muster-gpu/muster/client"
)

func fetchCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:     "fetch JOB",
		Short:   "Bring back the outputs of a job that has ended",
		Long:    "Bring back a kernel job's outputs, or what a command's ranks left in $MUSTER_OUTPUT_DIR, as the folders rank-N.",
		Example: "  muster fetch 17 --out results",
		Args:    jobArguments(false),
	}
	out := verb.Flags().String("out", ".", "write them under `DIR`")
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		written, err := fetch(ctx, c, args[0], *out)
		if err == nil && written == 0 {
			say("job %s has no outputs", args[0])
		}
		return err
	})
}

func fetch(ctx context.Context, c *client.Client, id, dir string) (written int, err error) {
	const mostNamed = 8
	ctx, erase := showProgress(ctx, "fetched")
	paths, err := c.Fetch(ctx, id, dir)
	erase()
	for _, path := range paths[:min(len(paths), mostNamed)] {
		say("wrote %s", path)
	}
	if len(paths) > mostNamed {
		say("and %d more", len(paths)-mostNamed)
	}
	return len(paths), err
}

// checkWritable finds out before a job runs, and without making it, whether its outputs could go into dir.
func checkWritable(dir string) error {
	info, err := os.Stat(dir)
	switch parent := filepath.Dir(dir); {
	case errors.Is(err, fs.ErrNotExist) && parent != dir:
		return checkWritable(parent)
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a file, not a folder", dir)
	case unix.Access(dir, unix.W_OK|unix.X_OK) != nil:
		return fmt.Errorf("you cannot write in the folder %s; choose another", dir)
	}
	return nil
}
