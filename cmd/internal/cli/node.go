package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/terminal"
	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node"
	"github.com/muster-gpu/muster/cmd/internal/node/reaper"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/ports"
	"github.com/muster-gpu/muster/job"
)

func nodeCommand() *cobra.Command {
	config := node.Config{Labels: job.Labels{}}
	var gpus string
	var log logFlags
	verb := &cobra.Command{
		Use:   "node --join HOST:PORT",
		Short: "Offer this host's CPUs and GPUs to a cluster",
		Long: `Offer this host's CPUs and GPUs to a cluster.

Started as root, the node runs each job as the job's user. Started by anyone else, it runs jobs as that account,
and so takes only administrators' jobs unless it has --shared-account.

Ctrl-C or SIGTERM stops the node's jobs, each with its grace, and leaves the cluster. A second one kills them.
SIGHUP executes the program that is now at the node's path, and keeps its jobs running.`,
		Example: `  muster node --join head --token-file token
  muster node --join head --gpus 0,1 --gpu-memory 80% --data-interface ib0`,
		Args: cmdline.Arguments(0, 0),
		RunE: func(*cobra.Command, []string) error { return runNode(config, gpus, &log) },
	}
	flags := verb.Flags()
	flags.SortFlags = false
	flags.Var(cmdline.Into(&config.Join, "HOST:PORT[,...]", cluster.ParseAddrs), "join", "the coordinator; the port defaults to 7400")
	flags.Var(cmdline.Into(&config.Name, "NAME", parseNodeName), "name", "the node's name (default: the host's)")
	flags.Var(cmdline.Flag("K=V", config.Labels.Set), "label", "a label that jobs can ask for with --on; a gang keeps to one value of rack if it can")
	flags.BoolVar(&config.SharedAccount, "shared-account", false, "take everyone's jobs, and run them as the node's own account, which can read the cluster's token")
	flags.StringVar(&config.DataDir, "data-dir", "", "keep cached files in `DIR` (default: under ~/.local/state/muster, or for root /var/lib/muster)")
	flags.StringVar(&config.Listen, "listen", "", "gossip at `HOST:PORT` (default: a free port)")
	flags.Var(cmdline.Into(&config.Advertise, "IP", parseIP), "advertise", "the address at which others reach this host (default: the one that reaches the coordinator)")
	flags.StringVar(&config.DataInterface, "data-interface", "", "ranks talk over the interface `NAME` (default: that of the advertised address)")
	flags.Var(cmdline.Into(&config.Ports, "A-B", ports.Parse), "port-range", "open only ports in this range")
	flags.Var(cmdline.Into(&config.CPUs, "N", cmdline.ParsePositive), "cpus", "CPU slots to offer (default: one for each core)")
	flags.Var(cmdline.Into(&config.Memory, "SIZE|N%", node.ParseAmount), "memory", fmt.Sprintf("host memory to offer (default %d%%)", node.DefaultMemoryPercent))
	flags.StringVar(&gpus, "gpus", "all", "GPUs to offer: all, none, or a `LIST` of nvidia-smi's numbers or UUIDs")
	flags.Var(cmdline.Into(&config.GPUMemory, "SIZE|N%", node.ParseAmount), "gpu-memory", "the budget of each GPU (default: all of it, less a worker's overhead)")
	flags.Var(cmdline.Into(&config.Streams, "N", cmdline.ParsePositive), "streams", fmt.Sprintf("streams of each GPU (default %d)", node.DefaultStreams))
	log.register(flags)
	cmdline.RegisterTokenFile(flags, &config.Token)
	return verb
}

func parseNodeName(name string) (string, error) {
	if !naming.ValidName(name) {
		return "", fmt.Errorf("%q cannot be a node's name; use up to 64 letters, digits, dots, dashes and underscores", name)
	}
	return name, nil
}

// fillNodeDefaults fills in what the flags left out.
func fillNodeDefaults(config *node.Config, gpus string) (err error) {
	if len(config.Join) == 0 {
		return cmdline.UsageErrorf("a node needs the coordinator's address: add --join HOST:PORT")
	}
	login, err := client.Config{Addr: strings.Join(config.Join, ","), Token: config.Token}.Resolve()
	if err != nil {
		return err
	}
	config.Token = login.Token
	if config.Name == "" {
		if config.Name, err = parseNodeName(datadir.DefaultNodeName()); err != nil {
			return cmdline.UsageErrorf("%w, with --name", err)
		}
	}
	if config.DataDir == "" {
		if config.DataDir, err = datadir.DefaultNode(config.Name); err != nil {
			return err
		}
	}
	found, err := inventory.Find(gpus, node.VisibleGPUs)
	config.GPUs, config.LeftOut = found.GPUs, found.LeftOut
	return err
}

func runNode(config node.Config, gpus string, log *logFlags) error {
	hangUps := catchHangUps() // first, since finding the GPUs takes a while and SIGHUP would kill the node meanwhile
	if err := fillNodeDefaults(&config, gpus); err != nil {
		return err
	}
	config.Log = log.logger().With("node", config.Name)
	for _, why := range config.LeftOut {
		config.Log.Warn(why.Error())
	}
	interrupted, interruptedTwice, stop := terminal.Interrupts(false)
	defer stop()
	reloads := newReloader(config.Log, hangUps)
	config.Restart = reloads.restart
	reaper.CollectInherited()
	go reloads.run(interrupted)
	n, err := node.Start(interrupted, config)
	if errors.Is(err, datadir.ErrInUse) {
		return fmt.Errorf("%w; a second node on one host also needs its own --name", err)
	}
	if err != nil {
		return err
	}
	defer n.Close(interruptedTwice)
	reloads.node.Store(n)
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

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.IsUnspecified() {
		return ip, fmt.Errorf("%q is not an IP address at which others could reach this host", text)
	}
	return ip, nil
}
