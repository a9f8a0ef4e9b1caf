package cli

import "github.com/spf13/cobra"

// checkingCommands are the verbs that look for faults in a cluster.
func checkingCommands() []*cobra.Command { return []*cobra.Command{doctorCommand()} }
