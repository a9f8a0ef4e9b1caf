// Package offer says which nodes could run a job, for commands that size their own to the cluster.
package offer

import (
	"slices"

	"github.com/muster-gpu/muster/job"
)

// Has reports whether the node has a device of that kind that takes jobs.
func Has(node *job.Node, kind job.Choice) bool { return firstHealthy(node, kind) >= 0 }

func firstHealthy(node *job.Node, kind job.Choice) int {
	return slices.IndexFunc(node.Devices, func(d job.Device) bool { return d.Kind == kind && d.Unhealthy == "" })
}

// Gangs sorts the nodes that offer a kind of device into the sets that one job can span, the largest first.
// On GPUs that takes one version of NCCL and one model, for which a node's first GPU stands.
func Gangs(nodes []job.Node, kind job.Choice) (gangs [][]job.Node) {
	places := map[[2]string]int{}
	for _, node := range nodes {
		first := firstHealthy(&node, kind)
		if first < 0 {
			continue
		}
		var key [2]string
		if kind == job.GPU {
			key = [2]string{node.Devices[first].Name, node.NCCL}
		}
		if _, known := places[key]; !known {
			places[key], gangs = len(gangs), append(gangs, nil)
		}
		gangs[places[key]] = append(gangs[places[key]], node)
	}
	slices.SortStableFunc(gangs, func(a, b []job.Node) int { return len(b) - len(a) })
	return gangs
}
