package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

// Cluster checks the nodes, and how they fit together. It submits no job.
func Cluster(ctx context.Context, c *client.Client, nodes []job.Node) (findings []job.Finding, _ error) {
	var present []string
	for _, node := range nodes {
		if node.State.Present() {
			present = append(present, node.Name)
		}
	}
	checkups, err := c.Checkups(ctx, present)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		var checkup job.Checkup
		if at := slices.Index(present, node.Name); at >= 0 {
			checkup = checkups[at]
		}
		findings = append(findings, attribute(node.Name, checkNode, judgeNode(&node, &checkup)...)...)
		findings = append(findings, attribute(node.Name, "", checkup.Findings...)...)
	}
	checkups = slices.DeleteFunc(checkups, func(checkup job.Checkup) bool { return checkup.Err != nil })
	return slices.Concat(findings, judgeAgreement(findings), judgeClocks(checkups), judgeNetwork(checkups), examineStorage(ctx, c)), nil
}

func judgeNode(node *job.Node, checkup *job.Checkup) (findings []job.Finding) {
	checkupErr := checkup.Err
	refused := checkupErr != nil && job.CodeOf(checkupErr) != job.CodeNotReady
	switch {
	case node.State == job.NodeLeft:
		return []job.Finding{skip("it has left the cluster, so nothing was checked there")}
	case node.State == job.NodeLost:
		return []job.Finding{fail("lost: the coordinator has stopped hearing from it",
			"see that its host is up, that `muster node` runs there, and that its firewall and routes let it reach the coordinator's ports")}
	case refused:
		findings = append(findings, fail("it could not be checked: "+checkupErr.Error(), "its ranks will meet the same: mend that, or look at the node's log"))
	case checkupErr != nil:
		findings = append(findings, fail(fmt.Sprintf("the coordinator takes it to be %s, and it does not answer", node.State),
			"see that its host is up and not overloaded, and that `muster node` still runs there; upgrade it if it is older than this command"))
	case node.State == job.NodeDraining:
		findings = append(findings, ok(strings.TrimSuffix("draining, with Muster "+node.Version+": "+node.Reason, ": ")))
	default:
		findings = append(findings, ok("ready, with Muster "+node.Version))
	}
	findings[0].Value = node.Version
	for _, notice := range node.Notices {
		if !slices.ContainsFunc(checkup.Findings, func(f job.Finding) bool { return f.Detail == notice }) { // as a GPU that is left out is
			findings = append(findings, warn(notice, "`dmesg` and `nvidia-smi` on that host may say more"))
		}
	}
	return append(findings, judgeDevices(node)...)
}

func judgeDevices(node *job.Node) (findings []job.Finding) {
	for _, device := range node.Devices {
		if device.Unhealthy != "" {
			findings = append(findings, unhealthy(&device))
		}
	}
	return findings
}

// OutOfService finds the devices that take no jobs, on nodes that Cluster has not checked.
func OutOfService(nodes []job.Node) (findings []job.Finding) {
	for _, node := range nodes {
		findings = append(findings, attribute(node.Name, checkNode, judgeDevices(&node)...)...)
	}
	return findings
}

func unhealthy(device *job.Device) job.Finding {
	return fail(cmp.Or(device.UUID, "the host")+" takes no jobs: "+device.Unhealthy,
		"the node's log says more; it comes back once it passes its test, and a GPU may first need `muster drain --wait` and a reset")
}

// FaultsSince finds the devices that have failed since the nodes were listed. The doctor's jobs often bring a fault to
// light without failing themselves, since they are placed on the GPUs that are left.
func FaultsSince(ctx context.Context, c *client.Client, before []job.Node) []job.Finding {
	now, err := c.Nodes(ctx)
	if err != nil {
		return attribute("", checkCluster, fail("cannot list the nodes after the test: "+err.Error(), adviceForCoordinator))
	}
	return judgeChanges(before, now)
}

func judgeChanges(before, now []job.Node) (findings []job.Finding) {
	for _, node := range now {
		at := slices.IndexFunc(before, func(old job.Node) bool { return old.Name == node.Name })
		if at < 0 {
			continue
		}
		for _, device := range node.Devices {
			position := positionOf(&before[at], device.UUID)
			if position < 0 {
				continue
			}
			switch old := &before[at].Devices[position]; {
			case old.Unhealthy != "": // That is a finding already.
			case device.Unhealthy != "":
				findings = append(findings, attribute(node.Name, checkNode, unhealthy(&device))...)
			case device.Faults > old.Faults:
				findings = append(findings, attribute(node.Name, checkNode, fail(device.UUID+" went out of service during the test, and has come back", "the node's log says why"))...)
			}
		}
	}
	return findings
}

// Unreachable is the finding about a cluster that is named and does not answer.
func Unreachable(err error) []job.Finding {
	return attribute("", checkCluster, fail(err.Error(),
		"see that `muster coordinator` runs at that address, that a firewall passes its port and the next, and that the token is its own"))
}

// Empty is the finding about a cluster with no node to check.
func Empty() []job.Finding {
	return attribute("", checkCluster, fail("the coordinator answers, and has no node", "run `muster node --join HOST:PORT` on each host"))
}
