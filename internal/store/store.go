// Package store keeps a cluster's jobs, logs and files in JetStream.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Retention is how long ended jobs, logs and files are kept.
const Retention = 30 * 24 * time.Hour

const (
	recordStream = "MUSTER_RECORDS"
	envStream    = "MUSTER_ENV"
	logStream    = "MUSTER_LOGS"
	blobStream   = "MUSTER_BLOBS"

	requestTimeout = 10 * time.Second
)

// Store is a view of the cluster's streams through one connection. It is safe for concurrent use.
type Store struct {
	conn *nats.Conn
	js   jetstream.JetStream

	records, envs, logs, blobs *stream

	// Patience is how long Put and Get outlast the store's absence.
	Patience time.Duration
}

// Open returns the store behind conn. It sends nothing.
func Open(conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	if err != nil {
		return nil, err
	}
	named := func(name string) *stream { return &stream{js: js, name: name} }
	return &Store{conn: conn, js: js, records: named(recordStream), envs: named(envStream), logs: named(logStream), blobs: named(blobStream)}, nil
}

// Unreachable reports whether err only means that the store did not answer, so that trying again may help.
func Unreachable(err error) bool {
	const unavailable = 10008 // JetStream has no leader just now
	if refusedWith(err, unavailable) {
		return true
	}
	for _, passing := range []error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded,
		nats.ErrDisconnected, jetstream.ErrNoStreamResponse, jetstream.ErrJetStreamNotEnabled,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}

// patiently repeats try while the store is unreachable.
func (s *Store) patiently(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		if err := try(); !Unreachable(err) || time.Since(start) > s.Patience || pause(ctx, leasePoll) != nil {
			return err
		}
	}
}
