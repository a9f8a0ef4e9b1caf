package collective

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

func TestRanksThatWaitForEachOtherAreNamed(t *testing.T) {
	for words, run := range map[string]program{
		"rank 2 in a receive from rank 0": func(ctx context.Context, c *Comm) error { return c.Recv(ctx, floats(1), (c.Rank()+1)%3) },
		"rank 2 in a send to rank 0":      func(ctx context.Context, c *Comm) error { return c.Send(ctx, floats(16<<20), (c.Rank()+1)%3) },
		"rank 0 in barrier; rank 1 in a receive from rank 0": func(ctx context.Context, c *Comm) error {
			if c.Rank() == 1 {
				return c.Recv(ctx, floats(1), 0)
			}
			return nil
		},
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			for rank, err := range errorsOf(t, "aab", run) {
				if !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), words) {
					t.Errorf("rank %d got %v", rank, err)
				}
			}
		})
	}
}

func TestAChainOfWaitsForASlowRankIsNoDeadlock(t *testing.T) {
	t.Parallel()
	mustRun(t, "aabb", func(ctx context.Context, c *Comm) (err error) {
		switch c.Rank() {
		case 1:
			err = c.Recv(ctx, floats(1), 2)
		case 2:
			err = errors.Join(c.Recv(ctx, floats(1), 3), c.Send(ctx, floats(1), 1))
		case 3:
			time.Sleep(2 * time.Second) // long enough for a deadlock to be found
			err = c.Send(ctx, floats(1), 2)
		}
		return errors.Join(err, c.Barrier(ctx))
	})
}

func TestCloseNamesAMessageThatWasNeverReceived(t *testing.T) {
	t.Parallel()
	err := runLayout(t, "aa", func(ctx context.Context, c *Comm) error {
		if c.Rank() == 0 {
			return c.Send(ctx, floats(1), 1)
		}
		for c.state.audit.Gone(0) == nil && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return nil
	})
	if !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), "rank 1 received 0 of the 1 messages") {
		t.Errorf("got %v", err)
	}
}
