package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
)

func execCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:   "exec JOB [--rank R] -- COMMAND [ARG]...",
		Short: "Run a command beside a rank of a running job",
		Long:  "Run a command on a rank's node, with the rank's environment, directory and GPUs. It ends with the job at the latest.",
		Example: `  muster exec 17 --rank 3 -- nvidia-smi
  muster exec 17 --pty -- bash`,
		DisableFlagsInUseLine: true,
		Args: func(verb *cobra.Command, args []string) error {
			if len(args) < 2 || verb.ArgsLenAtDash() > 1 || verb.ArgsLenAtDash() == 0 {
				return errors.New("give a job's id, and a command after --")
			}
			return nil
		},
	}
	rank := verb.Flags().Int("rank", 0, "run beside rank `R`")
	pty := verb.Flags().Bool("pty", false, "give the command a terminal")
	force := verb.Flags().Bool("force", false, "even if the job is another user's")
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		if _, err := ownJob(ctx, c, args[0], *force); err != nil {
			return err
		}
		interrupted, _, stop := interrupts(true)
		defer stop()
		var keys keyboard
		keys.setRaw(*pty)
		defer keys.setRaw(false)
		input := userInput(interrupted, *pty)
		options := client.ExecOptions{Command: args[1:], Rank: *rank, Input: input, Stdout: os.Stdout, Stderr: os.Stderr}
		if *pty {
			options.Terminal = cmp.Or(os.Getenv("TERM"), "xterm")
		}
		err := c.Exec(interrupted, args[0], options)
		if exit, exited := errors.AsType[*client.ExitError](err); exited {
			if exit.Message == fmt.Sprintf("exited with code %d", exit.Code) {
				return &exitError{code: exit.Code}
			}
			return &exitError{exit.Code, exit.Message}
		}
		return err
	})
}
