package cluster

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseAddrs(t *testing.T) {
	t.Parallel()
	got, err := ParseAddrs("head, 10.0.0.1:9,gpu_b.example.,::1,[::2],[fe80::1%eth0]:7")
	want := []string{"head:7400", "10.0.0.1:9", "gpu_b.example.:7400", "[::1]:7400", "[::2]:7400", "[fe80::1%eth0]:7"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{"", " ", "a,,b", "a,", ":7400", "a:", "a:0", "a:65536", "a:http", "a b", "nats://a:1", "a:1:2", "::%]", "[", "\x1b[2J"} {
		if got, err := ParseAddrs(bad); err == nil {
			t.Errorf("%q gives %q", bad, got)
		}
	}
}

func TestParseAddrsReadsItsOwnOutput(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.StringMatching(`(\[?[a1:.%]{1,5}\]?(:[0-9]{1,5})?[, ]?){1,2}`).Draw(t, "list")
		addrs, err := ParseAddrs(list)
		if again, againErr := ParseAddrs(strings.Join(addrs, ",")); !slices.Equal(again, addrs) || (err == nil) != (againErr == nil) {
			t.Errorf("%q became %q, %v", addrs, again, againErr)
		}
	})
}

func TestLocalAddr(t *testing.T) {
	t.Parallel()
	for _, to := range []string{"127.0.0.1", "::ffff:127.0.0.1"} {
		if got, err := localAddr(netip.MustParseAddr(to)); err != nil || got.String() != "127.0.0.1" {
			t.Errorf("the way to %s is %s, %v", to, got, err)
		}
	}
	if got, err := localAddr(netip.Addr{}); err == nil {
		t.Errorf("the way to nowhere is %s", got)
	}
}
