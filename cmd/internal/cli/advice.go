package cli

import (
	"context"
	"slices"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

const advicePatience = 2 * time.Second

// advise points out what the cluster would take, and the user probably did not mean.
func advise(ctx context.Context, c *client.Client, spec *job.Spec) {
	named := slices.Concat(spec.NodeList, spec.Exclude)
	silentOnGPUs := len(spec.Command) > 0 && !spec.NeedsGPU() && spec.GPUsPerNode == nil
	if len(named) == 0 && !silentOnGPUs {
		return
	}
	quick, cancel := context.WithTimeout(ctx, advicePatience)
	defer cancel()
	nodes, err := c.Nodes(quick)
	if err != nil {
		return // the submission will say what is wrong
	}
	for _, name := range named {
		if !slices.ContainsFunc(nodes, func(node job.Node) bool { return node.Name == name }) {
			say("the cluster has no node %s; `muster nodes` lists them", name)
		}
	}
	hasGPU := func(node job.Node) bool {
		return slices.ContainsFunc(node.Devices, func(device job.Device) bool { return device.Kind == job.GPU })
	}
	if silentOnGPUs && slices.ContainsFunc(nodes, hasGPU) {
		say("this job asks for no GPU and will see none; add --gpus-per-node N to get some, or 0 to be rid of this line")
	}
}
