// Package store keeps a cluster's jobs, logs and files in four JetStream streams:
//
//	records       the latest state of each job and node, and the lease  writes.go, lease.go, packs.go, forgotten.go
//	              and the users, and what they have used                users.go, usage.go
//	environments  the variables of each job that has not ended          state.go
//	logs          batches of the ranks' output                          logs.go
//	blobs         blocks of files, named by their SHA-256               blobs.go, sweep.go
//
// Its invariant: the records are always a state that a coordinator can resume from, and hold every decision that anyone
// was told of. Three rules keep that. A write returns only once it is on disk. Only the holder of the [Lease] changes
// what a record says. And no removal is relied on, since after a crash JetStream can bring back a message that a removed
// one had replaced: a job is forgotten by a tombstone, a pack outranks the records that it replaced, and a blob's parts
// are counted before it is reused. Logs and blobs need no lease, since writing one twice does no harm.
//
// JetStream is not taken at its word that it still has what was written: see tally.go, mark.go, load.go and repair.go.
package store

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/internal/backoff"
	"github.com/muster-gpu/muster/internal/redial"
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
	line *redial.Line // nil unless it was opened on one

	records, envs, logs, blobs *stream
	// leastWriteTimeout is firstWriteTimeout, but for tests that make each write only once.
	leastWriteTimeout time.Duration

	// Mark is set by a coordinator before it uses the store, and is otherwise nil.
	Mark *Mark
	// RetryFor is how long Put and Get keep trying while the store is unreachable.
	RetryFor time.Duration
}

// Open returns the store behind conn. It sends nothing.
func Open(conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	if err != nil {
		return nil, err
	}
	named := func(name string) *stream { return &stream{js: js, name: name} }
	return &Store{
		conn: conn, js: js, leastWriteTimeout: firstWriteTimeout,
		records: named(recordStream), envs: named(envStream), logs: named(logStream), blobs: named(blobStream),
	}, nil
}

// streams returns all the streams, each after those that refer to it.
func (s *Store) streams() []*stream { return []*stream{s.records, s.envs, s.logs, s.blobs} }

// Unreachable reports whether err only means that the store did not answer, so that trying again may help.
func Unreachable(err error) bool {
	const unavailable = 10008 // JetStream has no leader just now
	if refusedWith(err, unavailable) {
		return true
	}
	if _, broken := errors.AsType[*net.OpError](err); broken { // the connection failed under the request, and is dialled again
		return true
	}
	for _, passing := range []error{
		nats.ErrConnectionReconnecting, nats.ErrStaleConnection,
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrReconnectBufExceeded,
		nats.ErrDisconnected, jetstream.ErrNoStreamResponse, jetstream.ErrJetStreamNotEnabled,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	return false
}

// storeRetry paces the tries of a request that the store did not answer.
var storeRetry = backoff.Policy{First: leasePoll}

// retry repeats try while the store is unreachable, for at most limit.
func retry(ctx context.Context, limit time.Duration, try func() error) (err error) {
	start := time.Now()
	for range storeRetry.Tries(ctx) {
		if err = try(); !Unreachable(err) || time.Since(start) > limit {
			break
		}
	}
	return err
}
