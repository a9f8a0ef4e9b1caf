package scheduler

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/muster-gpu/muster/job"
)

// capacity is what the cluster would offer if no job ran. Each view is made when it is first needed.
type capacity struct {
	nodes []Node
	// idle is the ready nodes. cleared also has no memory held outside Muster, and whole also has the drained nodes.
	idle, cleared, whole func() *pool

	gpus, cpus, memory float64
}

func newCapacity(nodes []Node) *capacity {
	view := func(noOutsiders, undrain bool) func() *pool {
		return sync.OnceValue(func() *pool {
			nodes := slices.Clone(nodes)
			for i := range nodes {
				node := &nodes[i]
				if node.Paused = false; undrain && node.State == job.NodeDraining {
					node.State = job.NodeReady
				}
				if noOutsiders {
					node.Devices = slices.Clone(node.Devices)
					for d := range node.Devices {
						node.Devices[d].MemoryOutside = 0
					}
				}
			}
			return newPool(nodes, nil)
		})
	}
	c := &capacity{nodes: nodes, idle: view(false, false), cleared: view(true, false), whole: view(true, true)}
	for i := range nodes {
		if !nodes[i].State.Present() {
			continue
		}
		c.cpus += float64(nodes[i].CPUs)
		for _, device := range nodes[i].Devices {
			if device.Kind == job.GPU {
				c.gpus++
			} else {
				c.memory += float64(device.MemoryBudget)
			}
		}
	}
	return c
}

func (c *capacity) admit(d *demand) error {
	if c.whole().holds(d.smallest()) {
		return nil
	}
	return errors.New(d.explainRefusal(c.whole()))
}

// obstacle says why the job would wait even if every other job ended, or returns "".
func (c *capacity) obstacle(d *demand) string {
	if d.obstacle == nil {
		d.obstacle = new(c.findObstacle(d.smallest()))
	}
	return *d.obstacle
}

func (c *capacity) findObstacle(d *demand) string {
	if c.idle().holds(d) {
		return ""
	}
	if err := c.admit(d); err != nil {
		return "waits for nodes: " + err.Error()
	}
	if c.cleared().holds(d) {
		return "waits for memory that processes outside Muster hold; `muster nodes` shows where"
	}
	var drained []string
	reason := ""
	for _, node := range c.nodes {
		if node.State == job.NodeDraining && d.fitsOn(c.whole().byName[node.Name]) {
			drained, reason = append(drained, node.Name), node.Reason
		}
	}
	if reason != "" {
		reason = " (" + reason + ")"
	}
	if len(drained) == 1 {
		return "waits for node " + drained[0] + ", which is draining" + reason
	}
	return "waits for nodes that are draining: " + listSome(drained)
}

// shareOf returns the largest part that grants hold of any one of the cluster's resources.
func (c *capacity) shareOf(grants []job.Grant, p *pool) float64 {
	var gpus, cpus, memory float64
	for _, grant := range grants {
		cpus, memory = cpus+float64(grant.CPUs), memory+float64(grant.Memory)
		for _, part := range grant.GPUs {
			if part.Whole {
				gpus++
			} else {
				gpus += float64(part.Memory) / float64(p.byName[grant.Node].gpu(part.UUID).MemoryBudget)
			}
		}
	}
	return max(gpus/max(c.gpus, 1), cpus/max(c.cpus, 1), memory/max(c.memory, 1))
}

// listSome keeps a list short enough for a reason.
func listSome(names []string) string {
	const most = 4
	if len(names) > most {
		return strings.Join(names[:most], ",") + ",..."
	}
	return strings.Join(names, ",")
}
