package client

import (
	"net"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/cluster"
)

func TestConnectOutlastsARestartOfNATS(t *testing.T) {
	token := cluster.NewToken()
	dying, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	next, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: dying.Addr().(*net.TCPAddr).Port, NoSigs: true, NoLog: true,
		TLSConfig: token.ServerTLS(), TLSVerify: true, TLSTimeout: dialTimeout.Seconds(),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer next.Shutdown()

	// The first server hangs up on the first caller, and only then makes way for the next.
	var restart errgroup.Group
	restart.Go(func() error {
		conn, err := dying.Accept()
		if err == nil {
			conn.Close()
			dying.Close()
			next.Start()
		}
		return err
	})
	c := &Client{connection: &connection{token: token, servers: []string{dying.Addr().String()}}}
	conn, err := c.connect(t.Context())
	dying.Close()
	if restartErr := restart.Wait(); err != nil || restartErr != nil {
		t.Fatal(err, restartErr)
	}
	conn.Close()
}
