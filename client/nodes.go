package client

import (
	"context"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const idlePollInterval = 200 * time.Millisecond

// Nodes lists the cluster's nodes by name, with those that are drained, or were lost or left in the last day.
func (c *Client) Nodes(ctx context.Context) ([]job.Node, error) {
	list, err := call(ctx, c, patience, wire.ListNodes, &wire.Empty{})
	if err != nil {
		return nil, err
	}
	return append([]job.Node{}, list.Nodes...), nil
}

// Drain makes a node take no new job until Undrain, even if it or the coordinator restarts. Its jobs run on.
func (c *Client) Drain(ctx context.Context, node, reason string) (*job.Node, error) {
	return call(ctx, c, patience, wire.Drain, &wire.Drainage{Node: node, User: c.actor(), Reason: reason})
}

// Undrain lets a node take jobs again.
func (c *Client) Undrain(ctx context.Context, node string) (*job.Node, error) {
	return call(ctx, c, patience, wire.Drain, &wire.Drainage{Node: node, User: c.actor(), Undo: true})
}

// WaitIdle returns once no job holds any part of a node.
func (c *Client) WaitIdle(ctx context.Context, node string) error {
	for {
		list, err := call(ctx, c, watchPatience, wire.ListNodes, &wire.Empty{})
		if err != nil || !slices.ContainsFunc(list.Nodes, func(n job.Node) bool { return n.Name == node && len(n.Jobs) > 0 }) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(idlePollInterval):
		}
	}
}
