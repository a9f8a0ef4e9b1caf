package cli

import (
	"context"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

func logsCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:   "logs JOB",
		Short: "Show what a job's ranks have written",
		Example: `  muster logs 17 -f
  muster logs 17 --rank 0 > rank0.txt`,
		Args: jobArguments(false),
	}
	follow := verb.Flags().BoolP("follow", "f", false, "go on until the job has ended")
	rank := verb.Flags().Int("rank", 0, "show only rank `R`, byte for byte")
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) error {
		status, err := c.Status(ctx, args[0])
		if err != nil {
			return err
		}
		outputs := c.Logs(ctx, status.ID)
		if *follow {
			outputs = c.Follow(ctx, status.ID)
		}
		printer := newOutputPrinter(os.Stdout, os.Stderr, status)
		printer.newAttempt = func(output client.Output) { say("attempt %d of job %s:", output.Attempt, output.Job) }
		if verb.Flags().Changed("rank") {
			if size := len(status.Ranks); *rank < 0 || size > 0 && *rank >= size {
				return usageErrorf("job %s has no rank %d; it has %d, from 0", status.ID, *rank, size)
			}
			printer.bare, printer.newAttempt, outputs = true, func(client.Output) {}, ofRank(outputs, *rank)
		}
		if err := printer.printAll(outputs); err != nil {
			return err
		}
		if *follow && !status.State.Ended() {
			if status, err = c.Status(ctx, status.ID); err != nil {
				return err
			}
		}
		mentionLostOutput(status)
		return nil
	})
}

func mentionLostOutput(status *job.Status) {
	if status.OutputLost != "" {
		say("%s", status.OutputLost)
	}
}

func ofRank(outputs iter.Seq2[client.Output, error], rank int) iter.Seq2[client.Output, error] {
	return func(yield func(client.Output, error) bool) {
		for output, err := range outputs {
			if (err != nil || output.Rank == rank) && !yield(output, err) {
				return
			}
		}
	}
}
