// Package broker runs the coordinator's embedded NATS server.
package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-gpu/muster/cmd/internal/hang"
)

// Config says where the server listens and stores.
type Config struct {
	Name string // unique among its peers, and the same at each start
	Host string
	Port int // 0 for any
	Dir  string
	TLS  *tls.Config // must demand a client certificate: it is the only authentication
	// Durable syncs each write to disk before it is acknowledged.
	Durable bool
	// Routes holds every server's host:port for replication, this one's too. RoutePort is ours.
	Routes    []string
	RoutePort int
	Log       *slog.Logger
}

// Broker is a running NATS server with JetStream.
type Broker struct {
	config  Config
	current atomic.Pointer[instance]
}

type instance struct {
	*server.Server
	log *logger
	// stop returns ErrHung or nil, and does its work once.
	stop func() error
}

// A large store takes a while to recover.
const startTimeout = 5 * time.Minute

// Start returns once the server takes connections.
func Start(config Config) (*Broker, error) {
	b := &Broker{config: config}
	if err := b.start(); err != nil {
		return nil, err
	}
	b.config.Port = b.current.Load().Addr().(*net.TCPAddr).Port
	return b, nil
}

func (c *Config) options() *server.Options {
	options := &server.Options{
		ServerName: c.Name,
		Host:       c.Host, Port: cmp.Or(c.Port, server.RANDOM_PORT),
		NoSigs:     true,
		MaxPayload: 8 << 20, // for the record of a gang of thousands
		TLSConfig:  c.TLS, TLSVerify: true, TLSTimeout: 10,
		JetStream: true, StoreDir: c.Dir, SyncAlways: c.Durable,
		// The streams have their own caps. The default would refuse them once the disk has filled a little.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 64 << 20,
		DisableJetStreamBanner: true,
		PingInterval:           10 * time.Second,
	}
	for _, route := range c.Routes {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: route})
		options.Cluster = server.ClusterOpts{
			Name: "muster", Host: c.Host, Port: c.RoutePort, TLSConfig: c.TLS, TLSTimeout: 10,
			NoAdvertise: true, PingInterval: 2 * time.Second, MaxPingsOut: 2,
		}
	}
	return options
}

func (b *Broker) start() error {
	if b.config.Durable {
		if err := noteRunning(b.config.Dir); err != nil {
			return fmt.Errorf("start NATS: %w", err)
		}
	}
	natsServer, err := server.NewServer(b.config.options())
	if err != nil {
		return fmt.Errorf("start NATS: %w", err)
	}
	log := &logger{Logger: b.config.Log}
	natsServer.SetLogger(log, false, false)
	b.current.Store(&instance{natsServer, log, sync.OnceValue(func() error { return b.stop(natsServer, log) })})
	natsServer.Start()
	// The server reports a failure to start only to its logger, and one to listen for routes only after Start has returned.
	for deadline := time.Now().Add(startTimeout); err == nil && !natsServer.ReadyForConnections(50*time.Millisecond); {
		if err = log.failure(); err == nil && time.Now().After(deadline) {
			err = errors.New("it did not become ready")
		}
	}
	if err = cmp.Or(err, log.failure()); err != nil {
		b.Close()
		return fmt.Errorf("start NATS: %w", err)
	}
	return nil
}

// Port returns the port that the server listens on.
func (b *Broker) Port() int { return b.config.Port }

// InProcessConn connects without a socket. It makes Broker a nats.InProcessConnProvider.
func (b *Broker) InProcessConn() (net.Conn, error) { return b.current.Load().InProcessConn() }

// Restart replaces the server with a new one on the same ports and data, and calls between while neither runs.
// If that fails, Fault says so.
func (b *Broker) Restart(between func() error) error {
	if err := b.current.Load().stop(); err != nil {
		return err
	}
	if err := between(); err != nil {
		return err
	}
	return b.start()
}

// Close stops the server and waits for it, unless it hangs.
func (b *Broker) Close() { _ = b.current.Load().stop() }

func (b *Broker) stop(natsServer *server.Server, log *logger) error {
	stopped := hang.ReturnsWithin(hangTimeout, func() {
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	})
	if !stopped {
		return ErrHung
	}
	// A write that failed may have left half a message, as a crash does.
	if b.config.Durable && log.writeFailure.Load() == nil {
		_ = noteStopped(b.config.Dir) // without the note, the stop counts as a crash
	}
	return nil
}

const warningsPerMinute = 8

// logger passes the server's complaints on, and keeps the first fatal one.
type logger struct {
	*slog.Logger
	mu       sync.Mutex
	fatal    error
	since    time.Time
	warnings int
	// writeFailure is the last complaint that showed a failed write.
	writeFailure atomic.Pointer[string]
}

func (l *logger) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}

func (l *logger) Fatalf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fatal != nil {
		return
	}
	l.fatal = fmt.Errorf(format, args...)
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			l.fatal = cause
		}
	}
}

func (l *logger) Warnf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	for _, sign := range []string{syscall.ENOSPC.Error(), syscall.EDQUOT.Error(), "out of resources", "Critical write error"} {
		if strings.Contains(message, sign) {
			l.writeFailure.Store(&message)
		}
	}
	// While a peer is down, the server says so several times a second.
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > time.Minute {
		l.since, l.warnings = time.Now(), 0
	}
	l.warnings++
	if l.warnings <= warningsPerMinute {
		l.Warn("nats: " + message)
	}
}

func (l *logger) Errorf(format string, args ...any) { l.Warnf(format, args...) }
func (l *logger) Noticef(string, ...any)            {}
func (l *logger) Debugf(string, ...any)             {}
func (l *logger) Tracef(string, ...any)             {}
