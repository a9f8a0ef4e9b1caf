package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/job"
)

const advicePatience = 2 * time.Second

// advise points out what the cluster would take, and the user probably did not mean.
func advise(ctx context.Context, c *client.Client, spec *job.Spec) {
	named := slices.Concat(spec.NodeList, spec.Exclude)
	silentOnGPUs := len(spec.Command) > 0 && !spec.NeedsGPU() && spec.GPUsPerNode == nil
	if len(named)+len(spec.On) == 0 && !silentOnGPUs {
		return
	}
	quick, cancel := context.WithTimeout(ctx, advicePatience)
	defer cancel()
	nodes, err := c.Nodes(quick)
	if err != nil {
		return // the submission will say what is wrong
	}
	pointOutUnknown("node", named, nodeNames(nodes))
	pointOutUnknown("node with", labelPairs(spec.On), nodeLabels(nodes))
	if silentOnGPUs && slices.ContainsFunc(nodes, func(node job.Node) bool { return node.GPUs() > 0 }) {
		say("this job asks for no GPU and will see none; add --gpus-per-node N to get some, or 0 to be rid of this line")
	}
}

func pointOutUnknown(kind string, given, known []string) {
	for _, name := range given {
		if !slices.Contains(known, name) {
			say("the cluster has no %s %s; %s", kind, name, naming.Suggest(name, known))
		}
	}
}

func nodeNames(nodes []job.Node) (names []string) {
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

// nodeLabels lists each LABEL=VALUE that any node has.
func nodeLabels(nodes []job.Node) (pairs []string) {
	for _, node := range nodes {
		pairs = append(pairs, labelPairs(node.Labels)...)
	}
	slices.Sort(pairs)
	return slices.Compact(pairs)
}

func labelPairs(labels job.Labels) []string {
	if len(labels) == 0 {
		return nil
	}
	return strings.Split(labels.String(), ",")
}
