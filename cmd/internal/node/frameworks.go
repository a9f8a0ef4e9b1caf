package node

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
)

const (
	// contextAllowance is what a process holds outside its framework's allocator: its CUDA context and libraries.
	contextAllowance = 1 << 30
	// jaxDefaultFraction of a GPU is what JAX takes at once unless told otherwise.
	jaxDefaultFraction = 0.75
)

func (a *attempt) master() (address, port string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.assignment.Gang[0].Address, strconv.Itoa(a.masterPort)
}

func (a *attempt) addTorchrunVariables(env environment, local int) {
	rank, size := strconv.Itoa(a.member.FirstRank+local), strconv.Itoa(a.assignment.Size())
	address, port := a.master()
	maps.Copy(env, environment{
		"RANK": rank, "WORLD_SIZE": size,
		"ROLE_NAME": "default", "ROLE_RANK": rank, "ROLE_WORLD_SIZE": size,
		"LOCAL_RANK": strconv.Itoa(local), "LOCAL_WORLD_SIZE": strconv.Itoa(a.member.Grant.Ranks),
		"GROUP_RANK": strconv.Itoa(a.index), "NODE_RANK": strconv.Itoa(a.index), "GROUP_WORLD_SIZE": strconv.Itoa(len(a.assignment.Gang)),
		"MASTER_ADDR": address, "MASTER_PORT": port,
		"TORCHELASTIC_RUN_ID":        a.id.Job,
		"TORCHELASTIC_RESTART_COUNT": strconv.Itoa(a.assignment.Restarts),
		"TORCHELASTIC_MAX_RESTARTS":  strconv.Itoa(a.spec().MaxRestarts),
		"TORCHELASTIC_ERROR_FILE":    a.errorFile(a.member.FirstRank + local),
		// Rank 0 must serve the store itself: there is no agent to.
		"TORCHELASTIC_USE_AGENT_STORE": "False",
	})
	if a.spec().VirtualLocalRank {
		env["LOCAL_RANK"] = "0"
	}
	env.fallBack("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
	env.fallBack("PYTHONUNBUFFERED", "1")
	if a.member.Grant.Ranks > 1 {
		env.fallBack("OMP_NUM_THREADS", "1")
	}
}

// addJAXVariables passes for Slurm, which JAX detects. Other libraries react to that too, so a job must ask for it.
func (a *attempt) addJAXVariables(env environment, local int) {
	address, port := a.master()
	jobNumber, _, _ := strings.Cut(a.id.Job, ".")
	maps.Copy(env, environment{
		"JAX_COORDINATOR_ADDRESS": net.JoinHostPort(address, port),
		"SLURM_JOB_ID":            jobNumber, "SLURM_STEP_NODELIST": address,
		"SLURM_NTASKS": env["WORLD_SIZE"], "SLURM_PROCID": env["RANK"], "SLURM_LOCALID": env["LOCAL_RANK"],
	})
	// Left to itself, JAX would take the one GPU that has the rank's local number.
	var devices []string
	grant := a.member.Grant
	for gpu := range grant.GPUs {
		if gpu%grant.Ranks == local || gpu == grant.GPUOf(local) {
			devices = append(devices, strconv.Itoa(gpu))
		}
	}
	if a.spec().VirtualLocalRank && len(devices) > 0 {
		devices = []string{"0"}
	}
	env.fallBack("JAX_LOCAL_DEVICE_IDS", strings.Join(devices, ","))
}

// capAllocators keeps PyTorch and JAX within the rank's part of its GPU, so that they
// raise their own out-of-memory errors before the node has to end the job.
func (a *attempt) capAllocators(env environment, local int) {
	grant := a.member.Grant
	uuid := grant.GPUs[grant.GPUOf(local)].UUID
	gpus := a.node.config.GPUs
	total := gpus[slices.IndexFunc(gpus, func(gpu inventory.GPU) bool { return gpu.UUID == uuid })].Memory
	share := a.rankShare().Memory
	fraction := float64(max(share-contextAllowance, share/4)) / float64(total)
	text := strconv.FormatFloat(fraction, 'f', 6, 64)

	sharer := a.spec().SharesGPU()
	if _, formerName := env["XLA_PYTHON_CLIENT_MEM_FRACTION"]; !formerName && (sharer || fraction < jaxDefaultFraction) {
		env.fallBack("XLA_CLIENT_MEM_FRACTION", text)
	}
	const variable, option = "PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:"
	own, set := env[variable]
	// An empty value is the way out for a PyTorch that is too old to know the option.
	if options := cmp.Or(own, env["PYTORCH_ALLOC_CONF"]); sharer && (own != "" || !set) && !strings.Contains(options, option) {
		env[variable] = strings.TrimPrefix(options+","+option+text, ",")
	}
}
