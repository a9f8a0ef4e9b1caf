package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/local"
	"github.com/muster-gpu/muster/cmd/internal/cli/terminal"
	"github.com/muster-gpu/muster/cmd/internal/doctor"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/units"
	"github.com/muster-gpu/muster/job"
)

const (
	exitUnhealthy    = 1
	defaultQueueWait = 5 * time.Second
	defaultFullWait  = time.Minute
)

type doctorOptions struct {
	cluster            client.Config
	host, strict, json bool
	noJobs, full       bool
	wait               time.Duration
	maxBytes           int64
	page               string
}

func doctorCommand() *cobra.Command {
	options := doctorOptions{wait: defaultQueueWait, maxBytes: doctor.DefaultMaxBytes}
	verb := &cobra.Command{
		Use:   "doctor [NODE]...",
		Short: "Check the nodes, or this host, and say how to fix what is wrong",
		Long: `Check each node's driver, GPUs, libraries, compiler, limits, disk and clock, which nodes can reach which,
and an allreduce on those that are free. With no cluster, check this host.

--full is the acceptance test of the hardware, and takes minutes. It runs every collective within each node and across nodes,
a kernel job, and a kill with a restart. It measures every GPU and link, and names those that are slower than their like.

The exit code is 1 if a check fails.`,
		Example: `  muster doctor
  muster doctor gpu-a gpu-b --wait 10m
  muster doctor --host --strict --json
  muster doctor --full --report doctor.html`,
		RunE: func(verb *cobra.Command, names []string) error {
			if err := options.settle(names, verb.Flags().Changed); err != nil {
				return err
			}
			interrupted, _, stop := terminal.Interrupts(true)
			defer stop()
			report, err := options.check(interrupted, names)
			if interrupted.Err() != nil {
				return terminal.ErrInterrupted
			} else if err != nil {
				return err
			}
			return options.deliver(report)
		},
	}
	flags := verb.Flags()
	flags.SortFlags = false
	flags.BoolVar(&options.full, "full", false, "also test every collective, GPU and link, a kernel job and a restart")
	flags.Var(cmdline.Into(&options.page, "FILE.html", cmdline.ParseFileName), "report", "write one self-contained page, which holds no secret")
	flags.VarP(cmdline.Into(&options.maxBytes, "SIZE", units.ParseSize), "maxbytes", "e", "the largest message or copy of --full (default "+units.FormatSize(options.maxBytes)+")")
	flags.BoolVar(&options.host, "host", false, "check this host, even if there is a cluster")
	flags.Var(cmdline.Into(&options.wait, "DURATION", units.ParseDuration), "wait",
		fmt.Sprintf("how long each allreduce may wait for a free node (default %s), or all the jobs of --full together (default 1m)", defaultQueueWait))
	flags.BoolVar(&options.noJobs, "no-allreduce", false, "submit no job")
	flags.BoolVar(&options.strict, "strict", false, "exit with 1 for a warning too, and if the test is incomplete")
	flags.BoolVar(&options.json, "json", false, "print JSON")
	cmdline.RegisterCluster(flags, &options.cluster)
	return verb
}

// settle refuses flags that do not go together, and fits the defaults to the rest.
func (o *doctorOptions) settle(names []string, given func(flag string) bool) error {
	switch {
	case o.host && (len(names) > 0 || o.cluster.Addr != ""):
		return cmdline.UsageErrorf("--host checks only this host, so it takes no nodes and no --addr")
	case o.full && o.noJobs:
		return cmdline.UsageErrorf("--full runs jobs, and --no-allreduce submits none; give one of them")
	case given("maxbytes") && !o.full:
		return cmdline.UsageErrorf("--maxbytes is for --full")
	case o.maxBytes < doctor.LeastMaxBytes:
		return cmdline.UsageErrorf("--maxbytes is %s; it must be at least %s", units.FormatSize(o.maxBytes), units.FormatSize(doctor.LeastMaxBytes))
	}
	if err := cmdline.CheckWritable(o.page); o.page != "" && err != nil {
		return cmdline.UsageErrorf("cannot write %s: %w", o.page, err)
	}
	if o.full && !given("wait") {
		o.wait = defaultFullWait
	}
	return nil
}

func (o *doctorOptions) check(ctx context.Context, names []string) (*doctor.Report, error) {
	if o.host {
		return o.checkHost(ctx, nil), nil
	}
	var nodes []job.Node
	c, err := client.Dial(ctx, o.cluster)
	if err == nil {
		defer c.Close()
		nodes, err = c.Nodes(ctx)
	}
	_, invalid := errors.AsType[*job.InvalidError](err)
	switch {
	case invalid || err != nil && len(names) > 0:
		return nil, err
	case errors.Is(err, client.ErrNoCluster):
		terminal.Say("no cluster is known, so this host is checked")
		return o.checkHost(ctx, nil), nil
	case err != nil:
		return o.checkHost(ctx, doctor.Unreachable(err)), nil
	case len(names) == 0 && !slices.ContainsFunc(nodes, func(n job.Node) bool { return n.State != job.NodeLeft }):
		return o.checkHost(ctx, doctor.Empty()), nil
	}
	if nodes, err = named(nodes, names); err != nil {
		return nil, err
	}
	findings, err := doctor.Cluster(ctx, c, nodes)
	if err != nil {
		return nil, err
	}
	report := doctor.NewReport("cluster", findings)
	report.Named = len(names) > 0
	o.runJobs(ctx, c, nodes, findings, o.wait, report)
	return report, nil
}

// runJobs adds to a report the nodes, and what the jobs that were asked for find on them.
func (o *doctorOptions) runJobs(ctx context.Context, c *client.Client, nodes []job.Node, known []job.Finding, wait time.Duration, report *doctor.Report) {
	report.Nodes = nodes
	switch {
	case o.full:
		test := &doctor.FullTest{Client: c, Nodes: nodes, Known: known, Wait: wait, MaxBytes: o.maxBytes, Say: terminal.Say}
		findings, measured := test.Run(ctx)
		report.Full = measured
		report.Add(findings)
	case o.noJobs:
		return
	default:
		report.Add(doctor.AllReduce(ctx, c, nodes, known, wait))
	}
	report.Add(doctor.FaultsSince(ctx, c, nodes))
}

// named keeps the nodes with those names, or all for none.
func named(nodes []job.Node, names []string) ([]job.Node, error) {
	known := cmdline.NodeNames(nodes)
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, cmdline.UsageErrorf("unknown node %q; %s", name, naming.Suggest(name, known))
		}
	}
	return slices.DeleteFunc(nodes, func(n job.Node) bool { return len(names) > 0 && !slices.Contains(names, n.Name) }), nil
}

func (o *doctorOptions) checkHost(ctx context.Context, findings []job.Finding) *doctor.Report {
	name, found := doctor.ThisHost(ctx)
	report := doctor.NewReport("host", append(findings, found...))
	if o.full {
		report.Full = new(doctor.Measurements)
	}
	if o.noJobs {
		return report
	}
	spec, skipped := doctor.Trial(name, found)
	report.Add(skipped)
	if spec != nil {
		if err := o.tryLocally(ctx, spec, found, report); err != nil {
			report.Add(doctor.TrialFailed(err))
		}
	}
	return report
}

// tryLocally runs the doctor's jobs on a private cluster.
func (o *doctorOptions) tryLocally(ctx context.Context, spec *job.Spec, found []job.Finding, report *doctor.Report) error {
	cluster, err := local.Start(ctx, spec, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer cluster.Close()
	c, err := client.Dial(ctx, cluster.Client)
	if err != nil {
		return err
	}
	defer c.Close()
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	for i := range nodes {
		nodes[i].Devices = slices.DeleteFunc(nodes[i].Devices, func(d job.Device) bool { return d.Kind == job.GPU && spec.Device == job.CPU })
	}
	report.Add(doctor.OutOfService(nodes))
	o.runJobs(ctx, c, nodes, doctor.OnEach(nodes, found), time.Minute, report)
	return nil
}

// deliver prints the report and writes its page. It goes on after a failure, so that the other is not lost.
func (o *doctorOptions) deliver(report *doctor.Report) (err error) {
	if o.json {
		err = terminal.PrintJSON(report)
	} else if err = terminal.PrintTable(report.Rows()); err == nil {
		_, err = fmt.Printf("\n%s\n", report.Summary())
	}
	if o.page != "" {
		err = errors.Join(err, o.writePage(report))
	}
	if err == nil && (!report.OK || o.strict && !report.Flawless()) {
		return &cmdline.ExitError{Code: exitUnhealthy}
	}
	return err
}

func (o *doctorOptions) writePage(report *doctor.Report) error {
	config, _ := o.cluster.Resolve() // With no cluster there is no token to keep off the page.
	var page bytes.Buffer
	if err := report.WritePage(&page, time.Now(), config.Token); err != nil {
		return err
	}
	if err := os.WriteFile(o.page, page.Bytes(), 0o666); err != nil {
		return err
	}
	terminal.Say("wrote %s", o.page)
	return nil
}
