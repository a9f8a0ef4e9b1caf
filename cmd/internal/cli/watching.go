package cli

import "github.com/spf13/cobra"

// watchingCommands are the verbs that show a cluster live.
func watchingCommands() []*cobra.Command {
	return []*cobra.Command{topCommand(), dashboardCommand(), metricsTokenCommand()}
}
