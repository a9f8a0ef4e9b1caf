package coordinator

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/cmd/internal/dashboard"
	"github.com/muster-gpu/muster/cmd/internal/metrics"
	"github.com/muster-gpu/muster/internal/wire"
)

// NoHTTP is the Config.HTTP of a coordinator that serves no page, metrics or health.
const NoHTTP = "off"

const httpOffset = 2

// listenHTTP returns nil where there is to be no HTTP. Only an address that was asked for is worth failing for.
func (c *Coordinator) listenHTTP() (net.Listener, error) {
	switch {
	case c.config.HTTP == NoHTTP || c.config.HTTP == "" && c.config.Ephemeral:
		return nil, nil
	case c.config.HTTP != "":
		listener, err := net.Listen("tcp", c.config.HTTP)
		if err != nil {
			return nil, fmt.Errorf("--http: %w", err)
		}
		return listener, nil
	}
	host, port, err := splitAddr(c.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		host = "127.0.0.1"
	}
	if port != 0 {
		port += httpOffset
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		c.config.Log.Warn("this coordinator has no web page or metrics; give it another address with --http", "error", err)
	}
	return listener, nil
}

// startHTTP serves whether this coordinator leads or not: like any client, it asks the one that does.
func (c *Coordinator) startHTTP(conn *nats.Conn) error {
	listener, err := c.listenHTTP()
	if listener == nil {
		return err
	}
	c.HTTPAddr = listener.Addr().String()
	names := c.config.HTTPNames
	if host, _, _ := net.SplitHostPort(c.config.HTTP); host != "" {
		names = append([]string{host}, names...)
	}
	page := dashboard.New(dashboard.Config{Cluster: client.Config{Addr: c.Addr(), Token: c.config.Token}, Secret: c.config.Token.Secret(), Names: names})
	source := metrics.Source{
		Leading: c.leading.Load,
		Nodes:   func(ctx context.Context) (*wire.NodeList, error) { return wire.ListNodes.Call(ctx, conn, nil) },
		Totals:  func(ctx context.Context) (*wire.Totals, error) { return wire.GetTotals.Call(ctx, conn, nil) },
	}
	mux := http.NewServeMux()
	mux.Handle("/", page)
	mux.Handle("GET /metrics", metrics.Handler(source, c.config.Token))
	mux.Handle("GET /healthz", metrics.Health(source))

	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := dashboard.Serve(ctx, listener, mux, c.config.Log); err != nil {
			c.config.Log.Error("the web page and metrics have stopped", "error", err)
		}
	})
	c.onClose(func() {
		stop()
		serving.Wait()
		page.Close()
	})
	if ip := listener.Addr().(*net.TCPAddr).IP; !ip.IsLoopback() {
		c.config.Log.Warn("HTTP is open to other hosts and is not encrypted; keep it to a network that you trust", "http", c.HTTPAddr)
	}
	_, err = wire.TicketFrom(c.gossip.Self().Boot).Serve(conn, func(request *wire.TicketRequest, reply wire.Reply[wire.Ticket]) {
		path, err := page.LoginPath(request.User)
		reply(&wire.Ticket{Listen: c.HTTPAddr, Path: path}, err)
	})
	return err
}
