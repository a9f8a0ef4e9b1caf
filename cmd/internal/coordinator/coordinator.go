// Package coordinator is the daemon that owns the queue. It starts gossip and NATS, feeds
// what it hears to its core, stores the core's decisions and then announces them.
package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/broker"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
)

// DefaultNodeTimeout is how long a node may be silent before it is lost.
const DefaultNodeTimeout = 5 * time.Second

const (
	tokenFile = "token"
	// The mode is part of the format: JetStream deletes a standalone server's data when it joins a cluster.
	dirFormat = "coordinator %d standalone"
)

// Config describes a coordinator.
type Config struct {
	// Listen is the gossip address. NATS has the next port; with port 0 both have any free one.
	Listen    string
	Advertise netip.Addr
	DataDir   string
	// Token may be zero, for the one kept in DataDir.
	Token       cluster.Token
	NodeTimeout time.Duration
	// Ephemeral skips syncing to disk, for a cluster that ends with its process.
	Ephemeral bool
	Log       *slog.Logger
}

// Coordinator is a running coordinator.
type Coordinator struct {
	config   Config
	dir      *datadir.Dir
	gossip   *cluster.Membership
	cleanups []func()
	// TokenFile is where the token is kept, unless it was given.
	TokenFile string
}

// Start returns once the coordinator takes requests. ctx bounds only the call.
func Start(ctx context.Context, config Config) (*Coordinator, error) {
	c := &Coordinator{config: config}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Coordinator) start(ctx context.Context) (err error) {
	if c.dir, err = datadir.Open(c.config.DataDir, fmt.Sprintf(dirFormat, store.Format)); err != nil {
		return err
	}
	c.onClose(c.dir.Close)
	if err := c.loadToken(); err != nil {
		return err
	}
	server, err := c.startBroker()
	if err != nil {
		return err
	}
	conn, err := nats.Connect("", nats.InProcessServer(server), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.config.Log.Warn("nats: " + err.Error()) }))
	if err != nil {
		return fmt.Errorf("connect to the embedded NATS server: %w", err)
	}
	c.onClose(conn.Close)
	loop, err := c.resume(ctx, conn)
	if err != nil {
		return err
	}
	// Gossip comes after NATS, so that whoever finds us can use us.
	if c.gossip, err = cluster.Join(ctx, cluster.Config{
		Name: "coordinator", Role: cluster.Coordinator, Boot: rand.Text(), NATS: ":" + strconv.Itoa(server.Port()), Protocol: wire.Protocol,
		Token: c.config.Token, Listen: c.config.Listen, Advertise: c.config.Advertise, Log: c.config.Log,
	}); err != nil {
		return err
	}
	c.onClose(func() { _ = c.gossip.Close() })
	c.onClose(loop.start(c.gossip))
	return c.publishLogin()
}

func (c *Coordinator) loadToken() (err error) {
	if c.config.Token != (cluster.Token{}) {
		return nil
	}
	c.TokenFile = c.dir.Join(tokenFile)
	if c.config.Token, err = cluster.ReadToken(c.TokenFile); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(c.dir.Join("jetstream")); err == nil {
		return fmt.Errorf("the cluster in %s was started with a token of your own, and a new one would lock its nodes out; give it by %s or --token-file", c.dir.Path, wire.TokenVariable)
	}
	c.config.Token = cluster.NewToken()
	return c.dir.WriteFile(tokenFile, []byte(c.config.Token.Secret()+"\n"))
}

func (c *Coordinator) startBroker() (*broker.Broker, error) {
	host, portText, err := net.SplitHostPort(c.config.Listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 1<<16-1 {
		return nil, fmt.Errorf("cannot listen on %q; write HOST:PORT or :PORT, with a port below 65535", c.config.Listen)
	}
	if port != 0 {
		port++
	}
	if host == "" && c.config.Advertise.IsLoopback() {
		host = c.config.Advertise.String()
	}
	server, err := broker.Start(broker.Config{
		Host: host, Port: int(port), Dir: c.dir.Path, TLS: c.config.Token.ServerTLS(), Durable: !c.config.Ephemeral, Log: c.config.Log,
	})
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("port %d is already in use, perhaps by another coordinator; NATS needs the port after that of --listen, so choose another --listen", port)
	}
	if err == nil {
		c.onClose(server.Close)
	}
	return server, err
}

// resume opens the store, begins a new term and subscribes to requests.
func (c *Coordinator) resume(ctx context.Context, conn *nats.Conn) (*loop, error) {
	disk, err := c.dir.Disk()
	if err != nil {
		return nil, err
	}
	if disk.NFS && !c.config.Ephemeral {
		c.config.Log.Warn("the data directory is on NFS, where locks and syncs are slow and less sure; give --data-dir on a local disk", "dir", c.dir.Path)
	}
	records, err := store.Open(conn)
	if err != nil {
		return nil, err
	}
	if err := records.Create(ctx, store.Limits{Logs: min(disk.Size/10, 32<<30), Blobs: min(disk.Size/4, 256<<30)}); err != nil {
		return nil, err
	}
	state, err := records.Load(ctx)
	if err != nil {
		return nil, err
	}
	// The clock keeps terms rising even if the directory was wiped while nodes ran on.
	state.Term = max(state.Term+1, uint64(time.Now().UnixMilli()))
	if err := records.SaveTerm(ctx, state.Term); err != nil {
		return nil, err
	}
	return newLoop(conn, records, state, c.config)
}

func (c *Coordinator) publishLogin() error {
	if c.config.Ephemeral {
		return nil
	}
	path := c.dir.Join(datadir.LoginFile)
	c.onClose(func() { os.Remove(path) })
	return datadir.Login{Addr: c.Addr(), Token: c.config.Token.Secret()}.Write(path)
}

// Addr returns the address to join.
func (c *Coordinator) Addr() string { return c.gossip.Self().Addr.String() }

func (c *Coordinator) onClose(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

// Close stops the coordinator. Running jobs carry on, and the next coordinator takes them up.
func (c *Coordinator) Close() {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
}
