package coordinator

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/muster-gpu/muster/cmd/internal/coordinator/internal/core"
	"github.com/muster-gpu/muster/internal/store"
)

const (
	maxChores = 1 << 16
	// choreTries outlast an election.
	choreTries = 60
	// jobsPerChore is enough to rewrite a pack seldom, and few enough to do again after an error.
	jobsPerChore = 128
)

// choreQueue is done in order.
type choreQueue chan func(context.Context) error

// chores tidy the store beside the loop. One that is dropped or fails is found again at the next start.
type chores struct {
	store *store.Store
	log   *slog.Logger
	// Secrets should not wait behind records, nor records behind erasures, each of which rewrites a block.
	envs, jobs choreQueue
	ended      []string // jobs that no chore packs yet
}

// newChores starts with what the last term has left.
func newChores(s *store.Store, log *slog.Logger, left *store.State) *chores {
	c := &chores{store: s, log: log, envs: make(choreQueue, maxChores), jobs: make(choreQueue, maxChores)}
	c.addForJobs(s.RemoveJobs, left.Unremoved)
	c.addForJobs(s.PackJobs, left.Unpacked)
	return c
}

// follow adds what effects call for, once they are stored. Only the loop calls it.
func (c *chores) follow(effects *core.Effects) {
	for _, id := range effects.EraseEnvs {
		c.envs.add(func(ctx context.Context) error { return c.store.EraseEnv(ctx, id) })
	}
	for _, j := range effects.Jobs {
		if j.Status.State.Ended() {
			c.ended = append(c.ended, j.Status.ID)
		}
	}
	if len(c.ended) >= jobsPerChore {
		c.addForJobs(c.store.PackJobs, c.ended)
		c.ended = nil
	}
	c.addForJobs(c.store.RemoveJobs, effects.RemoveJobs)
}

func (c *chores) addForJobs(chore func(context.Context, []string) error, jobIDs []string) {
	for some := range slices.Chunk(jobIDs, jobsPerChore) {
		c.jobs.add(func(ctx context.Context) error { return chore(ctx, some) })
	}
}

func (q choreQueue) add(chore func(context.Context) error) {
	select {
	case q <- chore:
	default:
	}
}

func (c *chores) work(ctx context.Context, queue choreQueue) {
	for {
		select {
		case <-ctx.Done():
			return
		case chore := <-queue:
			err := chore(ctx)
			for try := 1; err != nil && try < choreTries && ctx.Err() == nil; try++ {
				time.Sleep(retryInterval)
				err = chore(ctx)
			}
			if err != nil && ctx.Err() == nil {
				c.log.Warn("cannot tidy the store", "error", err)
			}
		}
	}
}
