package dashboard

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readTimeout    = 10 * time.Second
	writeTimeout   = 30 * time.Second
	idleTimeout    = time.Minute
	maxHeader      = 32 << 10
	maxConnections = 256
)

// Serve serves HTTP until ctx ends, within limits that keep strangers from using up the port or the process's files.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	var open connections
	server := &http.Server{
		Handler: handler, ConnContext: open.admit, ConnState: open.forget, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeader,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// connections makes room for a new connection by closing an old one. Refusing the new one would let a few idle sockets lock everyone out.
type connections struct {
	mu   sync.Mutex
	list []*connection // oldest first
}

type connection struct {
	net.Conn
	vouched atomic.Bool // a request on it had a session
}

type connectionKey struct{}

func (c *connections) admit(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.list) >= maxConnections {
		victim := max(slices.IndexFunc(c.list, func(old *connection) bool { return !old.vouched.Load() }), 0)
		c.list[victim].Close()
		c.list = slices.Delete(c.list, victim, victim+1)
	}
	admitted := &connection{Conn: conn}
	c.list = append(c.list, admitted)
	return context.WithValue(ctx, connectionKey{}, admitted)
}

func (c *connections) forget(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.list = slices.DeleteFunc(c.list, func(old *connection) bool { return old.Conn == conn })
	}
}

// vouchFor has a request's connection closed only after those of strangers.
func vouchFor(r *http.Request) {
	if conn, ok := r.Context().Value(connectionKey{}).(*connection); ok {
		conn.vouched.Store(true)
	}
}
