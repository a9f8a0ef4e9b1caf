package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func jobsCommand() *cobra.Command {
	var filter client.Filter
	verb := &cobra.Command{
		Use:   "jobs",
		Short: "List queued and running jobs",
		Example: `  muster jobs
  muster jobs -a --user "$USER" --json`,
		Args: cobra.NoArgs,
	}
	verb.Flags().BoolVarP(&filter.All, "all", "a", false, "also list those that have ended")
	verb.Flags().StringVar(&filter.User, "user", "", "list only those of `USER`")
	asJSON := registerJSON(verb)
	return connected(verb, func(ctx context.Context, c *client.Client, _ []string) error {
		jobs, err := c.Jobs(ctx, filter)
		if err != nil {
			return err
		}
		if *asJSON {
			for i := range jobs {
				jobs[i] = withLists(jobs[i])
			}
			return printJSON(listed(jobs))
		}
		rows := [][]string{{"ID", "NAME", "USER", "STATE", "NODES", "GPUS", "TIME", "REASON"}}
		for _, status := range jobs {
			gpus := 0
			for _, grant := range status.Grants {
				gpus += len(grant.GPUs)
			}
			rows = append(rows, []string{
				status.ID, status.Name, status.User, string(status.State), nonZero(len(status.Grants)), nonZero(gpus),
				runTime(&status), wire.Headline(status.Reason),
			})
		}
		return printTable(rows)
	})
}

func nonZero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// runTime says how long the latest attempt has run.
func runTime(status *job.Status) string {
	if status.Started == nil {
		return ""
	}
	end := time.Now()
	if status.Ended != nil {
		end = *status.Ended
	}
	elapsed := max(end.Sub(*status.Started), 0)
	if elapsed < time.Second {
		return elapsed.Round(time.Millisecond).String()
	}
	return elapsed.Round(time.Second).String()
}
