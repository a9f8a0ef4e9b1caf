// Package client uses a cluster from Go: it submits, watches and cancels jobs, and looks after nodes.
// The muster command reaches a cluster through nothing else, so a program can do all that it does.
//
// An error that is the request's own fault, such as a job that the cluster could
// never hold or an unknown id, is a [*job.InvalidError].
//
// An empty list of jobs or nodes is not nil, so in JSON it is [].
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const (
	dialTimeout = 10 * time.Second
	callTimeout = 3 * time.Second
	retryPause  = 100 * time.Millisecond
	// restartPatience is how long a new connection waits for the NATS server of a coordinator that has just answered.
	restartPatience = 3 * time.Second
	// patience is how long a single request outlasts the coordinator's absence, as while another takes over.
	patience = 30 * time.Second
	// watchPatience is how long someone who follows a job does.
	watchPatience = 30 * time.Minute
)

// Client is a connection to a cluster. It is safe for concurrent use, and outlives restarts of the coordinator.
type Client struct {
	*connection
	user string // empty for this process's
}

// connection is shared by a Client and those that As makes of it.
type connection struct {
	coordinators []cluster.Member // as found by Dial

	token   cluster.Token
	servers []string
	control *nats.Conn
	logs    *store.Store
	skew    atomic.Int64 // how far the coordinator's clock is ahead

	mu   sync.Mutex
	bulk *nats.Conn // opened for the first file, so that files never delay a request
}

// Dial connects to the cluster that config, or else the environment, names.
func Dial(ctx context.Context, config Config) (*Client, error) {
	config, err := config.Resolve()
	if err != nil {
		return nil, err
	}
	addrs, err := cluster.ParseAddrs(config.Addr)
	if err != nil {
		return nil, &job.InvalidError{Err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	coordinators, err := cluster.Discover(ctx, addrs, config.Token)
	if err != nil {
		return nil, err
	}
	c := &Client{connection: &connection{token: config.Token, coordinators: coordinators}}
	for _, coordinator := range coordinators {
		if err := wire.CheckProtocol(coordinator.Protocol); err != nil {
			return nil, err
		}
		c.servers = append(c.servers, coordinator.NATS)
	}
	if c.control, err = c.connect(ctx); err != nil {
		return nil, err
	}
	if c.logs, err = store.Open(c.control); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// As returns a Client that submits, cancels and drains in a user's name, for a program that serves several people.
// It shares c's connection, so closing either closes both.
func (c *Client) As(user string) *Client { return &Client{c.connection, user} }

func (c *Client) actor() string {
	if c.user == "" {
		return User()
	}
	return c.user
}

// connect outlasts a restart of NATS within a coordinator that runs, as on a full disk.
func (c *Client) connect(ctx context.Context) (*nats.Conn, error) {
	for start := time.Now(); ; {
		conn, err := cluster.Connect(ctx, c.token, func() []string { return c.servers },
			nats.ReconnectBufSize(-1), // a request that we have reported as failed must not be sent later
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		if err == nil || time.Since(start) > restartPatience || !serverIsDown(err) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(retryPause):
		}
	}
}

func serverIsDown(err error) bool {
	causes := []error{syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, io.EOF, nats.ErrNoServers}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// files returns the store of inputs and results.
func (c *Client) files(ctx context.Context) (_ *store.Store, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.control.IsClosed() {
		return nil, nats.ErrConnectionClosed
	}
	if c.bulk == nil {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if c.bulk, err = c.connect(ctx); err != nil {
			return nil, err
		}
	}
	files, err := store.Open(c.bulk)
	if err == nil {
		files.Patience = patience
	}
	return files, err
}

// Close ends the connection. Jobs run on.
func (c *Client) Close() {
	c.control.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bulk != nil {
		c.bulk.Close()
	}
}

var errSilent = errors.New("the coordinator has not answered")

// persist repeats try while the coordinator does not answer, for at most limit.
func persist(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	for start := time.Now(); ; {
		tryCtx, cancel := context.WithTimeout(ctx, callTimeout)
		err := try(tryCtx)
		cancel()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil || !store.Unreachable(err) && !errors.Is(err, wire.ErrNotNow) {
			return err
		}
		if errors.Is(err, nats.ErrReconnectBufExceeded) { // we keep no such buffer
			err = nats.ErrDisconnected
		}
		if time.Since(start) > limit {
			return fmt.Errorf("%w for %s; see whether it is running (of several, most must be), and its log: %w", errSilent, limit, err)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(retryPause):
		}
	}
}

func call[Q, A any](ctx context.Context, c *Client, limit time.Duration, method wire.Method[Q, A], request *Q) (answer *A, err error) {
	err = persist(ctx, limit, func(ctx context.Context) error {
		answer, err = method.Call(ctx, c.control, request)
		return err
	})
	return answer, err
}

func checkID(id string) error {
	if wire.ValidJobID(id) {
		return nil
	}
	return &job.InvalidError{Err: fmt.Errorf("%q is not a job's id, which is a number; `muster jobs -a` lists them", id)}
}
