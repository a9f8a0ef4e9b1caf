package benchmark

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/cli/benchmark/tuning"
	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/launch"
	"github.com/muster-gpu/muster/cmd/internal/cli/local"
	"github.com/muster-gpu/muster/cmd/internal/cli/terminal"
	"github.com/muster-gpu/muster/cmd/internal/offer"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/resolved"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

// tuneKeys are the job keys that a search takes. The others would make its runs differ from what jobs get.
var tuneKeys = []string{"nnodes", "gpus_per_node", "nodelist", "exclude", "on", "priority"}

type tuneOptions struct {
	launch.Options
	apply, reset, show, json bool

	time     time.Duration
	margin   float64 // percent
	maxBytes int64
}

func tuneCommand() *cobra.Command {
	o := tuneOptions{time: 8 * time.Minute, margin: 15, maxBytes: 256 << 20}
	verb := &cobra.Command{
		Use:   "tune",
		Short: "Find the NCCL settings that are fastest on this cluster",
		Long: `Search NCCL's socket threads, buffer size, channels, algorithm and protocol together, with many short, checked allreduces on all ready GPU nodes.

It proposes settings only if they win beyond the noise, and slow no size by more than the margin. With --apply, every job on that model of GPU gets them, unless the job, its node or nccl.conf has its own.`,
		Example: `  muster bench tune
  muster bench tune --apply --time 20m -N 4
  muster bench tune --show
  muster bench tune --reset`,
		Args: cmdline.Arguments(0, 0),
		RunE: func(verb *cobra.Command, _ []string) error {
			if !o.reset && !o.show {
				return o.tune()
			}
			for _, name := range []string{"apply", "time", "margin", "maxbytes", "local"} {
				if verb.Flags().Changed(name) {
					return cmdline.UsageErrorf("--%s is for a search, and --show and --reset make none", name)
				}
			}
			if o.reset && o.show || slices.ContainsFunc(tuneKeys, o.Given) {
				return cmdline.UsageErrorf("--show and --reset are for the whole cluster; give one of them alone")
			}
			return o.showOrReset(verb.Context())
		},
	}
	flags := verb.Flags()
	flags.BoolVar(&o.apply, "apply", false, "store the settings that win, for all jobs; only for administrators")
	flags.BoolVar(&o.reset, "reset", false, "remove the stored settings; only for administrators")
	flags.BoolVar(&o.show, "show", false, "list the stored settings")
	flags.Var(cmdline.Into(&o.time, "DURATION", units.ParseDuration), "time", "end within this time, with any wait in the queue (default 8m)")
	flags.Var(cmdline.Into(&o.margin, "N%", parseTolerance), "margin", fmt.Sprintf("how much slower any one size may become (default %v%%)", o.margin))
	flags.VarP(cmdline.Into(&o.maxBytes, "SIZE", units.ParseSize), "maxbytes", "e", "the largest size (default "+units.FormatSize(o.maxBytes)+")")
	flags.BoolVar(&o.json, "json", false, "print JSON")
	var without []string
	for _, setting := range job.Settings() {
		if !slices.Contains(tuneKeys, setting.Key) {
			without = append(without, setting.Key)
		}
	}
	o.Register(flags, map[string]string{"nnodes": "N"}, without...)
	flags.Lookup("nnodes").Usage = "nodes (default all that are ready)"
	return verb
}

func (o *tuneOptions) showOrReset(ctx context.Context) error {
	tunings, err := cmdline.Ask(ctx, o.Cluster, func(c *client.Client, ctx context.Context) ([]job.Tuning, error) {
		if o.reset {
			return []job.Tuning{}, c.ResetTunings(ctx)
		}
		return c.Tunings(ctx)
	})
	if err != nil {
		return err
	}
	if o.json {
		return terminal.PrintJSON(tunings)
	}
	return printTunings(tunings)
}

func (o *tuneOptions) tune() error {
	switch {
	case o.apply && o.Local > 0:
		return cmdline.UsageErrorf("a --local cluster ends with this command, so there is nothing to --apply to")
	case o.time <= 0:
		return cmdline.UsageErrorf("--time must be above 0")
	case o.maxBytes < smallestTuned:
		return cmdline.UsageErrorf("-e must be at least %d", smallestTuned)
	}
	spec := trialSpec(o.maxBytes)
	if err := o.Finish(spec); err != nil {
		return err
	}
	ctx, _, stop := terminal.Interrupts(true)
	defer stop()
	if o.Local > 0 {
		cluster, err := local.Start(ctx, spec, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
		if err != nil {
			return err
		}
		defer cluster.Close()
		o.Cluster = cluster.Client
	}
	c, err := client.Dial(ctx, o.Cluster)
	if err != nil {
		return err
	}
	defer c.Close()
	if o.apply { // before the search, and not after it
		if who, err := c.Whoami(ctx); err != nil {
			return err
		} else if !who.Admin {
			return job.CodeForbidden.Errorf("only an administrator may apply settings to everyone's jobs; leave --apply out to see what would win")
		}
	}
	report, err := o.search(ctx, c, spec)
	if err != nil {
		return err
	}
	if o.apply && len(report.Settings) > 0 {
		err = c.ApplyTuning(ctx, job.Tuning{GPU: report.GPU, Settings: report.Settings})
		report.Applied = err == nil
	}
	if o.json {
		return errors.Join(err, terminal.PrintJSON(report))
	}
	return errors.Join(err, report.print())
}

func (o *tuneOptions) search(ctx context.Context, c *client.Client, spec *job.Spec) (*tuneReport, error) {
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if nodes, err = o.chooseNodes(nodes, spec); err != nil {
		return nil, err
	}
	spec.Nodes, spec.MaxNodes, spec.NodeList, spec.Exclude = len(nodes), 0, cmdline.NodeNames(nodes), nil
	terminal.Say("searching on %s for at most %s", naming.List("node", spec.NodeList), o.time)

	deadline := time.Now().Add(o.time)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	trials := &trials{client: c, spec: *spec}
	report, err := trials.calibrate(ctx, nodes)
	if err != nil {
		return nil, trials.adviseOnTime(err, o.time, spec.Nodes > 1)
	}
	search := tuning.Search{
		Run:  func(settings []string) (tuning.Times, error) { return trials.time(ctx, spec.Nodes, settings) },
		Left: func() time.Duration { return time.Until(deadline) }, Margin: o.margin / 100,
	}
	if spec.Nodes > 1 && report.Ranks > spec.Nodes {
		search.RunInNode = func(settings []string) (tuning.Times, error) { return trials.time(ctx, 1, settings) }
	}
	result, err := search.Find()
	if err != nil {
		return nil, trials.adviseOnTime(err, o.time, search.RunInNode != nil)
	}
	report.add(result, o.margin)
	return report, nil
}

// chooseNodes returns those that every run takes: the most that one job can span, or with -N the least busy of them.
// The one with the most GPUs comes first, since it also takes the runs within one node. On a single GPU those would measure only noise.
func (o *tuneOptions) chooseNodes(nodes []job.Node, spec *job.Spec) ([]job.Node, error) {
	nodes = slices.DeleteFunc(nodes, func(node job.Node) bool { return node.State != job.NodeReady || !resolved.Of(spec).Allows(&node) })
	gangs := offer.Gangs(nodes, job.GPU)
	if len(gangs) == 0 {
		return nil, cmdline.UsageErrorf("NCCL is tuned on GPUs, and no node that could take part has one; `muster nodes` lists them")
	}
	for _, other := range gangs[1:] {
		terminal.Say("leaving out node %s and any like it, for another model of GPU or another NCCL; choose them with --nodelist", other[0].Name)
	}
	gang := gangs[0]
	mostGPUsFirst := func(a, b job.Node) int { return gpusInService(&b) - gpusInService(&a) }
	slices.SortStableFunc(gang, mostGPUsFirst)
	if !o.Given("nnodes") {
		return gang, nil
	}
	if len(gang) < spec.Nodes {
		return nil, cmdline.UsageErrorf("-N asks for %d nodes, and only %d could take part; `muster nodes` lists them", spec.Nodes, len(gang))
	}
	slices.SortStableFunc(gang, func(a, b job.Node) int { return len(a.Jobs) - len(b.Jobs) })
	gang = gang[:min(max(spec.Nodes, spec.MaxNodes), len(gang))]
	slices.SortStableFunc(gang, mostGPUsFirst)
	return gang, nil
}

func gpusInService(node *job.Node) (count int) {
	for _, device := range node.Devices {
		if device.Kind == job.GPU && device.Unhealthy == "" {
			count++
		}
	}
	return count
}
