// Package environment works out the variables of ranks and device workers. It reads nothing
// from the system: the result depends only on a description of the node and of the attempt.
//
// A rank's variables come in three layers, each overriding the one before: a few of the node's,
// the job's own, and those that Muster sets. visible.go has the ones that name GPUs,
// nccl.go those for NCCL, frameworks.go those for PyTorch and JAX, and memory.go those that hold them to a share of a GPU.
package environment

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/cmd/internal/node/rank"
	"github.com/muster-gpu/muster/internal/environ"
	"github.com/muster-gpu/muster/internal/ncclconf"
	"github.com/muster-gpu/muster/internal/rendezvous"
)

// Node is all that an environment depends on of the node.
type Node struct {
	ID, Name  string
	Interface string // for the ranks' traffic; empty if it is not known
	GPUs      []inventory.GPU
	Environ   []string // the daemon's own variables
	// SharedHost, if set, is a name that the node shares with others on its host, none of which has any of its GPUs.
	SharedHost string

	// These are only for the ranks of one attempt.
	Client    Client
	Numbering Numbering
}

// Variables holds values by name. The cluster's token is never among them.
type Variables map[string]string

func (env Variables) add(entries []string, keep func(name string) bool) {
	for _, entry := range entries {
		if name, value, _ := strings.Cut(entry, "="); name != environ.TokenVariable && keep(name) {
			env[name] = value
		}
	}
}

func (env Variables) setDefault(name, value string) {
	if _, set := env[name]; !set && value != "" {
		env[name] = value
	}
}

// List returns NAME=value entries, sorted by name.
func (env Variables) List() (list []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

func everything(string) bool { return true }

// fromNode reports whether ranks take a variable from their node when the job does not set it.
func fromNode(name string) bool {
	return slices.Contains(environ.LoginVariables, name) || slices.Contains([]string{"PATH", "LD_LIBRARY_PATH", "LANG", "CUDA_HOME"}, name) ||
		strings.HasPrefix(name, "NCCL_") || strings.HasPrefix(name, "GLOO_") || strings.HasPrefix(name, "MUSTER_LIB") || name == "MUSTER_CACHE_DIR"
}

// Worker returns a device worker's variables. It sees all the node's GPUs, so that NCCL can reach its neighbours.
func (n Node) Worker() []string {
	env := Variables{}
	env.add(n.Environ, everything)
	env["NCCL_HOSTID"], env[ncclconf.DefaultsVariable] = n.ncclHost(), strings.Join(n.addNCCLDefaults(env, nil), ",")
	n.ShowAllGPUs(env)
	env["MUSTER_NODE"] = n.Name
	return env.List()
}

// Helper returns the variables of a process of Muster's own that works on an attempt's GPUs, and sees no others.
func (n Node) Helper(g *rank.Group) []string {
	env := Variables{}
	env.add(n.Environ, everything)
	var uuids []string
	for _, gpu := range g.Grant.GPUs {
		uuids = append(uuids, gpu.UUID)
	}
	env["CUDA_VISIBLE_DEVICES"] = strings.Join(uuids, ",")
	return env.List()
}

// Rank returns the variables of a rank that is a process.
func (n Node) Rank(g *rank.Group, local int) Variables {
	env := Variables{}
	env.add(n.Environ, fromNode)
	env.add(g.Env, everything)
	n.configureNCCL(env, g, local)
	env.setDefault("GLOO_SOCKET_IFNAME", n.Interface)
	maps.Copy(env, Variables{
		"PWD":                 g.WorkDir(),
		"MUSTER_JOB_ID":       g.Attempt.Job,
		"MUSTER_NODE":         n.Name,
		"MUSTER_ATTEMPT":      strconv.Itoa(g.Attempt.Number),
		"MUSTER_OUTPUT_DIR":   g.OutputDir(g.FirstRank + local),
		rendezvous.EnvAddress: g.Rendezvous[local],
	})
	if _, index, isElement := strings.Cut(g.Attempt.Job, "."); isElement {
		env["MUSTER_ARRAY_INDEX"] = index
		env.setDefault("SLURM_ARRAY_TASK_ID", index) // or every element of a script from Slurm would do the same work
	}
	if g.Work.Command.Upload != "" {
		env[environ.UploadVariable] = g.WorkDir()
	}
	if g.Attempt.Number > 0 {
		env["MUSTER_RESUME_DIR"] = g.ResumeDir()
	}
	n.Client.addTo(env)
	n.showGPUs(env, g, local)
	n.capAllocators(env, g, local)
	addTorchrunVariables(env, g, local)
	if g.Work.Command.JAX {
		addJAXVariables(env, g, local)
	}
	return env
}

func ranksShareGPUs(g *rank.Group) bool {
	return len(g.Grant.GPUs) > 0 && g.Grant.Ranks > len(g.Grant.GPUs)
}

// Advice returns what a user would not expect of the ranks' variables. Only the gang's first node gives any.
func (n Node) Advice(g *rank.Group) (advice []string) {
	if g.Index > 0 {
		return nil
	}
	if ranksShareGPUs(g) {
		advice = append(advice, "ranks share a GPU, so NCCL will treat each as a host of its own and use sockets, which is slow; "+
			`among ranks that are all on one GPU, Muster's own collectives and its PyTorch backend "muster" need no NCCL`)
	}
	given, final := Variables{}, n.Rank(g, 0)
	if warning := n.adviseOnShare(final, g); warning != "" {
		advice = append(advice, warning)
	}
	given.add(g.Env, func(name string) bool { return !environ.Inheritable(name) })
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if final[name] != given[name] {
			advice = append(advice, "the job's value of "+name+" is ignored: Muster sets it for each rank")
		}
	}
	return advice
}
