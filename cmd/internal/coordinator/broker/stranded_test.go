package broker

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/cluster"
)

func TestAServerThatLosesItsPeersSendsClientsAway(t *testing.T) {
	token := cluster.NewToken()
	var routes []string
	var listeners []net.Listener
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listeners, routes = append(listeners, listener), append(routes, listener.Addr().String())
	}
	listeners[2].Close() // one peer is down from the start
	var brokers []*Broker
	for i, listener := range listeners[:2] {
		listener.Close()
		b, err := Start(Config{
			Name: fmt.Sprint("peer", i), Host: "127.0.0.1", Dir: t.TempDir(), TLS: token.ServerTLS(),
			Routes: routes, RoutePort: listener.Addr().(*net.TCPAddr).Port, Log: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		brokers = append(brokers, b)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	for brokers[0].current.Load().NumRemotes() == 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	var shedding sync.WaitGroup
	shedding.Go(func() { brokers[0].ShedWithoutQuorum(ctx) })
	defer shedding.Wait()
	defer cancel()

	connect := func(url string, option nats.Option) *nats.Conn {
		conn, err := nats.Connect(url, option, nats.NoReconnect(), nats.Timeout(time.Minute))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		return conn
	}
	own, remote := connect("", nats.InProcessServer(brokers[0])), connect(fmt.Sprint("127.0.0.1:", brokers[0].Port()), nats.Secure(token.ClientTLS()))
	closed := remote.StatusChanged(nats.CLOSED)
	if time.Sleep(2 * routePoll); remote.Flush() != nil {
		t.Fatal("two of three servers did not keep their client")
	}
	brokers[1].Close()
	select {
	case <-closed:
	case <-ctx.Done():
		t.Error("the last server kept its client")
	}
	if err := own.Flush(); err != nil {
		t.Errorf("the coordinator's own connection: %v", err)
	}
}
