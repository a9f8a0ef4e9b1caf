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
		size := len(status.Ranks)
		if verb.Flags().Changed("rank") {
			// An earlier attempt may have been larger, which only its output tells.
			if err := checkRank(status.ID, *rank, size); *rank < 0 || err != nil && status.Attempt == 0 {
				return err
			}
			// An array's elements each have that rank, and bare bytes would mix their lines.
			printer.bare, printer.newAttempt, outputs = status.Array == nil, func(client.Output) {}, ofRank(outputs, *rank, &size)
		}
		if err := printer.printAll(outputs); err != nil {
			return err
		}
		if err := checkRank(status.ID, *rank, size); err != nil {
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

// checkRank takes a size of 0 for unknown.
func checkRank(id string, rank, size int) error {
	switch {
	case rank < 0:
		return usageErrorf("job %s has no rank %d; ranks count from 0", id, rank)
	case size > 0 && rank >= size:
		return usageErrorf("job %s has no rank %d; it has %d, from 0", id, rank, size)
	}
	return nil
}

// ofRank keeps one rank's outputs, and raises size to that of the largest attempt that it passes.
func ofRank(outputs iter.Seq2[client.Output, error], rank int, size *int) iter.Seq2[client.Output, error] {
	return func(yield func(client.Output, error) bool) {
		for output, err := range outputs {
			*size = max(*size, output.Size)
			if (err != nil || output.Rank == rank) && !yield(output, err) {
				return
			}
		}
	}
}
