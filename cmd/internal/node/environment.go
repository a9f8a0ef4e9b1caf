package node

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
)

// environment is a set of variables under construction.
type environment map[string]string

func (e environment) add(variables []string, keep func(name string) bool) {
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); name != wire.TokenVariable && keep(name) {
			e[name] = value
		}
	}
}

func (e environment) fallBack(name, value string) {
	if _, set := e[name]; !set && value != "" {
		e[name] = value
	}
}

func (e environment) list() []string {
	list := make([]string, 0, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) {
		list = append(list, name+"="+e[name])
	}
	return list
}

func everything(string) bool { return true }

// fromNode reports whether ranks take a variable from their node when the job does not set it.
func fromNode(name string) bool {
	return slices.Contains(wire.LoginVariables, name) || slices.Contains([]string{"PATH", "LD_LIBRARY_PATH", "LANG", "CUDA_HOME"}, name) ||
		strings.HasPrefix(name, "NCCL_") || strings.HasPrefix(name, "GLOO_") || strings.HasPrefix(name, "MUSTER_LIB") || name == "MUSTER_CACHE_DIR"
}

// useNetwork points NCCL and Gloo at the data interface, unless they have been told otherwise.
func (n *Node) useNetwork(env environment) {
	// The same in all of a node's processes, or NCCL would not use NVLink between them.
	env["NCCL_HOSTID"] = n.id
	if n.network.iface != "" {
		env.fallBack("NCCL_SOCKET_IFNAME", "="+n.network.iface) // without "=", eth1 also matches eth10
		env.fallBack("GLOO_SOCKET_IFNAME", n.network.iface)
	}
}

// workerEnvironment shows a worker all the node's GPUs, so that NCCL can reach its neighbours.
func (n *Node) workerEnvironment() []string {
	env := environment{}
	env.add(os.Environ(), everything)
	n.useNetwork(env)
	n.showAllGPUs(env)
	env["MUSTER_NODE"] = n.config.Name
	return env.list()
}

func (n *Node) showAllGPUs(env environment) {
	var uuids []string
	for _, gpu := range n.config.GPUs {
		uuids = append(uuids, gpu.UUID)
	}
	env["CUDA_VISIBLE_DEVICES"] = strings.Join(uuids, ",")
}

func (a *attempt) ranksShareGPUs() bool {
	grant := a.member.Grant
	return len(grant.GPUs) > 0 && grant.Ranks > len(grant.GPUs)
}

func (a *attempt) rankEnvironment(local int) environment {
	n, spec, number := a.node, a.spec(), a.member.FirstRank+local
	env := environment{}
	env.add(os.Environ(), fromNode)
	env.add(a.assignment.Env, everything)
	n.useNetwork(env)
	maps.Copy(env, environment{
		"PWD":                 a.workDir(),
		"MUSTER_JOB_ID":       a.id.Job,
		"MUSTER_NODE":         n.config.Name,
		"MUSTER_ATTEMPT":      strconv.Itoa(a.id.Number),
		"MUSTER_OUTPUT_DIR":   a.outputDir(number),
		rendezvous.EnvAddress: a.rendezvous.Address(number),
	})
	if _, index, isElement := strings.Cut(a.id.Job, "."); isElement {
		env["MUSTER_ARRAY_INDEX"] = index
	}
	a.showGPUs(env, local)
	a.addTorchrunVariables(env, local)
	if spec.JAX {
		a.addJAXVariables(env, local)
	}
	return env
}

// showGPUs gives a rank the job's GPUs on this node, and no others.
func (a *attempt) showGPUs(env environment, local int) {
	grant := a.member.Grant
	env["CUDA_VISIBLE_DEVICES"], env["MUSTER_DEVICE"] = "", grant.DeviceOf(local)
	if len(grant.GPUs) == 0 {
		return
	}
	var uuids []string
	for _, gpu := range grant.GPUs {
		uuids = append(uuids, gpu.UUID)
	}
	if a.spec().VirtualLocalRank {
		uuids, env["MUSTER_DEVICE"] = []string{uuids[grant.GPUOf(local)]}, grant.DeviceOf(0)
	}
	env["CUDA_VISIBLE_DEVICES"] = strings.Join(uuids, ",")
	if a.ranksShareGPUs() {
		// NCCL refuses two ranks of one host on one GPU.
		env["NCCL_HOSTID"] = a.node.id + "-" + strconv.Itoa(local)
	}
	a.capAllocators(env, local)
}

// adviseOnOverrides says which of the job's own variables its ranks will not get.
func (a *attempt) adviseOnOverrides() {
	given := environment{}
	given.add(a.assignment.Env, func(name string) bool { return !wire.Inheritable(name) })
	if len(given) == 0 || a.index > 0 {
		return
	}
	final := a.rankEnvironment(0)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if final[name] != given[name] {
			a.advise("the job's value of " + name + " is ignored: Muster sets it for each rank")
		}
	}
}
