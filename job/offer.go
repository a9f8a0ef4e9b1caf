package job

import "slices"

// Offers reports whether the node has a device of that kind that takes jobs.
func (n *Node) Offers(kind Choice) bool { return n.firstHealthy(kind) >= 0 }

func (n *Node) firstHealthy(kind Choice) int {
	return slices.IndexFunc(n.Devices, func(d Device) bool { return d.Kind == kind && d.Unhealthy == "" })
}

// Gangs sorts the nodes that offer a kind of device into the sets that one job can span, the largest first.
// On GPUs that takes one version of NCCL and one model, for which a node's first GPU stands.
func Gangs(nodes []Node, kind Choice) (gangs [][]Node) {
	places := map[[2]string]int{}
	for _, node := range nodes {
		first := node.firstHealthy(kind)
		if first < 0 {
			continue
		}
		var key [2]string
		if kind == GPU {
			key = [2]string{node.Devices[first].Name, node.NCCL}
		}
		if _, known := places[key]; !known {
			places[key], gangs = len(gangs), append(gangs, nil)
		}
		gangs[places[key]] = append(gangs[places[key]], node)
	}
	slices.SortStableFunc(gangs, func(a, b []Node) int { return len(b) - len(a) })
	return gangs
}
