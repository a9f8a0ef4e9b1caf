package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// This runs a command on two nodes of the cluster that the environment names, and shows what it writes.
func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{})
	check(err)
	defer c.Close()

	status, err := c.Submit(ctx, &job.Spec{Command: []string{"printenv", "WORLD_SIZE"}, Nodes: 2})
	check(err)
	for output, err := range c.Follow(ctx, status.ID) {
		check(err)
		fmt.Printf("rank %d of %s", output.Rank, output.Data)
	}
	status, err = c.Wait(ctx, status.ID)
	check(err)
	fmt.Println(status.State)
	// Unordered output:
	// rank 0 of 2
	// rank 1 of 2
	// succeeded
}

// This cancels a job as soon as it runs, and watches it end.
func ExampleClient_Watch() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{})
	check(err)
	defer c.Close()

	submitted, err := c.Submit(ctx, &job.Spec{Command: []string{"sleep", "600"}})
	check(err)
	for status, err := range c.Watch(ctx, submitted.ID) {
		check(err)
		switch {
		case status.State == job.Running:
			_, err = c.Cancel(ctx, status.ID, client.CancelOptions{})
			check(err)
		case status.State.Ended():
			fmt.Println(status.State)
		}
	}
	// Output: cancelled
}

// A job that the cluster could never hold is refused, and sending it again would not help.
func ExampleClient_Submit_refused() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{})
	check(err)
	defer c.Close()

	_, err = c.Submit(ctx, &job.Spec{Command: []string{"python", "train.py"}, GPUsPerNode: new(1000)})
	_, invalid := errors.AsType[*job.InvalidError](err)
	fmt.Println(invalid)
	// Output: true
}
