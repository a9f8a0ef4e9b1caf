package cluster

import (
	"net/netip"
	"testing"
	"time"
)

// quietPorts lies below the kernel's own choices, so a port that a test frees is still free a moment later.
// It lies above the ports of other packages' tests, and those that nodes give to jobs.
var quietPorts = [2]int{30000, 32767}

// joinBehindRelay starts a member that others reach only through a relay.
func joinBehindRelay(t *testing.T, boot string) (*Membership, *relay) {
	t.Helper()
	m := join(t, Config{Boot: boot, Ports: quietPorts, Advertise: netip.MustParseAddr("127.0.0.2")})
	r, _ := startRelay(t, m.Self().Addr, addrPort(m.transport.tcp.Addr()))
	return m, r
}

func TestAPartitionHeals(t *testing.T) {
	t.Parallel()
	a, relayA := joinBehindRelay(t, "a")
	b, relayB := joinBehindRelay(t, "b")
	b.check(a.self.Addr) // with no seeds, they have only their dead to go by
	await(t, "a:alive b:alive", a, b)
	relayA.cut.Store(true)
	relayB.cut.Store(true)
	await(t, "a:alive b:dead", a)
	await(t, "a:dead b:alive", b)
	relayA.cut.Store(false)
	relayB.cut.Store(false)
	await(t, "a:alive b:alive", a, b)
}

func TestNodesFindARestartedCoordinator(t *testing.T) {
	t.Parallel()
	old := join(t, Config{Name: "head", Boot: "old", Role: Coordinator, Ports: quietPorts})
	a := join(t, Config{Boot: "a"}, old)
	await(t, "a:alive old:alive", old, a)
	old.Close()
	restarted := join(t, Config{Name: "head", Boot: "new", Role: Coordinator, Listen: old.self.Addr})
	await(t, "a:alive new:alive old:dead", a)
	if got, err := Discover(t.Context(), []string{a.self.Addr}, tokenOf(t)); err != nil || len(got) != 1 || got[0] != restarted.Self() {
		t.Errorf("the coordinators are %+v, %v", got, err)
	}
}

func TestPeersStartInAnyOrder(t *testing.T) {
	t.Parallel()
	one, other := join(t, Config{Boot: "one", Ports: quietPorts}), join(t, Config{Boot: "other", Ports: quietPorts})
	peers := []string{one.self.Addr, other.self.Addr}
	one.Close()
	other.Close()
	first := join(t, Config{Boot: "first", Role: Coordinator, Listen: peers[0], Seeds: peers})
	second := join(t, Config{Boot: "second", Role: Coordinator, Listen: peers[1]})
	await(t, "first:alive second:alive", first, second)
}

func TestARestartIsSeenWithoutWaitingForProbes(t *testing.T) {
	t.Parallel()
	for name, sameAddr := range map[string]bool{"same address": true, "new address": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			head := found(t)
			config := Config{Name: "a", Boot: "new"}
			// Only a direct check can find this run dead, since memberlist has never heard of it.
			old := join(t, Config{Name: "a", Boot: "old", Ports: quietPorts})
			old.Close()
			head.roster.markAlive(old.self, time.Now())
			if sameAddr {
				config.Listen = old.self.Addr
			}
			join(t, config, head)
			await(t, "head:alive new:alive old:dead", head)
		})
	}
}

func TestADuplicateNameDisturbsNobody(t *testing.T) {
	t.Parallel()
	head := found(t)
	original := join(t, Config{Name: "a", Boot: "same"}, head)
	await(t, "head:alive same:alive", head)
	clone := join(t, Config{Name: "a", Boot: "same"}, head)
	await(t, "head:alive same:alive same:alive", head, original, clone)
	if got := head.Members(); got[0] != original.Self() || got[1] != clone.Self() {
		t.Errorf("the original does not come first in %+v", got)
	}
	if err := clone.Leave(t.Context()); err != nil {
		t.Fatal(err)
	}
	await(t, "head:alive same:alive same:left", head, original)
	if got := head.Members()[0]; got != original.Self() {
		t.Errorf("the survivor is %+v", got)
	}
}
