package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/internal/wire"
)

// pollInterval covers for a lost notice of change.
const pollInterval = time.Second

// notices wakes its waiter after any number of messages on the topics, and otherwise every pollInterval.
type notices struct {
	arrived       chan struct{}
	subscriptions []*nats.Subscription
}

func (c *Client) listen(topics ...wire.Topic[wire.Empty]) (*notices, error) {
	n := &notices{arrived: make(chan struct{}, 1)}
	for _, topic := range topics {
		subscription, err := topic.Subscribe(c.control, func(*wire.Empty, error) {
			select {
			case n.arrived <- struct{}{}:
			default:
			}
		})
		if err != nil {
			n.close()
			return nil, err
		}
		n.subscriptions = append(n.subscriptions, subscription)
	}
	return n, nil
}

func (n *notices) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-n.arrived:
	case <-time.After(pollInterval):
	}
	return nil
}

func (n *notices) close() {
	for _, subscription := range n.subscriptions {
		_ = subscription.Unsubscribe() // fails only if the connection is already closed
	}
}
