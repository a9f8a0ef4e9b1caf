package broker

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	routePoll = 250 * time.Millisecond
	// With no majority anywhere, clients only come back, and say so in their logs each time.
	shedInterval = 5 * time.Second
)

// ShedWhileStranded hangs up on clients while the server has no routes to a majority, until ctx ends.
// It answers their pings but can serve them nothing, and they would never try another by themselves.
func (b *Broker) ShedWhileStranded(ctx context.Context) {
	for shed := time.Now(); len(b.config.Routes) > 0; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(routePoll):
		}
		if current := b.current.Load(); current.NumRemotes() >= len(b.config.Routes)/2 {
			shed = time.Time{}
		} else if time.Since(shed) > shedInterval {
			shed = time.Now()
			current.shedClients()
		}
	}
}

func (i *instance) shedClients() {
	clients, err := i.Connz(&server.ConnzOptions{Limit: server.DEFAULT_MAX_CONNECTIONS})
	if err != nil {
		return
	}
	for _, client := range clients.Conns {
		if client.Port != 0 { // the coordinator's own have no socket
			_ = i.DisconnectClientByID(client.Cid) // it may have left since
		}
	}
}
