package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

func benchLinksCommand() *cobra.Command {
	var options benchLaunch
	config := job.DefaultBench(job.BenchLinks)
	verb := &cobra.Command{
		Use:   "links",
		Short: "Measure every pair of nodes, and name a slow host or link",
		Long: `Measure latency and bandwidth between every pair of nodes, in rounds of disjoint pairs, and name a slow host or link.

It is a job, which takes every ready node unless -N says otherwise. Nodes with GPUs are measured through NCCL.`,
		Example: `  muster bench links
  muster bench links --device cpu --exclude head --report links.html
  muster bench links --local 3 --json`,
		Args: cobra.NoArgs,
		RunE: func(verb *cobra.Command, _ []string) error {
			config.MinBytes = config.MaxBytes
			spec := &job.Spec{Bench: &config}
			if !options.settings.has("gpus_per_node") {
				spec.ProcsPerNode = 1
			}
			if options.local == 0 && !options.settings.has("nnodes") {
				if err := options.takeAllNodes(verb.Context(), spec); err != nil {
					return err
				}
			}
			return options.measure(spec)
		},
	}
	flags := verb.Flags()
	flags.VarP(into(&config.MaxBytes, "SIZE", bytesize.Parse), "maxbytes", "e", "the largest message (default "+bytesize.Format(config.MaxBytes)+")")
	flags.IntVarP(&config.Iterations, "iters", "n", config.Iterations, "time at most `N` messages each way")
	options.register(flags, "nproc_per_node")
	flags.Lookup("nnodes").Usage = "nodes (default all that are ready)"
	return verb
}

// takeAllNodes sets the number of nodes to all that could run the job, and says which it leaves out.
func (b *benchLaunch) takeAllNodes(ctx context.Context, spec *job.Spec) error {
	asked := *spec
	if err := b.settings.applyTo(&asked); err != nil {
		return err
	}
	c, err := client.Dial(ctx, b.cluster)
	if err != nil {
		return err
	}
	defer c.Close()
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	onGPUs := asked.NeedsGPU() || asked.PrefersGPU() && slices.ContainsFunc(nodes, func(n job.Node) bool { return n.State == job.NodeReady && n.Offers(job.GPU) })
	var without []string
	for _, node := range nodes {
		switch {
		case !asked.Allows(&node) || node.State == job.NodeLeft:
		case node.State != job.NodeReady:
			say("leaving out node %s, which is %s", node.Name, node.State)
		case !node.Offers(job.CPU):
			say("leaving out node %s, which takes no jobs; `muster nodes` says why", node.Name)
		case onGPUs && !node.Offers(job.GPU):
			without = append(without, node.Name)
		default:
			spec.Nodes++
		}
	}
	if len(without) > 0 {
		say("leaving out the nodes without a GPU (%s); --device cpu measures all nodes over TCP", strings.Join(without, ", "))
	}
	if spec.Nodes < 2 {
		return usageErrorf("links are measured between 2 or more nodes, and only %d could take part; `muster nodes` lists them", spec.Nodes)
	}
	return nil
}
