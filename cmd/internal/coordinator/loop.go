package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/core"
	"github.com/muster-gpu/muster/internal/store"
	"github.com/muster-gpu/muster/internal/wire"
)

const (
	tickInterval      = 100 * time.Millisecond
	retryInterval     = 250 * time.Millisecond
	complaintInterval = 10 * time.Second
	maxEvents         = 1024
)

// event changes the core. What it returns, if anything, runs once the change is stored.
type event func(now time.Time) (answer func())

// loop is the one goroutine that touches the core. It takes events in batches, so
// that a burst costs one scheduling pass and one write for each job it changed.
type loop struct {
	core   *core.Core
	conn   *nats.Conn
	store  *store.Store
	lease  *store.Lease
	disk   *diskWatch
	log    *slog.Logger
	events chan event
	chores *chores
}

// post drops the event when the loop is behind: every sender repeats itself.
func (l *loop) post(e event) {
	select {
	case l.events <- e:
	default:
	}
}

// run returns when ctx ends, or the lease is found to be lost.
func (l *loop) run(ctx context.Context, gossip *cluster.Membership) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	l.core.Gossip(rumors(gossip.Members()))
	for {
		var answers []func()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			// One who cannot reach the store may not hear the nodes either. The core takes the gap for a stall of its own.
			if !l.lease.InDoubt() {
				l.core.Tick(time.Now())
			}
		case <-gossip.Changed():
			l.core.Gossip(rumors(gossip.Members()))
		case first := <-l.events:
			answers = append(answers, first(time.Now()))
			for range len(l.events) {
				answers = append(answers, (<-l.events)(time.Now()))
			}
		}
		effects := l.core.Settle()
		if !l.persist(ctx, l.writesOf(ctx, &effects)...) {
			return
		}
		// An answer that changed nothing has passed no fence, and a successor may know jobs that we would deny.
		if len(answers) > 0 && l.lease.InDoubt() && !l.persist(ctx, func() error { return l.lease.Confirm(ctx) }) {
			return
		}
		l.announce(&effects)
		l.chores.follow(&effects)
		for _, answer := range answers {
			if answer != nil {
				answer()
			}
		}
	}
}

func rumors(members []cluster.Member) map[string]core.Rumor {
	rumors := map[string]core.Rumor{}
	for _, member := range members {
		switch member.State {
		case cluster.Alive:
			rumors[member.Boot] = core.Alive
		case cluster.Left:
			rumors[member.Boot] = core.Left
		}
	}
	return rumors
}

func (l *loop) writesOf(ctx context.Context, effects *core.Effects) (writes []func() error) {
	for _, env := range effects.Envs {
		writes = append(writes, func() error { return l.lease.SaveEnv(ctx, env.Job, env.Vars) })
	}
	for _, node := range effects.Nodes {
		writes = append(writes, func() error { return l.lease.SaveNode(ctx, node) })
	}
	for _, job := range effects.Jobs {
		writes = append(writes, func() error { return l.lease.SaveJob(ctx, job) })
	}
	if effects.Forgotten != nil {
		writes = append(writes, func() error { return l.lease.Forget(ctx, effects.Forgotten) })
	}
	// Not a chore: the node might be back, and its record new, before a chore ran.
	for _, name := range effects.ForgetNodes {
		writes = append(writes, func() error { return l.store.ForgetNode(ctx, name) })
	}
	return writes
}

// persist makes the writes, however long that takes. It returns false if ctx or the lease ends first.
func (l *loop) persist(ctx context.Context, writes ...func() error) bool {
	var complained time.Time
	for _, write := range writes {
		for err := write(); err != nil; err = write() {
			if errors.Is(err, store.ErrDeposed) {
				return false
			}
			if ctx.Err() == nil && time.Since(complained) > complaintInterval {
				complained = time.Now()
				l.log.Error("cannot store the cluster's state, so nothing is decided or acknowledged", "error", err)
			}
			select {
			case <-ctx.Done():
				return false
			case <-time.After(retryInterval):
			}
		}
	}
	return true
}

// announce ignores a message that cannot be sent: nodes are answered again, and clients poll.
func (l *loop) announce(effects *core.Effects) {
	for _, delivery := range effects.Orders {
		if err := wire.OrdersFor(delivery.Boot).Publish(l.conn, &delivery.Orders); err != nil {
			l.log.Warn("cannot send orders", "error", err)
		}
	}
	for _, id := range effects.Changed {
		_ = wire.StatusChanged(id).Publish(l.conn, nil)
	}
	for _, note := range effects.Notes {
		l.log.LogAttrs(context.Background(), note.Level, note.Message, note.Attrs...)
	}
}
