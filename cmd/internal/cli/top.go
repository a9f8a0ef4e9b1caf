package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/duration"
	"github.com/muster-gpu/muster/job"
)

// topTimeout is how long a live view waits before it says that its figures are old.
const topTimeout = 3 * time.Second

// topView is one moment of a cluster. Its jobs are the running ones, then the queue, up to job.MaxPage.
type topView struct {
	Now    time.Time         `json:"now"`
	Nodes  []job.Node        `json:"nodes"`
	Counts map[job.State]int `json:"counts"`
	Jobs   []job.Summary     `json:"jobs"`
}

func topCommand() *cobra.Command {
	interval := time.Second
	verb := &cobra.Command{
		Use:   "top",
		Short: "Watch the nodes' load, the running jobs and the queue",
		Long: `Watch the nodes' load, the running jobs and the queue, until q or Ctrl-C. The arrow keys, j and k
scroll the jobs, and Tab turns to the nodes. In a pipe, or with --once or --json, it prints one frame.`,
		Example: `  muster top
  muster top --interval 5s
  muster top --json | jq '.nodes[].devices[].load'`,
		Args: cobra.NoArgs,
	}
	verb.Flags().Var(into(&interval, "DURATION", parseInterval), "interval", "time between frames (default 1s)")
	once := verb.Flags().Bool("once", false, "print one frame, even on a terminal")
	asJSON := registerJSON(verb)
	return connected(verb, func(ctx context.Context, c *client.Client, _ []string) error {
		view, err := readTop(ctx, c)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(view)
		case *once || !hasScreen():
			_, err = fmt.Println(strings.Join(view.frame(topWindow{columns: terminalWidth()}), "\n"))
			return err
		}
		return watchTop(c, view, interval)
	})
}

func parseInterval(text string) (time.Duration, error) {
	interval, err := duration.Parse(text)
	if least := 100 * time.Millisecond; err == nil && interval < least {
		return 0, fmt.Errorf("it must be at least %s", least)
	}
	return interval, err
}

func readTop(ctx context.Context, c *client.Client) (*topView, error) {
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	page, err := c.Browse(ctx, job.Query{Limit: job.MaxPage})
	if err != nil {
		return nil, err
	}
	live := slices.DeleteFunc(page.Jobs, func(summary job.Summary) bool { return summary.State.Ended() })
	return &topView{page.Now, nodes, page.Counts, live}, nil
}

// watchTop draws on its own time, so that keys and resizing work while the coordinator is silent.
func watchTop(c *client.Client, view *topView, interval time.Duration) error {
	interrupted, _, stop := interrupts(true)
	defer stop()
	screen, err := openScreen()
	if err != nil {
		return err
	}
	defer screen.close()

	type reading struct {
		view *topView
		err  error
	}
	readings := make(chan reading, 1)
	read := func() {
		ctx, cancel := context.WithTimeoutCause(interrupted, topTimeout, errors.New("the coordinator does not answer"))
		defer cancel()
		view, err := readTop(ctx, c)
		readings <- reading{view, err}
	}
	next := time.AfterFunc(interval, read)
	defer next.Stop()
	window := topWindow{colour: os.Getenv("NO_COLOR") == ""}
	for {
		window.columns, window.rows = screen.size()
		view.clamp(&window)
		if err := screen.draw(view.frame(window)); err != nil {
			return err
		}
		select {
		case <-interrupted.Done():
			return nil
		case <-screen.resized:
		case <-screen.suspended:
			if err := screen.suspend(); err != nil {
				return err
			}
		case got := <-readings:
			if window.trouble = got.err; got.err == nil {
				view = got.view
			}
			next.Reset(interval)
		case key := <-screen.keys:
			if key == "q" {
				return nil
			}
			window.press(key)
		}
	}
}
