package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/bench"
	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/job"
)

// muster starts this program again as the ranks of gang, as nodes would.
func muster(gang rendezvous.Gang) contender {
	return contender{name: "Muster", run: func(ctx context.Context, arguments []string) ([]byte, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		nodes, err := rendezvous.ListenLocal(gang, nil)
		if err != nil {
			return nil, err
		}
		defer nodes.Close()
		addresses := make([]string, len(gang.Ranks)) // for each process, under its first rank
		for rank, place := range gang.Ranks {
			process := rank
			if gang.InWorker {
				process = slices.Index(gang.Ranks, place)
			}
			addresses[process] += nodes.Address(rank) + " "
		}

		outputs := make([][]byte, len(addresses))
		processes, ctx := errgroup.WithContext(ctx)
		for rank, address := range addresses {
			if address == "" {
				continue
			}
			environment := []string{rendezvous.EnvAddress + "=" + address, "NCCL_HOSTID=" + gang.Ranks[rank].Node}
			processes.Go(func() (err error) {
				outputs[rank], err = program("", environment, self).run(ctx, arguments)
				return err
			})
		}
		err = processes.Wait()
		return slices.Concat(outputs...), err
	}}
}

func runRanks(ctx context.Context) error {
	ranks, ctx := errgroup.WithContext(ctx)
	for address := range strings.FieldsSeq(os.Getenv(rendezvous.EnvAddress)) {
		ranks.Go(func() error {
			comm, err := collective.Join(rendezvous.WithAddress(ctx, address))
			if err != nil {
				return err
			}
			return cmp.Or(measure(ctx, comm, os.Args[1:]), comm.Close())
		})
	}
	return ranks.Wait()
}

// measure runs `muster bench` once for each size.
func measure(ctx context.Context, comm *collective.Comm, arguments []string) error {
	pool, err := strconv.ParseInt(arguments[1], 10, 64)
	if err != nil {
		return err
	}
	for _, argument := range arguments[2:] {
		config := job.DefaultBench(arguments[0])
		if _, err := fmt.Sscanf(argument, "%d:%d", &config.MinBytes, &config.Iterations); err != nil {
			return err
		}
		config.MaxBytes, config.StepFactor, config.Warmup = max(pool, config.MinBytes), math.MaxInt, config.Iterations/10+1
		report, err := bench.Run(ctx, comm, config, nil)
		if err != nil {
			return err
		}
		if report != nil {
			fmt.Println("result", config.MinBytes, report.Results[0].OutOfPlace.Time, report.Results[0].InPlace.Time)
		}
	}
	return nil
}
