package doctor

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/job"
)

// judgeNetwork blames as few nodes as explain every failed connection.
func judgeNetwork(checkups []job.Checkup) (findings []job.Finding) {
	if len(checkups) < 2 {
		return nil
	}
	// failed[from][to] says why, for the connections that no finding covers yet.
	failed := map[string]map[string]string{}
	for _, checkup := range checkups {
		failed[checkup.Node] = maps.Clone(checkup.Unreached)
	}
	rest := slices.Clone(checkups)
	for {
		worst := mostCutOff(rest, failed)
		if worst < 0 {
			break
		}
		findings = append(findings, filed(rest[worst].Node, checkNetwork, cutOff(&rest[worst], failed))...)
		delete(failed, rest[worst].Node)
		for _, unreached := range failed {
			delete(unreached, rest[worst].Node)
		}
		rest = slices.Delete(rest, worst, worst+1)
	}
	for _, checkup := range rest {
		if len(rest) > 1 {
			findings = append(findings, filed(checkup.Node, checkNetwork, ok("connects both ways with "+counted(len(rest)-1, "other node")))...)
		}
	}
	return findings
}

// mostCutOff returns the node with the most failed connections, or -1 if none has any. Those
// to a node weigh a little more, since a firewall or a wrong address is mostly the listener's.
func mostCutOff(checkups []job.Checkup, failed map[string]map[string]string) int {
	weights := map[string]int{}
	for from, unreached := range failed {
		for to := range unreached {
			weights[from] += 2
			weights[to] += 3
		}
	}
	worst, most := -1, 0
	for i, checkup := range checkups {
		if weights[checkup.Node] > most {
			worst, most = i, weights[checkup.Node]
		}
	}
	return worst
}

func cutOff(node *job.Checkup, failed map[string]map[string]string) job.Finding {
	inbound := map[string]string{}
	for from, unreached := range failed {
		if why, found := unreached[node.Node]; found {
			inbound[from] = why
		}
	}
	var parts []string
	if len(inbound) > 0 {
		parts = append(parts, fmt.Sprintf("cannot be reached at %s from %s", node.Address, withCauses(inbound)))
	}
	if outbound := failed[node.Node]; len(outbound) > 0 {
		parts = append(parts, "cannot reach "+withCauses(outbound))
	}
	advice := "let the nodes' firewalls pass all TCP between them, since NCCL picks its own ports; " +
		"if they share no network at that address, restart the node with a --data-interface that they do share"
	if address, err := netip.ParseAddrPort(node.Address); err == nil && address.Addr().IsLoopback() && len(inbound) > 0 {
		advice = "other hosts cannot reach a loopback address: restart the node with --advertise IP or --data-interface NAME"
	}
	return fail(strings.Join(parts, ", and "), advice)
}

func withCauses(why map[string]string) string {
	return fmt.Sprintf("%s (%s)", some(slices.Sorted(maps.Keys(why))), strings.Join(slices.Compact(slices.Sorted(maps.Values(why))), "; "))
}
