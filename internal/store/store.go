// Package store keeps a cluster's jobs, logs and files in JetStream.
package store

import (
	"context"
	"errors"
	"fmt"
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

// Limits caps the streams that grow with use, so that they cannot crowd out the job records.
type Limits struct {
	Logs, Blobs int64
}

// Store is a view of the cluster's streams through one connection. It is safe for concurrent use.
type Store struct {
	conn *nats.Conn
	js   jetstream.JetStream

	records, envs, logs, blobs *stream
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

// Create makes the streams, or brings their limits up to date. Only the coordinator calls it.
//
// Records are plain streams that keep each subject's last message, and not key-value
// buckets: those answer reads from any replica, and so can miss their own writes.
func (s *Store) Create(ctx context.Context, limits Limits) error {
	for _, config := range []jetstream.StreamConfig{
		{Name: recordStream, Subjects: []string{recordSubjects}, MaxMsgsPerSubject: 1},
		{Name: envStream, Subjects: []string{envPrefix + ">"}, MaxMsgsPerSubject: 1},
		{
			Name: logStream, Subjects: []string{logPrefix + ">"},
			MaxBytes: limits.Logs, MaxAge: Retention, Discard: jetstream.DiscardOld,
			PersistMode: jetstream.AsyncPersistMode,
		},
		{
			Name: blobStream, Subjects: []string{blobPrefix + ">"}, MaxMsgsPerSubject: 1,
			MaxBytes: limits.Blobs, MaxAge: Retention + blobRefresh, Discard: jetstream.DiscardNew,
			AllowDirect: true, // a blob never changes, so no copy of it is stale
		},
	} {
		if _, err := s.js.CreateOrUpdateStream(ctx, config); err != nil {
			return fmt.Errorf("create the stream %s: %w", config.Name, err)
		}
	}
	return nil
}

// Unreachable reports whether err only means that the store did not answer, so that trying again may help.
func Unreachable(err error) bool {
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
