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
	var uuids []string
	for _, gpu := range n.config.GPUs {
		uuids = append(uuids, gpu.UUID)
	}
	env["CUDA_VISIBLE_DEVICES"] = strings.Join(uuids, ",")
	return env.list()
}

func (a *attempt) ranksShareGPUs() bool {
	grant := a.member.Grant
	return len(grant.GPUs) > 0 && grant.Ranks > len(grant.GPUs)
}

func (a *attempt) rankEnvironment(local int) []string {
	n, grant := a.node, a.member.Grant
	env := environment{}
	env.add(os.Environ(), fromNode)
	env.add(a.assignment.Env, everything)
	n.useNetwork(env)
	if a.ranksShareGPUs() {
		// NCCL refuses two ranks of one host on one GPU.
		env["NCCL_HOSTID"] = n.id + "-" + strconv.Itoa(local)
	}
	var uuids []string
	for _, gpu := range grant.GPUs {
		uuids = append(uuids, gpu.UUID)
	}
	maps.Copy(env, environment{
		"CUDA_VISIBLE_DEVICES": strings.Join(uuids, ","),
		"MUSTER_JOB_ID":        a.id.Job,
		"MUSTER_NODE":          n.config.Name,
		"MUSTER_ATTEMPT":       strconv.Itoa(a.id.Number),
		"MUSTER_DEVICE":        grant.DeviceOf(local),
		rendezvous.EnvAddress:  a.rendezvous.Address(a.member.FirstRank + local),
	})
	if dir := a.spec().Chdir; dir != "" {
		env["PWD"] = dir
	}
	a.addTorchrunVariables(env, local)
	return env.list()
}

func (a *attempt) addTorchrunVariables(env environment, local int) {
	rank, size := strconv.Itoa(a.member.FirstRank+local), strconv.Itoa(a.assignment.Size())
	a.mu.Lock()
	masterPort := a.masterPort
	a.mu.Unlock()
	maps.Copy(env, environment{
		"RANK": rank, "WORLD_SIZE": size,
		"ROLE_NAME": "default", "ROLE_RANK": rank, "ROLE_WORLD_SIZE": size,
		"LOCAL_RANK": strconv.Itoa(local), "LOCAL_WORLD_SIZE": strconv.Itoa(a.member.Grant.Ranks),
		"GROUP_RANK": strconv.Itoa(a.index), "NODE_RANK": strconv.Itoa(a.index), "GROUP_WORLD_SIZE": strconv.Itoa(len(a.assignment.Gang)),
		"MASTER_ADDR": a.assignment.Gang[0].Address, "MASTER_PORT": strconv.Itoa(masterPort),
		"TORCHELASTIC_RUN_ID":        a.id.Job,
		"TORCHELASTIC_RESTART_COUNT": strconv.Itoa(a.assignment.Restarts),
		"TORCHELASTIC_MAX_RESTARTS":  strconv.Itoa(a.spec().MaxRestarts),
		"TORCHELASTIC_ERROR_FILE":    a.errorFile(a.member.FirstRank + local),
		// Rank 0 must serve the store itself: there is no agent to.
		"TORCHELASTIC_USE_AGENT_STORE": "False",
	})
	env.fallBack("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
	env.fallBack("PYTHONUNBUFFERED", "1")
	if a.member.Grant.Ranks > 1 {
		env.fallBack("OMP_NUM_THREADS", "1")
	}
}
