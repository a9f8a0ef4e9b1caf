package node

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// network is where this node's ranks talk to others.
type network struct {
	ip    netip.Addr
	iface string // empty if no interface has the address, as behind NAT
}

// findNetwork returns the named interface, or without a name the one that the node gossips on.
func findNetwork(name string, gossip netip.Addr) (network, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return network{}, fmt.Errorf("list the network interfaces: %w", err)
	}
	var usable []string
	for _, iface := range interfaces {
		ip, holdsGossip := addressOf(iface, gossip)
		switch {
		case name == "" && holdsGossip:
			return network{gossip, iface.Name}, nil
		case !ip.IsValid() || iface.Flags&net.FlagUp == 0:
		case iface.Name == name:
			return network{ip, name}, nil
		default:
			usable = append(usable, iface.Name)
		}
	}
	if name != "" {
		return network{}, fmt.Errorf("--data-interface %s is not up with an address; these are: %s", name, strings.Join(usable, ", "))
	}
	return network{ip: gossip}, nil
}

// addressOf returns an interface's address, of the same family as like if it can, and whether it has like itself.
func addressOf(iface net.Interface, like netip.Addr) (ip netip.Addr, holds bool) {
	addrs, _ := iface.Addrs() // an interface that has just gone has none
	for _, addr := range addrs {
		prefix, err := netip.ParsePrefix(addr.String())
		if err != nil || prefix.Addr().IsLinkLocalUnicast() {
			continue
		}
		if prefix.Addr() == like || like.IsLoopback() && prefix.Contains(like) {
			return like, true
		}
		if !ip.IsValid() || ip.Is4() != like.Is4() {
			ip = prefix.Addr()
		}
	}
	return ip, false
}
