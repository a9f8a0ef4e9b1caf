// Package natstest runs a real NATS server in a test's process.
package natstest

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// patience is long enough for a host that other tests keep busy.
const patience = time.Minute

// Start returns a server with JetStream that opens no port and keeps its streams in dir. The test's end shuts it down.
func Start(t testing.TB, dir string) *server.Server {
	t.Helper()
	return StartWith(t, server.Options{JetStream: true, StoreDir: dir})
}

// StartWith is Start with other options.
func StartWith(t testing.TB, options server.Options) *server.Server {
	t.Helper()
	options.DontListen, options.NoSigs = true, true
	started, err := server.NewServer(&options)
	if err != nil {
		t.Fatal(err)
	}
	started.Start()
	t.Cleanup(started.WaitForShutdown)
	t.Cleanup(started.Shutdown)
	if !started.ReadyForConnections(patience) {
		t.Fatal("NATS did not start")
	}
	return started
}

// Connect returns a connection to a server in this process. The test's end closes it.
func Connect(t testing.TB, to nats.InProcessConnProvider) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect("", nats.InProcessServer(to), nats.Timeout(patience))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}
