package client

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/muster-gpu/muster/internal/wire"
)

// ErrNoDashboard reports that every coordinator keeps its web page to its own host, or has none.
var ErrNoDashboard = errors.New("no coordinator offers its web page to this host")

// DashboardLink returns a link that logs a browser on this host in to a coordinator's web page. It works once, for a few minutes.
func (c *Client) DashboardLink(ctx context.Context) (string, error) {
	for _, coordinator := range c.coordinators {
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		ticket, err := wire.TicketFrom(coordinator.Boot).Call(callCtx, c.control, &wire.TicketRequest{User: c.actor()})
		cancel()
		if err != nil { // it has no page, or is gone
			continue
		}
		listen, err := netip.ParseAddrPort(ticket.Listen)
		if host := coordinator.Addr.Addr(); err == nil && listen.Addr().IsUnspecified() {
			listen = netip.AddrPortFrom(host, listen.Port())
		} else if err != nil || listen.Addr().IsLoopback() && !isThisHost(host) {
			continue
		}
		return "http://" + listen.String() + ticket.Path, nil
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return "", ErrNoDashboard
}

func isThisHost(ip netip.Addr) bool {
	addrs, _ := net.InterfaceAddrs() // with none, only loopback is ours
	return ip.IsLoopback() || slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		subnet, ok := addr.(*net.IPNet)
		return ok && subnet.IP.Equal(ip.AsSlice())
	})
}
