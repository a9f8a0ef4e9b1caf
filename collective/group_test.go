package collective

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestAnOpenGroupRefusesCallsFromOutside(t *testing.T) {
	mustRun(t, "a", func(ctx context.Context, c *Comm) error {
		err := c.Group(ctx, func(g *Comm) error {
			if err := c.Recv(ctx, floats(1), 0); !errors.Is(err, errInGroup) {
				t.Errorf("a call on the outer communicator gave %v", err)
			}
			return g.On(nil).Group(ctx, func(g *Comm) error { return g.Barrier(ctx) })
		})
		return errors.Join(err, c.Barrier(ctx))
	})
}

func TestAGroupRefusesABufferThatOneOfItsCallsWrites(t *testing.T) {
	type calls func(ctx context.Context, g *Comm, x Buffer, peer int) error
	for name, c := range map[string]struct {
		refused bool
		calls   calls
	}{
		"sent and received": {true, func(ctx context.Context, g *Comm, x Buffer, peer int) error {
			return errors.Join(g.Recv(ctx, x, peer), g.Send(ctx, x, peer))
		}},
		"received twice in part": {true, func(ctx context.Context, g *Comm, x Buffer, peer int) error {
			return errors.Join(g.Send(ctx, floats(3), peer), g.Send(ctx, floats(2), peer), g.Recv(ctx, x.Slice(0, 3), peer), g.Recv(ctx, x.Slice(2, 4), peer))
		}},
		"sent and reduced": {true, func(ctx context.Context, g *Comm, x Buffer, peer int) error {
			return errors.Join(g.Send(ctx, x, peer), g.Recv(ctx, floats(4), peer), g.AllReduce(ctx, x, x, Sum))
		}},
		"read by several": {false, func(ctx context.Context, g *Comm, x Buffer, peer int) error {
			return errors.Join(g.Send(ctx, x, peer), g.Recv(ctx, floats(4), peer), g.AllReduce(ctx, floats(4), x, Sum), g.Gather(ctx, floats(8), x, 0))
		}},
		"neighbours": {false, func(ctx context.Context, g *Comm, x Buffer, peer int) error {
			return errors.Join(g.Send(ctx, x.Slice(0, 1), peer), g.Recv(ctx, x.Slice(1, 2), peer), g.AllGather(ctx, x.Slice(2, 4), x.Slice(3-peer, 4-peer)))
		}},
	} {
		err := runLayout(t, "aa", func(ctx context.Context, comm *Comm) error {
			err := comm.Group(ctx, func(g *Comm) error { return c.calls(ctx, g, floats(4), 1-g.Rank()) })
			if _, lost := errors.AsType[*PeerError](err); lost {
				return nil // The other rank has found it first.
			}
			return err
		})
		if (err != nil) != c.refused || c.refused && !contains(err, errGroupOverlap.Error()) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAGroupKeepsTheDeadlinesOfItsCalls(t *testing.T) {
	receive := func(ctx context.Context, c *Comm, limit time.Duration) error {
		return c.Group(ctx, func(g *Comm) error {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return g.Recv(ctx, floats(1), 1)
		})
	}
	found := errorsOf(t, "aa", func(ctx context.Context, c *Comm) error {
		if c.Rank() == 1 {
			err := c.Send(ctx, floats(1), 0)
			<-c.state.audit.Broken()
			return err
		}
		if err := receive(ctx, c, time.Minute); err != nil {
			t.Errorf("a context that was cancelled after its call gave %v", err)
		}
		defer func() {
			if ctx.Err() != nil {
				t.Error("the group waited for its own context")
			}
		}()
		return receive(ctx, c, 50*time.Millisecond)
	})
	if !errors.Is(found[0], context.DeadlineExceeded) {
		t.Errorf("got %v", found[0])
	}
}

func TestAPanicInAGroupBreaksTheCommunicator(t *testing.T) {
	found := errorsOf(t, "a", func(ctx context.Context, c *Comm) error {
		defer func() { _ = recover() }()
		return c.Group(ctx, func(*Comm) error { panic("a bug") })
	})
	if !errors.Is(found[0], errGroupAborted) {
		t.Errorf("the next call gave %v", found[0])
	}
}
