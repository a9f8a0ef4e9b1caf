package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/ports"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

func nodeCommand() *cobra.Command {
	config := node.Config{Labels: job.Labels{}}
	var gpus string
	var log logFlags
	verb := &cobra.Command{
		Use:   "node --join HOST:PORT",
		Short: "Offer this host's CPUs and GPUs to a cluster",
		Long: `Offer this host's CPUs and GPUs to a cluster. Jobs run as the user who starts the node.

Ctrl-C or SIGTERM stops the node's jobs, each with its grace, and leaves the cluster. A second one kills them.`,
		Example: `  muster node --join head --token-file token
  muster node --join head --gpus 0,1 --gpu-memory 80% --data-interface ib0`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return runNode(config, gpus, &log) },
	}
	flags := verb.Flags()
	flags.SortFlags = false
	flags.Var(into(&config.Join, "HOST:PORT[,...]", cluster.ParseAddrs), "join", "the coordinator; the port defaults to 7400")
	flags.Var(into(&config.Name, "NAME", parseNodeName), "name", "the node's name (default: the host's)")
	flags.Var(parsedFlag{"K=V", config.Labels.Set}, "label", "a label that jobs can ask for with --on; a gang keeps to one value of rack if it can")
	flags.StringVar(&config.DataDir, "data-dir", "", "keep cached files in `DIR` (default: under ~/.local/state/muster)")
	flags.StringVar(&config.Listen, "listen", "", "gossip at `HOST:PORT` (default: a free port)")
	flags.Var(into(&config.Advertise, "IP", parseIP), "advertise", "the address at which others reach this host (default: the one that reaches the coordinator)")
	flags.StringVar(&config.DataInterface, "data-interface", "", "ranks talk over the interface `NAME` (default: that of the advertised address)")
	flags.Var(into(&config.Ports, "A-B", ports.Parse), "port-range", "open only ports in this range")
	flags.Var(into(&config.CPUs, "N", parsePositive), "cpus", "CPU slots to offer (default: one for each core)")
	flags.Var(into(&config.Memory, "SIZE|N%", node.ParseAmount), "memory", fmt.Sprintf("host memory to offer (default %d%%)", node.DefaultMemoryPercent))
	flags.StringVar(&gpus, "gpus", "all", "GPUs to offer: all, none, or a `LIST` of nvidia-smi's numbers or UUIDs")
	flags.Var(into(&config.GPUMemory, "SIZE|N%", node.ParseAmount), "gpu-memory", "the budget of each GPU (default: all of it, less a worker's overhead)")
	flags.Var(into(&config.Streams, "N", parsePositive), "streams", fmt.Sprintf("streams of each GPU (default %d)", node.DefaultStreams))
	log.register(flags)
	registerTokenFile(flags, &config.Token)
	return verb
}

func parseNodeName(name string) (string, error) {
	if !wire.ValidName(name) {
		return "", fmt.Errorf("%q cannot be a node's name; use up to 64 letters, digits, dots, dashes and underscores", name)
	}
	return name, nil
}

// complete fills in what the flags left out.
func complete(config *node.Config, gpus string) (err error) {
	if len(config.Join) == 0 {
		return usageErrorf("a node needs the coordinator's address: add --join HOST:PORT")
	}
	login, err := client.Config{Addr: strings.Join(config.Join, ","), Token: config.Token}.Resolve()
	if err != nil {
		return err
	}
	config.Token = login.Token
	if config.Name == "" {
		if config.Name, err = parseNodeName(datadir.DefaultNodeName()); err != nil {
			return usageErrorf("%w, with --name", err)
		}
	}
	if config.DataDir == "" {
		if config.DataDir, err = datadir.DefaultNode(config.Name); err != nil {
			return err
		}
	}
	config.GPUs, err = inventory.GPUs(gpus)
	return err
}

func runNode(config node.Config, gpus string, log *logFlags) error {
	if err := complete(&config, gpus); err != nil {
		return err
	}
	config.Log = log.logger().With("node", config.Name)
	interrupted, hurried, stop := interrupts(false)
	defer stop()
	n, err := node.Start(interrupted, config)
	if errors.Is(err, datadir.ErrInUse) {
		return fmt.Errorf("%w; a second node on one host also needs its own --name", err)
	}
	if err != nil {
		return err
	}
	defer n.Close(hurried)
	offer := n.Offer()
	fmt.Printf("Node %s is ready at %s. CPU slots: %d. GPUs: %d.\n", offer.Name, offer.Address, offer.CPUs, len(config.GPUs))
	select {
	case <-interrupted.Done():
		config.Log.Info("the node is stopping its jobs and leaving")
		return nil
	case err := <-n.Dismissed():
		return err
	}
}
