package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

// This runs a command on two nodes of the cluster that the environment names, and shows what it writes.
func Example() {
	if err := train(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	c, err := client.Dial(ctx, client.Config{})
	if err != nil {
		return err
	}
	defer c.Close()

	status, err := c.Submit(ctx, &job.Spec{Command: []string{"python", "train.py"}, Nodes: 2, GPUsPerNode: new(8)})
	if err != nil {
		return err
	}
	for output, err := range c.Follow(ctx, status.ID) {
		if err != nil {
			return err
		}
		fmt.Printf("rank %d: %s", output.Rank, output.Data)
	}
	if status, err = c.Wait(ctx, status.ID); err != nil {
		return err
	}
	fmt.Println(status.State, status.Reason)
	return nil
}
