package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/core"
	"github.com/muster-gpu/muster/internal/store"
)

// campaign leads whenever it can get the lease, until ctx ends. l is a term that has already begun, or nil.
func (c *Coordinator) campaign(ctx context.Context, l *loop) {
	for complaint := ""; ; l = nil {
		var err error
		if l == nil {
			l, err = c.standBy(ctx)
		}
		led := err == nil
		if led {
			err = c.lead(ctx, l)
		}
		switch {
		case ctx.Err() != nil:
			return
		case led:
			complaint = ""
			c.config.Log.Warn("this coordinator no longer leads", "term", l.lease.Term, "because", err)
		case err.Error() != complaint:
			complaint = err.Error()
			c.config.Log.Warn("this coordinator stands by", "because", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryInterval):
		}
	}
}

// takeOver begins a term at once. With no peers, the lock on the data directory shows that the last holder is gone.
func (c *Coordinator) takeOver(ctx context.Context) (*loop, error) {
	if err := c.createStore(ctx); err != nil {
		return nil, err
	}
	if c.broker == nil { // another directory may serve the same NATS cluster
		return c.standBy(ctx)
	}
	lease, err := c.store.TakeLease(ctx, 0)
	if err != nil {
		return nil, err
	}
	return c.begin(ctx, lease)
}

func (c *Coordinator) standBy(ctx context.Context) (*loop, error) {
	exists, err := c.store.Exists(ctx)
	if err == nil && !exists {
		err = c.createStore(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the store is not there yet; a new cluster needs all its peers, and later most of them: %w", err)
	}
	lease, err := c.store.AwaitLease(ctx, store.Candidate{
		Boot:   c.gossip.Self().Boot,
		IsGone: func(boot string) bool { return rumors(c.gossip.Members())[boot] != core.Alive },
	})
	if err != nil {
		return nil, err
	}
	return c.begin(ctx, lease)
}

func (c *Coordinator) createStore(ctx context.Context) error {
	if c.broker != nil {
		return c.store.Create(ctx, c.disk.layout())
	}
	// Somebody else's servers: take three copies if they have that many, and as much room as they will give.
	const notEnoughPeers, notClustered, notEnoughStorage = 10005, 10074, 10047
	const noJetStream, capRequired = 10039, 10113
	layout := store.Layout{Logs: 8 << 30, Blobs: 64 << 30, Replicas: 3}
	for {
		err := c.store.Create(ctx, layout)
		refusal, refused := errors.AsType[*jetstream.APIError](err)
		switch {
		case refused && refusal.ErrorCode == notClustered && layout.Replicas > 1:
			layout.Replicas = 1
		case refused && (refusal.ErrorCode == notEnoughStorage || refusal.ErrorCode == notEnoughPeers) && layout.Logs > 8<<20:
			layout.Logs, layout.Blobs = layout.Logs/2, layout.Blobs/2
		case refused && refusal.ErrorCode == capRequired:
			return fmt.Errorf("%w; turn off max_bytes_required for the NATS account, since a cap on the jobs' records could keep jobs from ending", err)
		case store.Unreachable(err), refused && refusal.ErrorCode == noJetStream:
			return fmt.Errorf("%w; does the NATS account have JetStream?", err)
		default:
			return err
		}
	}
}

// begin reads the state that the last term left, and subscribes to requests.
func (c *Coordinator) begin(ctx context.Context, lease *store.Lease) (*loop, error) {
	// A large state takes longer to read than the others would wait.
	loading, loaded := context.WithCancel(ctx)
	var beating sync.WaitGroup
	beating.Go(func() { _ = lease.Beat(loading) }) // the term's first write finds a lost lease too
	state, err := c.store.Load(ctx)
	if err == nil {
		err = lease.AdoptTimes(ctx, state)
	}
	loaded()
	if beating.Wait(); err != nil {
		lease.Release(ctx)
		return nil, err
	}
	state.Term = lease.Term
	// A connection for each term, whose end takes the subscriptions with it.
	conn, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	l := &loop{
		core: core.New(state, c.config.NodeTimeout, time.Now()), conn: conn, store: c.store, lease: lease, disk: c.disk, log: c.config.Log,
		events: make(chan event, maxEvents), chores: newChores(c.store, c.config.Log, state),
	}
	if err := l.subscribe(); err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

// lead runs a term, and returns why it ended.
func (c *Coordinator) lead(ctx context.Context, l *loop) error {
	c.config.Log.Info("this coordinator leads", "term", l.lease.Term)
	c.leading.Store(true)
	defer c.leading.Store(false)
	ctx, end := context.WithCancelCause(ctx)
	var group sync.WaitGroup
	group.Go(func() { end(l.lease.Beat(ctx)) })
	group.Go(func() { l.chores.work(ctx, l.chores.envs) })
	group.Go(func() { l.chores.work(ctx, l.chores.jobs) })
	group.Go(func() { keepRoomForFiles(ctx, l.store, l.log) })
	l.run(ctx, c.gossip)
	end(store.ErrDeposed)
	l.conn.Close()
	group.Wait()
	l.lease.Release(ctx)
	return context.Cause(ctx)
}
