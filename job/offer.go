package job

import "slices"

// Offers reports whether the node has a device of that kind that takes jobs.
func (n *Node) Offers(kind Choice) bool {
	return slices.ContainsFunc(n.Devices, func(d Device) bool { return d.Kind == kind && d.Unhealthy == "" })
}
