package collective_test

import (
	"context"
	"fmt"
	"log"

	"github.com/muster-gpu/muster/collective"
)

// Four ranks add up their vectors. RunLocal makes them goroutines; under `muster run`, each would call Join.
func Example() {
	err := collective.RunLocal(context.Background(), 4, "cpu", func(ctx context.Context, comm *collective.Comm) error {
		values := []float32{1, float32(comm.Rank())}
		if err := comm.AllReduce(ctx, collective.Host(values), collective.Host(values), collective.Sum); err != nil {
			return err
		}
		if comm.Rank() == 0 {
			fmt.Println(values)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [4 6]
}

// Each rank passes a value to the next. In a group, no send waits for its receive.
func ExampleComm_Group() {
	err := collective.RunLocal(context.Background(), 3, "cpu", func(ctx context.Context, comm *collective.Comm) error {
		rank, size := comm.Rank(), comm.Size()
		sent, received := []int32{int32(10 * rank)}, []int32{0}
		err := comm.Group(ctx, func(group *collective.Comm) error {
			if err := group.Send(ctx, collective.Host(sent), (rank+1)%size); err != nil {
				return err
			}
			return group.Recv(ctx, collective.Host(received), (rank+size-1)%size)
		})
		fmt.Println("rank", rank, "got", received[0])
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// rank 0 got 20
	// rank 1 got 0
	// rank 2 got 10
}

// The even ranks and the odd ones each get a communicator of their own.
func ExampleComm_Split() {
	err := collective.RunLocal(context.Background(), 4, "cpu", func(ctx context.Context, comm *collective.Comm) error {
		half, err := comm.Split(ctx, comm.Rank()%2, comm.Rank())
		if err != nil {
			return err
		}
		members := make([]int32, half.Size())
		if err := half.AllGather(ctx, collective.Host(members), collective.Host([]int32{int32(comm.Rank())})); err != nil {
			return err
		}
		if half.Rank() == 0 {
			fmt.Println(members)
		}
		return half.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// [0 2]
	// [1 3]
}
