package dashboard

import (
	"context"
	"net/http"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/job"
)

// nodesLifetime is a little less than the time between a page's requests.
const nodesLifetime = 900 * time.Millisecond

// nodeRoutes lets all open pages share one list of nodes, which in a large cluster is dear to the coordinator.
type nodeRoutes struct {
	turn  turn
	read  time.Time
	nodes []job.Node
}

type nodesAnswer struct {
	Nodes []job.Node `json:"nodes"`
}

func (n *nodeRoutes) list(ctx context.Context, c *client.Client, _ *http.Request) (nodesAnswer, error) {
	if err := n.turn.take(ctx); err != nil {
		return nodesAnswer{}, err
	}
	defer n.turn.end()
	if time.Since(n.read) > nodesLifetime {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return nodesAnswer{}, err
		}
		n.nodes, n.read = nodes, time.Now()
	}
	return nodesAnswer{n.nodes}, nil
}

type nodeAnswer struct {
	Node *job.Node `json:"node"`
}

func (n *nodeRoutes) drain(ctx context.Context, c *client.Client, r *http.Request) (nodeAnswer, error) {
	request, err := readJSON[struct {
		Reason string `json:"reason"`
	}](r)
	if err != nil {
		return nodeAnswer{}, err
	}
	defer n.forget(ctx)
	node, err := c.Drain(ctx, r.PathValue("name"), request.Reason)
	return nodeAnswer{node}, unknownName(err)
}

func (n *nodeRoutes) undrain(ctx context.Context, c *client.Client, r *http.Request) (nodeAnswer, error) {
	defer n.forget(ctx)
	node, err := c.Undrain(ctx, r.PathValue("name"))
	return nodeAnswer{node}, unknownName(err)
}

// forget lets whoever has changed a node see that at once.
func (n *nodeRoutes) forget(ctx context.Context) {
	if n.turn.take(ctx) == nil {
		n.read = time.Time{}
		n.turn.end()
	}
}
