package main

import (
	"context"
	"fmt"
	"os"

	"github.com/muster-gpu/muster/collective"
)

// testRank is a rank written in Go. It prints what rank 0 broadcast and the sum of every rank's number.
// With the argument "forever" it then goes on reducing until that fails.
func testRank() int {
	if err := reduceRanks(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func reduceRanks(ctx context.Context) error {
	comm, err := collective.Join(ctx)
	if err != nil {
		return err
	}
	defer comm.Close()
	word := []int32{int32(7 - comm.Rank())}
	if err := comm.Broadcast(ctx, collective.Host(word), 0); err != nil {
		return err
	}
	sum := []int64{int64(comm.Rank())}
	if err := comm.AllReduce(ctx, collective.Host(sum), collective.Host(sum), collective.Sum); err != nil {
		return err
	}
	fmt.Println(word[0], sum[0])
	for len(os.Args) > 1 && err == nil {
		err = comm.AllReduce(ctx, collective.Host(sum), collective.Host(sum), collective.Max)
	}
	return err
}
