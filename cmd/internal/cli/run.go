package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

type runOptions struct {
	launch
	file, out      string
	params, inputs []assignment
	check          bool
}

func runCommand() *cobra.Command {
	var options runOptions
	verb := &cobra.Command{
		Use:   "run [flags] {-- COMMAND [ARG]... | -f job.yaml}",
		Short: "Run a command or a kernel job",
		Long: `Run a command, with a process for each rank, or the kernel job of a job file.

Attached, it shows the ranks' output and exits with the code of the rank that failed first, with 2 for a bad command line or job, or with 125 for any other failure. Ctrl-C cancels the job with its grace, and a second one kills it.

Each flag that describes the job is also a key of the job file, with _ for -. A flag overrides the file.`,
		Example: `  muster run -N 2 --gpus-per-node 8 -- python train.py
  muster run --local 2 -f kmeans/job.yaml --out results
  muster run -d --gpu-memory 10G -- python evaluate.py`,
		DisableFlagsInUseLine: true,
		RunE: func(verb *cobra.Command, command []string) error {
			// It would run the program true, and succeed.
			if len(command) > 1 && verb.ArgsLenAtDash() < 0 && (command[0] == "true" || command[0] == "false") {
				return usageErrorf("%q would be the command: a switch takes no value, or one after =, as in --preemptible=%[1]s", command[0])
			}
			spec, err := options.spec(command)
			if err != nil {
				return err
			}
			if options.check {
				return options.checkJob(verb.Context(), spec)
			}
			if options.detach && verb.Flags().Changed("out") {
				return usageErrorf("a detached job writes nothing here; give --out to `muster fetch` once it has ended")
			}
			writes := verb.Flags().Changed("out") && spec.Kernel == nil || spec.Kernel != nil && len(spec.Kernel.Outputs) > 0
			if writes && !options.detach {
				if err := checkWritable(options.out); err != nil {
					return usageErrorf("--out: %w", err)
				}
			}
			return options.run(spec, func(ctx context.Context, c *client.Client, ended *job.Status) error {
				// A local cluster will not be there for `muster fetch`, so a command's outputs are taken unasked.
				if spec.Kernel == nil && (writes || options.local > 0) || writes && ended.State == job.Succeeded {
					return options.collect(ctx, c, ended.ID)
				}
				return nil
			})
		},
	}
	flags := verb.Flags()
	flags.SetInterspersed(false) // what follows the command's name is the command's
	flags.StringVarP(&options.file, "file", "f", "", "read the job from `FILE`, or from a folder's job.yaml")
	flags.Var(assignments(&options.params, "PARAM=VALUE"), "set", "change a param of a kernel job")
	flags.Var(assignments(&options.inputs, "ARRAY=FILE"), "input", "read an array of a kernel job from another file")
	flags.StringVar(&options.out, "out", ".", "write the job's outputs under `DIR`")
	flags.BoolVar(&options.check, "check", false, "validate the job, read its inputs and compile its kernels here, and run nothing")
	flags.BoolVarP(&options.detach, "detach", "d", false, "print the job's id and return")
	options.register(flags, map[string]string{"nnodes": "N", "env": "e"}, func(string) bool { return true })
	registerTorchrunFlags(flags)
	return verb
}

func (o *runOptions) spec(command []string) (spec *job.Spec, err error) {
	spec = &job.Spec{}
	if o.file != "" {
		if spec, err = loadJob(o.file); err != nil {
			return nil, err
		}
	} else if len(command) == 0 {
		return nil, usageErrorf("nothing to run: give a command after --, or a job file with -f")
	} else if extension := filepath.Ext(command[0]); extension == ".yaml" || extension == ".yml" {
		return nil, usageErrorf("%s is a job file, so write `muster run -f %[1]s`", command[0])
	}
	if len(command) > 0 {
		spec.Command, spec.CommandDir = command, ""
	}
	if spec.Kernel == nil && len(o.params)+len(o.inputs) > 0 {
		return nil, usageErrorf("--set and --input are for kernel jobs, and this job is a command")
	}
	for _, param := range o.params {
		if err := spec.Kernel.SetParam(param.name, param.value); err != nil {
			return nil, err
		}
	}
	for _, input := range o.inputs {
		if err := spec.Kernel.SetInput(input.name, input.value); err != nil {
			return nil, err
		}
	}
	return spec, nil
}

// loadJob takes a folder, such as an example's, for the job.yaml in it.
func loadJob(path string) (*job.Spec, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "job.yaml")
	}
	return job.Load(path)
}

// collect fetches the outputs, and if they cannot be written, sees to it that they are not lost.
func (o *runOptions) collect(ctx context.Context, c *client.Client, id string) error {
	_, err := fetch(ctx, c, id, o.out)
	if err == nil {
		return nil
	}
	if o.local == 0 {
		return fmt.Errorf("job %s has ended, but its outputs were not written: %w; get them with `muster fetch %s --out DIR`", id, err, id)
	}
	rescue, rescueErr := os.MkdirTemp("", "muster-outputs-")
	if rescueErr == nil {
		_, rescueErr = c.Fetch(ctx, id, rescue)
	}
	if rescueErr != nil {
		return fmt.Errorf("write the job's outputs: %w", errors.Join(err, rescueErr, os.RemoveAll(rescue)))
	}
	return fmt.Errorf("write the job's outputs: %w; they are in %s instead", err, rescue)
}
