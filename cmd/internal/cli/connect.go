package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/internal/wire"
)

func registerTokenFile(flags *pflag.FlagSet, token *cluster.Token) {
	flags.Var(into(token, "FILE", cluster.ReadToken), "token-file", "read the cluster's token from this file, not from "+wire.TokenVariable)
}

// givenToken returns the token of --token-file, else of the environment, else the zero Token.
func givenToken(fromFile cluster.Token) (cluster.Token, error) {
	text := os.Getenv(wire.TokenVariable)
	if fromFile != (cluster.Token{}) || text == "" {
		return fromFile, nil
	}
	token, err := cluster.ParseToken(text)
	if err != nil {
		return token, usageErrorf("%s: %w", wire.TokenVariable, err)
	}
	return token, nil
}

// addrFlag holds the whole Config, so that completion can ask the cluster that the command line names.
type addrFlag struct{ config *client.Config }

func (f addrFlag) Set(text string) error { f.config.Addr = text; return nil }
func (f addrFlag) Type() string          { return "string" }
func (f addrFlag) String() string        { return f.config.Addr }

func registerCluster(flags *pflag.FlagSet, config *client.Config) {
	flags.Var(addrFlag{config}, "addr", "the coordinator's `HOST:PORT`, not MUSTER_ADDR's")
	registerTokenFile(flags, &config.Token)
}

// connected completes a verb that talks to a cluster.
func connected(verb *cobra.Command, run func(ctx context.Context, c *client.Client, args []string) error) *cobra.Command {
	var config client.Config
	registerCluster(verb.Flags(), &config)
	verb.Flags().SortFlags = false
	verb.RunE = func(verb *cobra.Command, args []string) error {
		c, err := client.Dial(verb.Context(), config)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(verb.Context(), c, args)
	}
	return verb
}

func registerJSON(verb *cobra.Command) *bool {
	return verb.Flags().Bool("json", false, "print JSON")
}
