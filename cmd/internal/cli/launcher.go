package cli

import "github.com/spf13/cobra"

// launcherCommands are the verbs that reach into a running job.
func launcherCommands() []*cobra.Command { return []*cobra.Command{signalCommand(), execCommand()} }
