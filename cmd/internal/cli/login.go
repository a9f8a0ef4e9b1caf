package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/internal/datadir"
)

func loginCommand() *cobra.Command {
	var config client.Config
	verb := &cobra.Command{
		Use:   "login [HOST:PORT]",
		Short: "Remember a cluster's address and token",
		Long: `Check a cluster's address and token, and save them for this user's later commands.

Unless --token-file or MUSTER_TOKEN gives the token, it is read from standard input.`,
		Example: "  muster login head --token-file token",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(verb *cobra.Command, args []string) (err error) {
			if len(args) > 0 {
				config.Addr = args[0]
			}
			if config.Addr == "" && os.Getenv("MUSTER_ADDR") == "" {
				return usageErrorf("which cluster? Give its coordinator's address: muster login HOST:PORT")
			}
			if config.Token, err = givenToken(config.Token); err == nil && config.Token == (cluster.Token{}) {
				config.Token, err = askToken()
			}
			if err == nil {
				config, err = config.Resolve()
			}
			if err != nil {
				return err
			}
			c, err := client.Dial(verb.Context(), config)
			if err != nil {
				return err
			}
			c.Close()
			return saveLogin(config)
		},
	}
	registerCluster(verb.Flags(), &config)
	return verb
}

func askToken() (cluster.Token, error) {
	var text []byte
	var err error
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		fmt.Fprint(os.Stderr, "Token: ")
		text, err = term.ReadPassword(stdin)
		fmt.Fprintln(os.Stderr)
	} else {
		text, err = bufio.NewReader(io.LimitReader(os.Stdin, 1<<16)).ReadBytes('\n')
	}
	if len(text) == 0 && err != nil {
		return cluster.Token{}, usageErrorf("read the token from standard input: %w", err)
	}
	return cluster.ParseToken(string(text))
}

func saveLogin(config client.Config) error {
	path, err := datadir.SavedLogin()
	if err == nil {
		err = datadir.Login{Addr: config.Addr, Token: config.Token.Secret()}.Write(path)
	}
	if err != nil {
		return fmt.Errorf("save the login: %w", err)
	}
	say("saved the login for %s in %s", config.Addr, path)
	return nil
}
