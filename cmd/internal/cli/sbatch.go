package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/cmd/internal/cli/cmdline"
	"github.com/muster-gpu/muster/cmd/internal/cli/slurm"
	"github.com/muster-gpu/muster/internal/lazy"
	"github.com/muster-gpu/muster/job"
)

// checkSbatch refuses a script whose #SBATCH lines ask for nodes, tasks, GPUs or an array of which the job says nothing.
// As with sbatch, a flag wins over the script. command is what the command line ends with.
func (o *runOptions) checkSbatch(spec *job.Spec, command []string) error {
	script := slurm.Find(spec)
	if script == nil {
		return nil
	}
	asked := script.Translate()
	given := map[string]bool{
		"nnodes":         o.Given("nnodes") || spec.Nodes > 0 && o.Local == 0 || o.Local >= asked.Nodes,
		"gpus_per_node":  spec.GPUsPerNode != nil || spec.NeedsGPU(),
		"array":          spec.Elements() != nil,
		"nproc_per_node": spec.ProcsPerNode != 0, "cpus_per_rank": spec.CPUsPerRank > 0, "memory": spec.Memory > 0,
		"time": spec.Time > 0, "name": spec.Name != "", "chdir": spec.Chdir != "" || spec.Upload != "", "no_requeue": spec.NoRequeue,
	}
	if given["nnodes"] {
		script.SetNodes(max(spec.Nodes, 1))
		asked = script.Translate()
	}
	ranks := max(spec.ProcsPerNode, 1) // on each node
	if spec.ProcsPerNode <= 0 && spec.GPUsPerNode != nil {
		ranks = max(*spec.GPUsPerNode, 1)
	}
	var lacking []string
	if asked.Nodes > 1 && !given["nnodes"] {
		lacking = append(lacking, strconv.Itoa(asked.Nodes)+" nodes")
	}
	if asked.Tasks > ranks && !given["nproc_per_node"] {
		lacking = append(lacking, strconv.Itoa(asked.Tasks)+" tasks on each node")
		if tasks := (slurm.Setting{Key: "nproc_per_node", Value: strconv.Itoa(asked.Tasks)}); given["gpus_per_node"] && !slices.Contains(asked.Settings, tasks) {
			asked.Settings = append(asked.Settings, tasks)
		}
	}
	if asked.GPUs && !given["gpus_per_node"] {
		lacking = append(lacking, "GPUs")
	}
	if asked.Array && !given["array"] {
		lacking = append(lacking, "an array")
	}
	if lacking == nil && script.StartsMPI && !spec.NoMPI && max(spec.Nodes, spec.MaxNodes, ranks) > 1 {
		return cmdline.UsageErrorf("%s calls mpirun, and each rank runs the script, so each would do the whole computation. "+
			"Take mpirun and its options out of it: the ranks are already one MPI job. To run it as it is, add --mpi none.", script.Name)
	}
	if lacking == nil {
		return nil
	}
	line := slices.Clone(os.Args[1 : len(os.Args)-len(command)])
	line = slices.DeleteFunc(line, func(arg string) bool { return arg == "--" })
	for _, setting := range asked.Settings {
		switch {
		case given[setting.Key]:
		case setting.Key == "nnodes" && o.Local > 0:
			line = append(withoutFlag(line, "--local"), "--local", strconv.Itoa(asked.Nodes))
		case setting.Key == "no_requeue":
			line = append(line, "--no-requeue")
		default:
			line = append(line, "--"+strings.ReplaceAll(setting.Key, "_", "-"), setting.Value)
		}
	}
	if len(command) > 0 {
		line = slices.Concat(line, []string{"--"}, command)
	}
	likeness := "This means the same"
	if asked.Rounded {
		likeness = "It gives each node the same number of ranks and GPUs, so this is rounded up"
	}
	message := fmt.Sprintf("the #SBATCH lines of %s ask for %s, and Muster goes by its flags alone. %s:\n\n  muster %s\n\n",
		script.Name, strings.Join(lacking, " and "), likeness, shellLine(line))
	if len(asked.Omitted) > 0 {
		message += "It leaves out " + strings.Join(asked.Omitted, ", ") + ". "
	}
	return cmdline.UsageErrorf("%sEach rank runs the script, as under srun, so take any srun or mpirun out of it.", message)
}

// withoutFlag removes each use of a flag that takes a value.
func withoutFlag(args []string, flag string) (kept []string) {
	for i := 0; i < len(args); i++ {
		if args[i] == flag {
			i++
		} else if !strings.HasPrefix(args[i], flag+"=") {
			kept = append(kept, args[i])
		}
	}
	return kept
}

var plainWord = lazy.Regexp(`^[\w%+,./:=@-]+$`)

// shellLine joins words so that a shell reads them back as they are.
func shellLine(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord().MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
