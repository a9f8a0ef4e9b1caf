package cli

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// defaultLast keeps the table of a cluster with a long history to a screen or two.
const defaultLast = 100

func jobsCommand() *cobra.Command {
	var filter client.Filter
	last := defaultLast
	verb := &cobra.Command{
		Use:   "jobs [ARRAY]",
		Short: "List queued and running jobs, or the elements of an array",
		Long:  "List queued and running jobs, or all the elements of an array.\n\nThe table has one row for an array. --json lists its elements after it.",
		Example: `  muster jobs
  muster jobs 17
  muster jobs -a --user "$USER" --json`,
		Args: cobra.MaximumNArgs(1),
	}
	verb.Flags().BoolVarP(&filter.All, "all", "a", false, "also list those that have ended")
	verb.Flags().StringVar(&filter.User, "user", "", "list only those of `USER`")
	verb.Flags().Var(into(&last, "N", parsePositive), "last", fmt.Sprintf("of those that have ended, list only the newest N (default: %d in the table, else all)", defaultLast))
	asJSON := registerJSON(verb)
	return connected(verb, func(ctx context.Context, c *client.Client, args []string) (err error) {
		var jobs []job.Status
		if filter.Elements = *asJSON; len(args) > 0 {
			jobs, err = c.Elements(ctx, args[0])
		} else {
			jobs, err = c.Jobs(ctx, filter)
		}
		if err != nil {
			return err
		}
		all := len(jobs)
		if verb.Flags().Changed("last") || !*asJSON && len(args) == 0 {
			jobs = newestEnded(jobs, last)
		}
		if *asJSON {
			return printJSON(jobs)
		}
		err = printJobs(jobs, c.Now())
		if all == 0 && !filter.All && isTerminal(os.Stdout) {
			say("no job is queued or running; -a also lists those that have ended")
		}
		if len(jobs) < all && !verb.Flags().Changed("last") {
			say("%d older jobs are left out; --last N shows more", all-len(jobs))
		}
		return err
	})
}

// newestEnded drops all but the last of the jobs that have ended.
func newestEnded(jobs []job.Status, last int) []job.Status {
	surplus := -last
	for i := range jobs {
		if jobs[i].State.Ended() {
			surplus++
		}
	}
	kept := jobs[:0]
	for _, status := range jobs {
		if surplus > 0 && status.State.Ended() {
			surplus--
		} else {
			kept = append(kept, status)
		}
	}
	return kept
}

func printJobs(jobs []job.Status, now time.Time) error {
	rows := [][]string{{"ID", "NAME", "USER", "STATE", "NODES", "GPUS", "TIME", "REASON"}}
	for _, status := range jobs {
		gpus := 0
		for _, grant := range status.Grants {
			gpus += len(grant.GPUs)
		}
		name, reason := status.Name, wire.Headline(status.Reason)
		if array := status.Array; array != nil {
			name += "[" + describeRange(array.Array) + "]"
			reason = strings.TrimSuffix(countElements(array)+"; "+reason, "; ")
		}
		rows = append(rows, []string{
			status.ID, name, status.User, string(status.State), nonZero(len(status.Grants)), nonZero(gpus),
			runTime(&status, now), reason,
		})
	}
	return printTable(rows)
}

// describeRange writes an array as --array takes it.
func describeRange(array job.Array) string {
	text := fmt.Sprintf("%d-%d", array.First, array.First+array.Count-1)
	if array.Limit > 0 {
		text += "%" + strconv.Itoa(array.Limit)
	}
	return text
}

func countElements(array *job.ArrayStatus) string {
	var counts []string
	for _, part := range []struct {
		count int
		state job.State
	}{
		{array.Succeeded, job.Succeeded}, {array.Failed, job.Failed}, {array.Cancelled, job.Cancelled},
		{array.Running, job.Running}, {array.Queued, job.Queued},
	} {
		if part.count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", part.count, part.state))
		}
	}
	return strings.Join(counts, ", ")
}

func nonZero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// runTime says how long the latest attempt has run.
func runTime(status *job.Status, now time.Time) string {
	if status.Started == nil {
		return ""
	}
	end := now
	if status.Ended != nil {
		end = *status.Ended
	}
	elapsed := max(end.Sub(*status.Started), 0)
	if elapsed < time.Second {
		return elapsed.Round(time.Millisecond).String()
	}
	return elapsed.Round(time.Second).String()
}
