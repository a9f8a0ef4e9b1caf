package shm

import (
	"context"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/reduce"
)

const (
	// A ring takes a step for each rank, so each step must carry at least this much.
	ringFromBytes = 8 << 10
	// A rank posts a note for each rank of a ring, and needs as many again to run ahead.
	maxRingRanks = noteCount / 2
)

// suitsRing reports whether an allreduce of that many bytes goes round a ring. Of two ranks, reduceParts is one already.
func (g *Group) suitsRing(c *call.Call, size int) bool {
	ranks := len(g.desks)
	return ranks > 2 && ranks <= maxRingRanks && size >= ranks*ringFromBytes && c.Stageable()
}

// reduceInRing has each rank start the total of one part on its desk. Each other rank in turn adds to that
// where it lies. Unlike reduceParts it stages no copy of the other parts, which is a quarter of the traffic between caches.
func (g *Group) reduceInRing(ctx context.Context, c *call.Call, dst, src []byte, cold bool) error {
	ranks := len(g.desks)
	before := func(distance int) int { return (g.me + ranks - distance) % ranks }
	part := func(data []byte, rank int) []byte {
		from, to := reduce.Part(len(data), rank, len(g.desks))
		return data[from:to]
	}

	at := g.begin(bufferBytes, 2)
	mine, err := g.claim(ctx, at, uint64(ranks))
	if err != nil {
		return err
	}
	copy(mine, part(src, g.me))
	g.post(c)

	for distance := 1; distance < ranks; distance++ {
		if err := g.receive(ctx, c, before(1)); err != nil {
			return err
		}
		g.step++
		starter := before(distance)
		own := part(src, starter)
		total := g.data(starter, at)[:len(own)]
		if terms := [][]byte{total, own}; distance < ranks-1 {
			reduce.Into(c.Type, c.Op, total, nil, terms, false)
		} else {
			reduce.Into(c.Type, c.Op, part(dst, starter), total, terms, cold)
		}
		g.post(c)
	}

	// Each rank has finished the part that the one after it started.
	for distance := 1; distance < ranks; distance++ {
		if err := g.receive(ctx, c, before(distance)); err != nil {
			return err
		}
		starter := before(distance - 1)
		out := part(dst, starter)
		reduce.Copy(out, g.data(starter, at)[:len(out)], cold)
	}
	return nil
}
