// Package cli is the command line, with one file for each verb.
package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-gpu/muster/cmd/internal/node"
	"github.com/muster-gpu/muster/job"
)

const exitUsage = 2

// Muster runs the muster command, and returns its exit code.
func Muster() int { return execute(musterCommand()) }

func musterCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster COMMAND",
		Short: "Muster turns a handful of GPU hosts into one machine",
		Example: `  muster example kmeans && muster run --local 2 -f kmeans/job.yaml
  muster coordinator                    # on one host
  muster node --join head               # on every host
  muster run -N 2 --gpus-per-node 8 -- python train.py`,
		Args: verbArgument,
		RunE: func(root *cobra.Command, args []string) error {
			if slices.Contains(args, "--version") {
				return printVersion(false)
			}
			return root.Help()
		},
		// So that a mistyped verb is reported before its flags are.
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
	}
	for _, group := range []struct {
		title string
		verbs []*cobra.Command
	}{
		{"Jobs:", []*cobra.Command{
			runCommand(), jobsCommand(), statusCommand(), logsCommand(), waitCommand(), fetchCommand(), cancelCommand(),
			signalCommand(), execCommand(), benchCommand(), exampleCommand(), schemaCommand(),
		}},
		{"Cluster:", []*cobra.Command{coordinatorCommand(), nodeCommand(), nodesCommand(), drainCommand(), undrainCommand(), loginCommand(), backupCommand(), restoreCommand()}},
		{"Insight:", []*cobra.Command{topCommand(), dashboardCommand(), metricsTokenCommand(), doctorCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, verb := range group.verbs {
			verb.GroupID = group.title
			root.AddCommand(verb)
		}
	}
	help := helpCommand()
	root.SetHelpCommand(help)
	root.AddCommand(versionCommand(), completionCommand(), help)
	return root
}

// Node runs `muster node` as a program of its own.
func Node() int { return execute(nodeCommand()) }

// Coordinator runs `muster coordinator` as a program of its own.
func Coordinator() int { return execute(coordinatorCommand()) }

// exitError ends the program with a code of its own. Its message may be empty.
type exitError struct {
	code    int
	message string
}

func (e *exitError) Error() string { return e.message }

func usageErrorf(format string, args ...any) error {
	return &job.InvalidError{Err: fmt.Errorf(format, args...)}
}

// configure gives root and all its verbs the same manners.
func configure(root *cobra.Command) {
	cobra.EnableCommandSorting = false
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(explainFlagError)
	root.SetHelpFunc(showHelp)
	explainArgumentCounts(root)
	root.SilenceErrors, root.SilenceUsage = true, true
	// torchrun takes its flags in both spellings, and job files use the other one.
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
}

func execute(root *cobra.Command) int {
	node.RunIfChild()
	configure(root)
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd) {
		addCompletions(root)
	}
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	verb, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if message := strings.TrimSpace(err.Error()); message != "" {
		say("%s", message)
	}
	if !parsed {
		fmt.Fprintf(os.Stderr, "Run `%s --help` for usage.\n", verb.CommandPath())
		return exitUsage
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if _, invalid := errors.AsType[*job.InvalidError](err); invalid {
		return exitUsage
	}
	return job.ExitOther
}

// jobArguments demands a job's id, or with several set, any number above none.
func jobArguments(several bool) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("which job? `muster jobs -a` lists their ids")
		case len(args) > 1 && !several:
			return fmt.Errorf("one job at a time, not %d", len(args))
		}
		return nil
	}
}
