package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/cmd/internal/version"
	"github.com/muster-gpu/muster/internal/wire"
)

func versionCommand() *cobra.Command {
	verb := &cobra.Command{Use: "version", Short: "Show which build this is", Example: "  muster version", Args: cobra.NoArgs}
	asJSON := registerJSON(verb)
	verb.RunE = func(*cobra.Command, []string) error {
		build := struct {
			Version  string `json:"version"`
			Protocol int    `json:"protocol"`
			Go       string `json:"go"`
		}{version.String(), wire.Protocol, runtime.Version()}
		if *asJSON {
			return printJSON(build)
		}
		_, err := fmt.Printf("muster %s, protocol %d, built with %s\n", build.Version, build.Protocol, build.Go)
		return err
	}
	return verb
}
