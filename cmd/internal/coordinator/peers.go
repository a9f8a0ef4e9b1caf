package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// checkPeers refuses a set of coordinators that has no majority to spare, or that this one is not part of.
func (c *Config) checkPeers(ctx context.Context) error {
	if len(c.Peers) == 0 || c.NATS != "" { // an outside NATS cluster has its own majority
		return nil
	}
	listenHost, listenPort, err := splitAddr(c.Listen)
	if err != nil || listenPort == 0 {
		return errors.New("with --peers, --listen needs a port of its own")
	}
	total, certain := len(c.Peers)+1, true
	for i, peer := range c.Peers {
		host, port, err := splitAddr(peer)
		if err != nil {
			return fmt.Errorf("--peers: %w", err)
		}
		if slices.Contains(c.Peers[:i], peer) {
			return fmt.Errorf("--peers lists %s twice", peer)
		}
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		certain = certain && err == nil
		if port == listenPort && slices.ContainsFunc(ips, func(ip netip.Addr) bool { return c.isOwn(ip.Unmap(), listenHost) }) {
			total = len(c.Peers)
		}
	}
	if !certain { // a name that is not known yet may be ours
		total = len(c.Peers) | 1
	}
	if total != 3 && total != 5 {
		return fmt.Errorf("with this one, --peers makes %d coordinators, and a cluster takes 3 or 5; if this one is listed under an address that it does not have, give that as --advertise", total)
	}
	return nil
}

func (c *Config) isOwn(ip netip.Addr, listenHost string) bool {
	if listen, err := netip.ParseAddr(listenHost); ip == c.Advertise || err == nil && !listen.IsUnspecified() {
		return ip == c.Advertise || ip == listen
	}
	addrs, _ := net.InterfaceAddrs() // with none, no peer is ours
	return ip.IsLoopback() || slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		prefix, err := netip.ParsePrefix(addr.String())
		return err == nil && prefix.Addr() == ip
	})
}
