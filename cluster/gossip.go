package cluster

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/muster-gpu/muster/internal/codec"
)

const (
	// probeInterval finds a silent member in about 3 s. At 200 ms, busy members are taken for dead.
	probeInterval = 500 * time.Millisecond

	// briskMembers probe at that rate. Later ones go slower, so that gossip stays cheap even where all share a few cores.
	briskMembers = 64

	goodbyeTimeout = time.Second
	// A member that leaves hands memberlist's own notice to a few others, and waits a moment for that.
	noticeBearers = 3
	noticeTimeout = 10 * time.Millisecond
)

func (m *Membership) gossipConfig(token Token, seed *answer) *memberlist.Config {
	config := memberlist.DefaultLANConfig()
	config.Name = m.self.ID
	config.SecretKey = token.key("gossip")
	config.Transport = m.transport
	config.Delegate, config.Events = delegate{m}, delegate{m}
	config.ProbeInterval, config.ProbeTimeout = probeInterval, probeInterval/2
	if m.self.Role == Node {
		// Under load, a handshake for each lost probe loses more probes. Only a coordinator needs to be that sure.
		config.DisableTcpPingsForNode = func(id string) bool {
			return !slices.ContainsFunc(m.coordinators(), func(c card) bool { return c.ID == id })
		}
		if seed != nil && seed.Size > briskMembers {
			config.ProbeInterval, config.ProbeTimeout, config.GossipInterval = 8*probeInterval, 4*probeInterval, 4*probeInterval
		}
	}
	// A suspicion that nobody confirms lasts six times as long by default: half a minute among 200 members.
	config.SuspicionMaxTimeoutMult = 2
	config.TCPTimeout = exchangeTimeout
	config.EnableCompression = false // costs more than it saves on messages this small
	// memberlist reports every stray packet as an error.
	config.Logger = slog.NewLogLogger(m.log.Handler(), slog.LevelDebug)
	return config
}

// sayGoodbye tells every member directly. memberlist's own notice takes several rounds of gossip
// to send, and its receivers cannot tell it from a death.
func (m *Membership) sayGoodbye(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	others := slices.DeleteFunc(m.roster.cards(Alive), func(c card) bool { return c.ID == m.self.ID })
	m.roster.dismiss(m.self, time.Now())
	var telling sync.WaitGroup
	for _, other := range others {
		err := m.gossip.SendToAddress(memberlist.Address{Addr: other.Addr, Name: other.ID}, m.meta)
		m.noteUnheard(other, err)
		if other.Role == Coordinator { // it acts on the difference, so a packet will not do
			telling.Go(func() {
				_, err := ask(ctx, m.transport.tls, other.Addr, query{Goodbye: &m.self})
				m.noteUnheard(other, err)
			})
		}
	}
	telling.Wait()

	// The notice spares the others from probing this member. Queued, it rides on the pings.
	_ = m.gossip.Leave(time.Nanosecond)
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	bearers := others[:min(len(others), noticeBearers)]
	pinged := make(chan struct{}, len(bearers))
	for _, bearer := range bearers {
		go func() { // ends within the probe timeout
			_, _ = m.gossip.Ping(bearer.ID, net.UDPAddrFromAddrPort(bearer.member(Alive).Addr))
			pinged <- struct{}{}
		}()
	}
	timeout := time.After(noticeTimeout)
	for range bearers {
		select {
		case <-pinged:
		case <-timeout:
			return
		}
	}
}

func (m *Membership) noteUnheard(other card, err error) {
	if err != nil {
		m.log.Debug("could not say goodbye", "member", other.Name, "error", err)
	}
}

// delegate takes memberlist's calls, some of which come under its lock.
type delegate struct{ m *Membership }

func (d delegate) NodeMeta(int) []byte { return d.m.meta }

func (d delegate) NotifyJoin(node *memberlist.Node) {
	c, err := codec.Unmarshal[card](node.Meta)
	if err != nil {
		d.m.log.Warn("ignoring a member whose description is unreadable", "addr", node.Address(), "error", err)
		return
	}
	for _, addr := range d.m.roster.arrive(*c, time.Now()) {
		d.m.doubt(addr)
	}
}

func (d delegate) NotifyLeave(node *memberlist.Node) { d.m.roster.lose(node.Name, time.Now()) }

// NotifyMsg takes a goodbye, which is its sender's card.
func (d delegate) NotifyMsg(message []byte) {
	if c, err := codec.Unmarshal[card](message); err == nil && c.ID != "" {
		d.m.roster.dismiss(*c, time.Now())
	}
}

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
