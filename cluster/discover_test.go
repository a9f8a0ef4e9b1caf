package cluster

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"
)

// listenTCP's connections are made, and then meet silence unless the test accepts them.
func listenTCP(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	web := httptest.NewUnstartedServer(nil)
	web.Config.ErrorLog = log.New(io.Discard, "", 0)
	web.StartTLS()
	defer web.Close()
	token := NewToken()
	causes := []struct {
		addr string
		is   error
		text string
	}{
		{found(t).self.Addr, ErrWrongToken, "wrong token"},
		{refusingAddr(t), syscall.ECONNREFUSED, "nothing listens"},
		{web.Listener.Addr().String(), errNotMuster, "not Muster"},
		{startNATS(t, token).Addr().String(), errNotMuster, "not Muster"},
	}
	for _, c := range causes {
		_, discoverErr := Discover(t.Context(), []string{c.addr}, token)
		_, joinErr := Join(t.Context(), Config{Name: "a", Role: Node, Token: token, Listen: anyPort, Seeds: []string{c.addr}})
		for _, err := range []error{discoverErr, joinErr} {
			if err == nil || !strings.Contains(err.Error(), c.text) || !strings.Contains(err.Error(), c.addr) {
				t.Errorf("got %v, want %q and %s", err, c.text, c.addr)
			}
			for _, other := range causes {
				if errors.Is(err, other.is) != errors.Is(c.is, other.is) {
					t.Errorf("errors.Is(%q, %q) is wrong", err, other.is)
				}
			}
		}
	}
	_, err := Join(t.Context(), Config{Name: "a", Role: Coordinator, Token: token, Listen: anyPort, Seeds: []string{causes[0].addr}})
	if !errors.Is(err, ErrWrongToken) {
		t.Errorf("a coordinator with the wrong token gets %v", err)
	}
}

func TestDiscoverPassesOverBadAddresses(t *testing.T) {
	t.Parallel()
	head, lone := found(t), join(t, Config{Boot: "lone"})
	addrs := []string{listenTCP(t).Addr().String(), refusingAddr(t), lone.self.Addr, head.self.Addr}
	if got, err := Discover(t.Context(), addrs, tokenOf(t)); err != nil || len(got) != 1 || got[0] != head.Self() {
		t.Errorf("got %+v, %v", got, err)
	}
	if got := view(head); got != "head:alive" {
		t.Errorf("Discover changed the cluster to %q", got)
	}
	if _, err := Discover(t.Context(), []string{lone.self.Addr}, tokenOf(t)); err == nil || !strings.Contains(err.Error(), "no live coordinator") {
		t.Errorf("a cluster of nodes gives %v", err)
	}
}

func TestCallsEndWithTheirContext(t *testing.T) {
	t.Parallel()
	silent := []string{listenTCP(t).Addr().String()}
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	_, connectErr := Connect(ctx, tokenOf(t), fixed(silent...))
	_, joinErr := Join(ctx, Config{Name: "a", Role: Coordinator, Token: tokenOf(t), Listen: anyPort, Seeds: silent})
	if !errors.Is(connectErr, context.Canceled) || !errors.Is(joinErr, context.Canceled) {
		t.Errorf("Connect gives %v, and Join %v", connectErr, joinErr)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := Discover(ctx, silent, tokenOf(t)); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "no answer") {
		t.Errorf("Discover gives %v", err)
	}
}
