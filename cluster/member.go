// Package cluster gets a process into a Muster cluster: by its token, through its gossip, to its NATS servers.
//
// A program that only runs jobs needs just [Token], for package client, which calls [Discover] and then
// [Connect]. A daemon calls [Join] in place of Discover. The messages that Muster sends over the connection
// are not public.
package cluster

import (
	"fmt"
	"net/netip"
)

// Role is what a member does in its cluster.
type Role string

// The roles.
const (
	Coordinator Role = "coordinator"
	Node        Role = "node"
)

// State is what one member believes about another.
type State uint8

// The states.
const (
	Alive State = iota
	Left        // said goodbye
	Dead        // stopped answering; it is Alive again if it was only frozen or cut off
)

func (s State) String() string {
	switch s {
	case Alive:
		return "alive"
	case Left:
		return "left"
	case Dead:
		return "dead"
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}

// Member is one run of a daemon. A restart makes a new member, so several may have one name.
type Member struct {
	Name     string
	Role     Role
	Addr     netip.AddrPort // where it gossips, as advertised
	Boot     string         // tells its runs apart
	NATS     string         // a coordinator's NATS server, as host:port, or the URLs of one that Muster does not run
	Protocol int            // the version of the messages that it sends over NATS
	State    State
}

// card is what a member says about itself, in gossip and to Discover.
type card struct {
	// ID is random, and is the member's name in memberlist. Under its own name a duplicate
	// could evict the original, and a new address would be ignored for a minute.
	ID       string `json:"id"`
	Name     string `json:"name"`
	Role     Role   `json:"role"`
	Addr     string `json:"addr"`
	Boot     string `json:"boot"`
	NATS     string `json:"nats"`
	Protocol int    `json:"protocol"`
}

func (c card) member(state State) Member {
	addr, _ := netip.ParseAddrPort(c.Addr)
	return Member{Name: c.Name, Role: c.Role, Addr: addr, Boot: c.Boot, NATS: c.NATS, Protocol: c.Protocol, State: state}
}
