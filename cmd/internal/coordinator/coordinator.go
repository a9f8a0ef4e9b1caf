// Package coordinator is the daemon that owns the queue. It starts gossip and NATS, feeds
// what it hears to its core, stores the core's decisions and then announces them.
package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/broker"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
)

// DefaultNodeTimeout is how long a node may be silent before it is lost.
const DefaultNodeTimeout = 5 * time.Second

const tokenFile = "token"

// Config describes a coordinator.
type Config struct {
	// Listen is the gossip address. NATS has the next port; with port 0 both have any free one.
	Listen    string
	Advertise netip.Addr
	DataDir   string
	// Token may be zero, for the one kept in DataDir.
	Token       cluster.Token
	NodeTimeout time.Duration
	// Peers are the gossip addresses of the cluster's coordinators, with or without this one.
	Peers []string
	// NATS holds the URLs of a NATS cluster to use, in place of the embedded server.
	NATS string
	// HTTP is the address of the web page and the metrics, or NoHTTP. By default they are on loopback, two ports after Listen.
	HTTP string
	// HTTPNames are further host names by which browsers may ask for the page.
	HTTPNames []string
	// Ephemeral skips syncing to disk and has no HTTP by default, for a cluster that ends with its process.
	Ephemeral bool
	Log       *slog.Logger
}

// mode is part of the data directory's format: JetStream deletes a standalone server's data when it joins a cluster.
func (c *Config) mode() string {
	switch {
	case c.NATS != "":
		return "with --nats"
	case len(c.Peers) > 0:
		return "with --peers"
	}
	return "standalone"
}

// Coordinator is a running coordinator.
type Coordinator struct {
	config   Config
	dir      *datadir.Dir
	gossip   *cluster.Membership
	broker   *broker.Broker // nil with Config.NATS
	store    *store.Store
	disk     *diskWatch
	leading  atomic.Bool
	cleanups []func()
	// TokenFile is where the token is kept, unless it was given.
	TokenFile string
	// HTTPAddr is where the web page is, or empty.
	HTTPAddr string
}

// Start returns once the coordinator takes requests, or with peers, once it stands by. ctx bounds only the call.
func Start(ctx context.Context, config Config) (*Coordinator, error) {
	c := &Coordinator{config: config}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Coordinator) start(ctx context.Context) (err error) {
	if err := c.config.checkPeers(ctx); err != nil {
		return err
	}
	if c.dir, err = datadir.Open(c.config.DataDir, fmt.Sprintf("coordinator %d %s", store.Format, c.config.mode()), "jetstream", "name", ballastFile, datadir.LoginFile); err != nil {
		return err
	}
	c.onClose(c.dir.Close)
	if err := c.loadToken(); err != nil {
		return err
	}
	if err := c.startServices(ctx); err != nil {
		return err
	}
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	c.onClose(conn.Close)
	if c.store, err = store.Open(conn); err != nil {
		return err
	}
	if c.disk, err = newDiskWatch(c); err != nil {
		return err
	}
	// Alone, it must lead at once, and can say why it cannot. With peers, it may have to wait for them.
	var first *loop
	if len(c.config.Peers) == 0 {
		if first, err = c.takeOver(ctx); err != nil {
			return err
		}
	}
	running, stop := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { c.campaign(running, first) })
	group.Go(func() { c.disk.run(running) })
	if c.broker != nil {
		group.Go(func() { c.broker.ShedWhileStranded(running) })
	}
	c.onClose(func() {
		stop()
		group.Wait()
	})
	if err := c.startHTTP(conn); err != nil {
		return err
	}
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
