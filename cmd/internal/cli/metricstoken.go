package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/metrics"
)

func metricsTokenCommand() *cobra.Command {
	var config client.Config
	verb := &cobra.Command{
		Use:   "metrics-token",
		Short: "Print the token with which Prometheus reads the metrics",
		Long: `Print the bearer token of the coordinators' /metrics. It opens nothing else, so a scraper
that holds it cannot run, cancel or read jobs. It stays the same for as long as the cluster's token does.`,
		Example: "  muster metrics-token > /etc/prometheus/muster.token",
		Args:    cobra.NoArgs,
		RunE: func(verb *cobra.Command, _ []string) (err error) {
			if config, err = config.Resolve(); err != nil {
				return err
			}
			c, err := client.Dial(verb.Context(), config) // a wrong token should fail here, and not in Prometheus
			if err != nil {
				return err
			}
			c.Close()
			_, err = fmt.Println(metrics.ScrapeToken(config.Token))
			return err
		},
	}
	registerCluster(verb.Flags(), &config)
	return verb
}
