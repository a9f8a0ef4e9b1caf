package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
)

// asRank makes a program of what a rank does once it has joined.
func asRank(run func(context.Context, *collective.Comm) error) func() int {
	return func() int {
		comm, err := collective.Join(context.Background())
		if err == nil {
			err = run(context.Background(), comm)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return 0
	}
}

// together starts a job's ranks at one time, so that a short --stall-timeout does not count a slow start.
func together(run func() int) func() int {
	return func() int {
		prefix := os.ExpandEnv("started-$MUSTER_JOB_ID-$MUSTER_ATTEMPT-")
		if err := os.WriteFile(prefix+os.Getenv("RANK"), nil, 0o644); err != nil {
			panic(err)
		}
		size, _ := strconv.Atoi(os.Getenv("WORLD_SIZE"))
		for rank := range size {
			pauseUntil(fmt.Sprint(prefix, rank))
		}
		return run()
	}
}

// reduceRanks prints what rank 0 broadcast and the sum of every rank's number.
// With the argument "forever" it then goes on reducing until that fails.
func reduceRanks(ctx context.Context, comm *collective.Comm) (err error) {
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

// survive counts the ranks by allreduce, over and over, until only so many are left. After each
// loss it prints the time since the last allreduce, which is at least the time since the fault.
func survive(ctx context.Context, comm *collective.Comm) error {
	until := flag.Int("until", 1, "ranks")
	follower := flag.Int("follower", -1, "the rank that dies when it hears of a death")
	flag.Parse()
	fmt.Printf("rank %d has pid %d\n", comm.Rank(), os.Getpid())
	count, err := counter(ctx, comm)
	if err != nil {
		return err
	}
	for first, size, last := comm.Rank(), 0, time.Now(); size == 0 || size > *until; {
		counted, err := count(comm)
		if _, lost := errors.AsType[*collective.PeerError](err); lost {
			if first == *follower {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			if comm, err = comm.Shrink(ctx); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		if counted != size {
			fmt.Printf("rank %d of %d after %v\n", comm.Rank(), counted, time.Since(last))
		}
		size, last = counted, time.Now()
	}
	return comm.Close()
}

// counter returns a function that sums a one from each rank, on the rank's device.
func counter(ctx context.Context, comm *collective.Comm) (func(*collective.Comm) (int, error), error) {
	device, err := comm.Device()
	if err != nil {
		return nil, err
	}
	stream, err := device.Stream(ctx)
	if err != nil {
		return nil, err
	}
	values := []int32{1, 0}
	buffer, err := cuda.FromSlice(ctx, stream, values)
	return func(comm *collective.Comm) (int, error) {
		time.Sleep(time.Millisecond) // Other tests share the cores.
		both := collective.Device(buffer)
		if err := comm.AllReduce(ctx, both.Slice(1, 2), both.Slice(0, 1), collective.Sum); err != nil {
			return 0, err
		}
		err := buffer.Download(ctx, stream, values)
		return int(values[1]), err
	}, err
}

// comeLate has the ranks named by its arguments wait for a file before their second call, or before a send.
func comeLate(ctx context.Context, comm *collective.Comm) error {
	if err := comm.Barrier(ctx); err != nil {
		return err
	}
	if strings.Contains(os.Args[1], fmt.Sprint(comm.Rank())) {
		pauseUntil("go")
	}
	data := collective.Host([]float32{1, 2})
	if len(os.Args) > 2 {
		if err := []func(context.Context, collective.Buffer, int) error{comm.Recv, comm.Send}[comm.Rank()](ctx, data, 1-comm.Rank()); err != nil {
			return err
		}
	}
	if err := comm.AllReduce(ctx, data, data, collective.Sum); err != nil {
		return err
	}
	pauseUntil("end")
	return comm.Close()
}

// pauseUntil waits for a file, or to be stopped with its job.
func pauseUntil(file string) {
	for _, err := os.Stat(file); err != nil; _, err = os.Stat(file) {
		time.Sleep(10 * time.Millisecond)
	}
}

// stepTogether makes the chaos test's steps with its peers: through shared memory on a node, and TCP between nodes.
func stepTogether(ctx context.Context, comm *collective.Comm) error {
	for step := range chaosSteps {
		ones := slices.Repeat([]int32{1}, 1<<14)
		if err := comm.AllReduce(ctx, collective.Host(ones), collective.Host(ones), collective.Sum); err != nil {
			return err
		}
		fmt.Println(os.Getenv("MUSTER_ATTEMPT"), comm.Rank(), step*int(ones[len(ones)-1])/comm.Size())
		time.Sleep(400 * time.Millisecond)
	}
	return comm.Close()
}
