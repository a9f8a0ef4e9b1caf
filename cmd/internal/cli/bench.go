package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/job"
)

func benchCommand() *cobra.Command {
	var options launch
	config, collectives := job.DefaultBench(""), job.BenchCollectives()
	verb := &cobra.Command{
		Use:   "bench COLLECTIVE",
		Short: "Measure a collective across the cluster",
		Long: `Measure a collective, as a job, and check every result. The short flags and the columns are those of nccl-tests.

The collectives: ` + strings.Join(collectives, ", ") + ".",
		Example: `  muster bench allreduce -N 2 --device gpu -b 8 -e 256M -f 2
  muster bench broadcast --local 2 --json`,
		ValidArgs: collectives,
		RunE: func(verb *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usageErrorf("name one collective: %s", strings.Join(collectives, ", "))
			}
			config.Collective = args[0]
			changed := verb.Flags().Changed
			if changed("stepbytes") && !changed("stepfactor") {
				config.StepFactor = 1
			}
			if !changed("maxbytes") {
				config.MaxBytes = max(config.MaxBytes, config.MinBytes)
			}
			if !changed("minbytes") {
				config.MinBytes = min(config.MinBytes, config.MaxBytes)
			}
			return options.run(&job.Spec{Bench: &config}, func(ctx context.Context, c *client.Client, ended *job.Status) error {
				if !options.mute || ended.State != job.Succeeded {
					return nil
				}
				report, err := c.BenchReport(ctx, ended.ID)
				if err != nil {
					return err
				}
				return printJSON(report)
			})
		},
	}
	flags := verb.Flags()
	flags.VarP(into(&config.MinBytes, "SIZE", bytesize.Parse), "minbytes", "b", "the first size (default "+bytesize.Format(config.MinBytes)+")")
	flags.VarP(into(&config.MaxBytes, "SIZE", bytesize.Parse), "maxbytes", "e", "the last size (default "+bytesize.Format(config.MaxBytes)+")")
	flags.IntVarP(&config.StepFactor, "stepfactor", "f", config.StepFactor, "multiply the size by `N` at each step")
	flags.VarP(into(&config.StepBytes, "SIZE", bytesize.Parse), "stepbytes", "i", "add this much at each step instead")
	flags.IntVarP(&config.Iterations, "iters", "n", config.Iterations, "time `N` calls at each size")
	flags.IntVarP(&config.Warmup, "warmup-iters", "w", config.Warmup, "make `N` calls before timing")
	flags.StringVarP(&config.Op, "op", "o", config.Op, "the reduction `OP`: sum, prod, min, max, avg or all")
	flags.VarP(into(&config.Type, "TYPE", func(text string) (dtype.Type, error) {
		if config.AllTypes = text == job.BenchAll; config.AllTypes {
			return config.Type, nil
		}
		return dtype.Parse(text)
	}), "datatype", "d", "the element type, or all (default "+config.Type.String()+")")
	flags.VarP(into(&config.Root, "RANK", func(text string) (int, error) {
		if text == job.BenchAll {
			return job.EveryRoot, nil
		}
		return strconv.Atoi(text)
	}), "root", "r", "the root's rank, or all or -1 for each in turn (default 0)")
	flags.IntVarP(&config.Checks, "check", "c", config.Checks, "check the results of `N` calls at each size")
	flags.BoolVar(&options.mute, "json", false, "print JSON")
	flags.BoolVar(&options.detach, "detach", false, "print the job's id and return; its log will hold the table")
	options.register(flags, map[string]string{"nnodes": "N"}, func(key string) bool {
		return !slices.Contains([]string{"recover", "chdir", "upload", "pty", "jax", "virtual_local_rank", "array", "array_args"}, key)
	})
	return verb
}
