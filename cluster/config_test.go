package cluster

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestBadConfigs(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*Config){
		"no cluster token":        func(c *Config) { c.Token = Token{} },
		"needs a name":            func(c *Config) { c.Name = "" },
		"is neither":              func(c *Config) { c.Role = "" },
		"too long for gossip":     func(c *Config) { c.Name = strings.Repeat("n", 512) },
		"not a range of ports":    func(c *Config) { c.Ports = [2]int{9, 8} },
		"cannot advertise":        func(c *Config) { c.Advertise = netip.IPv4Unspecified() },
		`listen on "127.0.0.1"`:   func(c *Config) { c.Listen = "127.0.0.1" },
		`listen on "[::1]:70000"`: func(c *Config) { c.Listen = "[::1]:70000" },
	} {
		config := Config{Name: "a", Role: Node, Token: tokenOf(t), Listen: anyPort}
		spoil(&config)
		if _, err := Join(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATakenPortIsNamed(t *testing.T) {
	t.Parallel()
	udp, err := net.ListenPacket("udp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	for _, taken := range []net.Addr{listenTCP(t).Addr(), udp.LocalAddr()} {
		port := int(addrPort(taken).Port())
		config := Config{Name: "a", Role: Node, Token: tokenOf(t), Listen: taken.String()}
		_, err := Join(t.Context(), config)
		if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "port "+strconv.Itoa(port)+" is taken") {
			t.Errorf("%s gives %v", taken.Network(), err)
		}
		config.Listen, config.Ports = anyPort, [2]int{port, port}
		if _, err := Join(t.Context(), config); err == nil || !strings.Contains(err.Error(), "from "+strconv.Itoa(port)) {
			t.Errorf("a full range gives %v", err)
		}
	}
}

func TestPortsComeFromTheRange(t *testing.T) {
	t.Parallel()
	if port := join(t, Config{Boot: "a", Ports: quietPorts}).Self().Addr.Port(); int(port) < quietPorts[0] || int(port) > quietPorts[1] {
		t.Errorf("got port %d", port)
	}
}

func TestTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	loopback := netip.MustParseAddr("127.0.0.1")
	// The node reached a node by one address, and the coordinator advertises another.
	seed := &answer{Self: card{Addr: "[::1]:1"}, Coordinators: []card{{Addr: "127.0.0.1:1"}}}
	for _, c := range []struct {
		config Config
		listen netip.Addr
		seed   *answer
		want   string
	}{
		{Config{Advertise: netip.MustParseAddr("127.0.0.9")}, loopback, seed, "127.0.0.9"},
		{Config{}, netip.MustParseAddr("127.0.0.8"), seed, "127.0.0.8"},
		{Config{}, netip.IPv4Unspecified(), seed, "127.0.0.1"},
		{Config{Seeds: []string{"localhost:1", "127.0.0.1:1"}}, netip.Addr{}, nil, "127.0.0.1"},
	} {
		if got, err := c.config.advertiseAddr(c.listen, c.seed); err != nil || got.String() != c.want {
			t.Errorf("%+v advertises %s, %v", c, got, err)
		}
	}
	if got := join(t, Config{Boot: "a", Listen: "localhost:0"}).Self().Addr.Addr(); got != loopback {
		t.Errorf("localhost is %s", got)
	}
}
