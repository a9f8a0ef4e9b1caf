// Package broker runs the coordinator's embedded NATS server.
package broker

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Config says where the server listens and stores.
type Config struct {
	Host string
	Port int // 0 for any
	Dir  string
	TLS  *tls.Config // must demand a client certificate: it is the only authentication
	// Durable syncs each write to disk before it is acknowledged.
	Durable bool
	Log     *slog.Logger
}

// Broker is a running NATS server with JetStream.
type Broker struct{ server *server.Server }

// A large store takes a while to recover.
const startTimeout = 5 * time.Minute

// Start returns once the server takes connections.
func Start(config Config) (*Broker, error) {
	options := &server.Options{
		ServerName: "muster",
		Host:       config.Host, Port: config.Port,
		NoSigs:    true,
		TLSConfig: config.TLS, TLSVerify: true, TLSTimeout: 10,
		JetStream: true, StoreDir: config.Dir, SyncAlways: config.Durable,
		// The streams have their own caps. The default would refuse them once the disk has filled a little.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 64 << 20,
		DisableJetStreamBanner: true,
		PingInterval:           10 * time.Second,
	}
	if config.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	natsServer, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	log := &logger{Logger: config.Log}
	natsServer.SetLogger(log, false, false)
	natsServer.Start() // reports a failure only to its logger
	if err = log.failure(); err == nil && !natsServer.ReadyForConnections(startTimeout) {
		err = errors.New("it did not become ready")
	}
	b := &Broker{natsServer}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("start NATS on %s: %w", net.JoinHostPort(config.Host, strconv.Itoa(config.Port)), err)
	}
	return b, nil
}

// Port returns the port that the server listens on.
func (b *Broker) Port() int { return b.server.Addr().(*net.TCPAddr).Port }

// InProcessConn connects without a socket. It makes Broker a nats.InProcessConnProvider.
func (b *Broker) InProcessConn() (net.Conn, error) { return b.server.InProcessConn() }

// Close stops the server and waits for it.
func (b *Broker) Close() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

// logger passes the server's complaints on, and keeps the first fatal one.
type logger struct {
	*slog.Logger
	mu    sync.Mutex
	fatal error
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

func (l *logger) Errorf(format string, args ...any) { l.Warnf(format, args...) }
func (l *logger) Warnf(format string, args ...any)  { l.Warn("nats: " + fmt.Sprintf(format, args...)) }
func (l *logger) Noticef(string, ...any)            {}
func (l *logger) Debugf(string, ...any)             {}
func (l *logger) Tracef(string, ...any)             {}
