package cli

import (
	"context"
	"slices"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/job"
)

// checkRoot refuses a root that is no rank wherever the job is placed. Spec.Validate
// cannot tell for a job that takes however many GPUs its nodes have.
func (b *benchLaunch) checkRoot(ctx context.Context, asked job.Spec) error {
	if asked.Bench.Root <= 0 {
		return nil
	}
	if err := b.finish(&asked); err != nil {
		return err
	}
	if ranks, _ := asked.Ranks(); ranks > 0 || asked.WaitForNodes {
		return nil
	}
	most, err := b.countRanks(ctx, &asked)
	if err == nil && most > 0 && asked.Bench.Root >= most {
		return usageErrorf("the root (-r %d) must be below the number of ranks, which with -N %d is at most %d on this cluster",
			asked.Bench.Root, max(asked.Nodes, 1), most)
	}
	return err
}

// countRanks is mostRanks for the cluster that the job goes to.
func (b *benchLaunch) countRanks(ctx context.Context, spec *job.Spec) (int, error) {
	if b.local > 0 {
		gpus, err := inventory.GPUs("all")
		if len(gpus) == 0 && spec.NeedsGPU() {
			return 0, err
		}
		return b.local * max(len(gpus)/b.local, 1), err
	}
	c, err := client.Dial(ctx, b.cluster)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	nodes, err := c.Nodes(ctx)
	return mostRanks(spec, nodes), err
}

// mostRanks counts the ranks of a job that has one for each GPU, on the fewest nodes that it would start on, if it got the largest.
// Nodes and GPUs that may come back count. It returns 0 if the job fits nowhere, which its submission explains better.
func mostRanks(spec *job.Spec, nodes []job.Node) (most int) {
	onGPUs := spec.NeedsGPU() || slices.ContainsFunc(nodes, func(node job.Node) bool { return node.State.Present() && node.GPUs() > 0 })
	var offers []int
	for _, node := range nodes {
		if gpus := node.GPUs(); node.State != job.NodeLeft && spec.Allows(&node) && (gpus > 0 || !onGPUs) {
			offers = append(offers, max(gpus, 1))
		}
	}
	spare := len(offers) - max(spec.Nodes, 1)
	if spare < 0 {
		return 0
	}
	slices.Sort(offers)
	for _, ranks := range offers[spare:] {
		most += ranks
	}
	return most
}
