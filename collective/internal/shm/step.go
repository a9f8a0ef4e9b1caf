package shm

import (
	"context"

	"github.com/muster-gpu/muster/collective/internal/cache"
	"github.com/muster-gpu/muster/collective/internal/call"
)

// A collective is a series of steps, which every rank counts alike. In a step some ranks
// write to their outboxes and post a note, and others receive those notes and read. A rank
// may run ahead until it would overwrite what another has not finished with.

// area is where each rank's data lies in a step: in its note, or in one of its buffers.
type area struct {
	step   uint64
	buffer int // or inline
}

const inline = -1

// begin starts a step in which a rank writes at most size bytes. Larger steps take turns
// among depth buffers: more let a writer run further ahead, and fewer stay in the cache.
func (g *Group) begin(size, depth int) area {
	g.step++
	if size <= inlineBytes {
		return area{g.step, inline}
	}
	g.turn++
	return area{g.step, g.turn % depth}
}

func (g *Group) data(rank int, at area) []byte {
	if at.buffer == inline {
		return g.outboxes[rank].notes[at.step%noteCount].data[:]
	}
	return g.outboxes[rank].buffers[at.buffer][:]
}

// claim waits until this rank may write its note and its data, which others read for
// the given number of steps.
func (g *Group) claim(ctx context.Context, at area, steps uint64) ([]byte, error) {
	last := at.step + steps - 1
	need := last - min(last, noteCount)
	if at.buffer != inline {
		need = max(need, g.lastUsed[at.buffer])
		g.lastUsed[at.buffer] = last
	}
	if need > g.allFinished {
		if err := g.awaitFinished(ctx, need); err != nil {
			return nil, err
		}
	}
	return g.data(g.me, at), nil
}

func (g *Group) awaitFinished(ctx context.Context, step uint64) error {
	least := g.step
	for peer := range g.outboxes {
		finished := &g.outboxes[peer].finished.Uint64
		if err := g.await(ctx, peer, finished, step); err != nil {
			return err
		}
		least = min(least, finished.Load())
	}
	g.allFinished = least
	return nil
}

func (g *Group) post(c *call.Call) {
	mine := &g.outboxes[g.me].notes[g.step%noteCount]
	mine.call = *c
	cache.Publish(&mine.state, posted(g.step))
	// Readers still share the line of the next note, from its last use.
	cache.PrefetchToWrite(&g.outboxes[g.me].notes[(g.step+1)%noteCount].state)
	g.wakeWaiters()
}

// receive waits for a peer's note of this step.
func (g *Group) receive(ctx context.Context, c *call.Call, peer int) error {
	theirs := &g.outboxes[peer].notes[g.step%noteCount]
	if theirs.state.Load() < posted(g.step) {
		if err := g.await(ctx, peer, &theirs.state, posted(g.step)); err != nil {
			return err
		}
	}
	if theirs.call != *c {
		return call.Mismatch(g.members[g.me], *c, g.members[peer], theirs.call)
	}
	return nil
}

// prefetchNotes asks for all notes of this step at once, so that they do not arrive one after another. That is slower for notes of several lines.
func (g *Group) prefetchNotes() {
	for peer := range g.outboxes {
		cache.PrefetchToRead(&g.outboxes[peer].notes[g.step%noteCount].state)
	}
}

func (g *Group) receiveAll(ctx context.Context, c *call.Call) error {
	for peer := range g.outboxes {
		if peer == g.me {
			continue
		}
		if err := g.receive(ctx, c, peer); err != nil {
			return err
		}
	}
	return nil
}

// finish ends the step. Looking at the context here makes a long call honour it even if it never waits.
func (g *Group) finish(ctx context.Context, more bool) error {
	g.sources[g.me] = nil // The caller's buffer may be large.
	cache.Publish(&g.outboxes[g.me].finished.Uint64, g.step)
	g.wakeWaiters()
	if more {
		return g.policy.Err(ctx)
	}
	return nil
}
