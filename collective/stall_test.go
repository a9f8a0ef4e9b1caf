package collective

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/muster-gpu/muster/internal/rendezvous"
)

func contains(err error, words string) bool {
	return err != nil && strings.Contains(err.Error(), words)
}

func halo(ctx context.Context, c *Comm) error {
	return c.Group(ctx, func(g *Comm) (err error) {
		for _, peer := range []int{g.Rank() - 1, g.Rank() + 1} {
			if peer >= 0 && peer < g.Size() {
				err = errors.Join(err, g.Send(ctx, floats(4), peer), g.Recv(ctx, floats(4), peer))
			}
		}
		return err
	})
}

func TestAStallIsTracedToTheRankThatWaitsForNobody(t *testing.T) {
	fromNext := func(ctx context.Context, c *Comm) error { return c.Recv(ctx, floats(1), c.Rank()+1) }
	for name, c := range map[string]struct {
		sleeper int
		others  program
		words   string
	}{
		"a pipeline": {3, func(ctx context.Context, c *Comm) error {
			if c.Rank() > 0 {
				time.Sleep(500 * time.Millisecond) // so that rank 0's is the longest wait
			}
			return fromNext(ctx, c)
		}, "rank 3"},
		"a halo": {2, func(ctx context.Context, c *Comm) (err error) {
			for err == nil {
				err = halo(ctx, c)
			}
			return err
		}, "waits in a group of sends and receives, held up by rank 2"},
		"a collective behind a receive": {3, func(ctx context.Context, c *Comm) error {
			if c.Rank() == 0 {
				return c.Barrier(ctx)
			}
			time.Sleep(500 * time.Millisecond)
			return fromNext(ctx, c)
		}, "rank 3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gang := gangOf("aabb", rendezvous.CPU)
			gang.StallTimeout = 3 * time.Second
			ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
			defer cancel()
			err := runGang(ctx, gang, func(ctx context.Context, comm *Comm) error {
				if comm.Rank() != c.sleeper {
					return c.others(ctx, comm)
				}
				select {
				case <-comm.state.audit.Broken():
				case <-ctx.Done():
				}
				return nil
			})
			if !contains(err, "stalled for 3s") || !strings.HasSuffix(err.Error(), c.words) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestShrinkReportsARankThatGaveUpAndLivesOn(t *testing.T) {
	t.Parallel()
	gang := recovering(gangOf("aab", rendezvous.CPU))
	gang.StallTimeout = 3 * time.Second
	err := runGang(t.Context(), gang, func(ctx context.Context, comm *Comm) error {
		step, cancel := context.WithCancel(ctx)
		defer cancel()
		if comm.Rank() == 1 {
			cancel()
		}
		if comm.Barrier(step) == nil {
			return errors.New("the barrier was passed")
		}
		next, err := comm.Shrink(ctx)
		return errors.Join(err, next.Close())
	})
	if !contains(err, "stalled for 3s: Shrink waits for the end of rank 1, which broke the communicator") {
		t.Errorf("got %v", err)
	}
}

func recovering(gang rendezvous.Gang) rendezvous.Gang {
	gang.Recover = true
	return gang
}
