package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

func nodesCommand() *cobra.Command {
	verb := &cobra.Command{
		Use:   "nodes",
		Short: "List the nodes, their devices, and what jobs hold of each",
		Example: `  muster nodes
  muster nodes --json`,
		Args: cobra.NoArgs,
	}
	asJSON := registerJSON(verb)
	return connected(verb, func(ctx context.Context, c *client.Client, _ []string) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(listed(nodes))
		}
		rows := [][]string{{"NODE", "STATE", "ADDRESS", "DEVICE", "MEMORY HELD", "ALSO HELD"}}
		for _, node := range nodes {
			rows = append(rows, deviceRows(node)...)
		}
		return printTable(rows)
	})
}

// deviceRows gives a node one row for its CPUs, and under it one for each GPU.
func deviceRows(node job.Node) [][]string {
	rows := [][]string{nil}
	for _, device := range node.Devices {
		memory := bytesize.Format(device.MemoryReserved) + " of " + bytesize.Format(device.MemoryBudget)
		if device.Kind == job.CPU {
			rows[0] = []string{node.Name, string(node.State), node.Address, "cpu", memory, fmt.Sprintf("%d of %d slots", node.CPUsReserved, node.CPUs)}
			continue
		}
		held := fmt.Sprintf("%d of %d streams", device.StreamsReserved, device.Streams)
		if device.SMsReserved > 0 {
			held += fmt.Sprintf(", %d of %d SMs", device.SMsReserved, device.SMs)
		}
		if device.Unhealthy != "" {
			held += "; unhealthy: " + device.Unhealthy
		}
		rows = append(rows, []string{" ", " ", " ", "gpu " + strconv.Itoa(len(rows)-1) + " " + device.Name, memory, held})
	}
	return rows
}
