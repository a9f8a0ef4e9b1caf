package shm

import (
	"context"

	"github.com/muster-gpu/muster/collective/internal/cache"
	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/reduce"
)

// Everyone is the root of a reduction whose result goes to every rank.
const Everyone = -1

const (
	// Up to this many bytes from all ranks together, each reduces everything itself, to save a step.
	wholeBytes = 8 << 10
	// Each rank reduces at most this much of a chunk, which then stays in its cache.
	partBytes = 64 << 10
	// pieceBytes is how much of a broadcast or an allgather one step carries.
	pieceBytes = 64 << 10
	// With one reader, a broadcast in larger pieces is faster.
	pairPieceBytes = 256 << 10

	// A destination of this size, which the call has not just read, is written past the cache.
	coldBytes = 8 << 20

	// A ring takes a step for each rank, so each step must carry at least this much.
	ringFromBytes = 32 << 10
	// A rank posts a note for each rank of a ring, and needs as many again to run ahead.
	maxRingRanks = noteCount / 2
)

// Reduce leaves the reduction of every rank's src in the dst of root, or of Everyone.
func (g *Group) Reduce(ctx context.Context, c *call.Call, dst, src []byte, root int) error {
	if root != Everyone && root != g.me {
		dst = nil
	}
	if len(src) >= directFromBytes {
		if done, err := g.reduceDirectly(ctx, c, dst, src, root); done || err != nil {
			return err
		}
	}
	return g.reduceStaged(ctx, c, dst, src, root)
}

func (g *Group) reduceStaged(ctx context.Context, c *call.Call, dst, src []byte, root int) error {
	ranks := len(g.outboxes)
	if len(src) <= max(inlineBytes, wholeBytes/ranks) {
		return g.reduceWhole(ctx, c, dst, src, root)
	}
	cold := len(dst) >= coldBytes && &dst[0] != &src[0]
	chunk, depth := ranks*g.largestPart(), 2
	if ranks == 2 && root == Everyone && len(src) < coldBytes {
		// Two ranks keep in step anyway. While their data is in the cache, fewer steps through one buffer are faster.
		chunk, depth = bufferBytes, 1
	}
	inRing := root == Everyone && g.suitsRing(c, len(src))
	for len(src) > 0 {
		size := min(chunk, len(src))
		var out []byte
		if root == Everyone || root == g.me {
			out, dst = dst[:size], dst[size:]
		}
		var err error
		if inRing {
			err = g.reduceInRing(ctx, c, out, src[:size], cold)
		} else {
			err = g.reduceParts(ctx, c, out, src[:size], depth, cold)
		}
		if err != nil {
			return err
		}
		src = src[size:]
		if err := g.finish(ctx, len(src) > 0); err != nil {
			return err
		}
	}
	return nil
}

func (g *Group) largestPart() int {
	return min(partBytes, bufferBytes/len(g.outboxes)&^(reduce.PartAlignment-1))
}

func (g *Group) reduceWhole(ctx context.Context, c *call.Call, dst, src []byte, root int) error {
	at := g.begin(len(src), 2)
	if root != g.me {
		mine, err := g.claim(ctx, at, 1)
		if err != nil {
			return err
		}
		copy(mine, src)
		g.post(c)
	}
	if root == Everyone || root == g.me {
		if len(src) <= firstLineBytes {
			g.prefetchNotes()
		}
		if err := g.receiveAll(ctx, c); err != nil {
			return err
		}
		reduce.Into(c.Type, c.Op, dst, nil, g.staged(src, at, 0), false)
	}
	return g.finish(ctx, false)
}

// staged returns, by rank, own and what every other rank has at the offset.
func (g *Group) staged(own []byte, at area, offset int) [][]byte {
	for rank := range g.sources {
		g.sources[rank] = g.data(rank, at)[offset:][:len(own)]
	}
	g.sources[g.me] = own
	return g.sources
}

// reduceParts has each rank reduce one part of a chunk. It writes the result over the
// next rank's copy of that part, in the pass that read it, so that those cache lines move
// once each way. dst is nil on a rank that does not want the result.
func (g *Group) reduceParts(ctx context.Context, c *call.Call, dst, src []byte, depth int, cold bool) error {
	ranks := len(g.outboxes)
	at := g.begin(bufferBytes, depth)
	mine, err := g.claim(ctx, at, 2)
	if err != nil {
		return err
	}
	from, to := reduce.Part(len(src), g.me, ranks)
	copy(mine, src[:from])
	copy(mine[to:], src[to:])
	g.post(c)
	if err := g.receiveAll(ctx, c); err != nil {
		return err
	}

	g.step++
	if result := g.data((g.me+1)%ranks, at)[from:to]; dst == nil {
		reduce.Into(c.Type, c.Op, result, nil, g.staged(src[from:to], at, from), false)
	} else {
		reduce.Into(c.Type, c.Op, dst[from:to], result, g.staged(src[from:to], at, from), cold)
	}
	g.post(c)
	for distance := 1; distance < ranks && dst != nil; distance++ {
		peer := (g.me + ranks - distance) % ranks
		if err := g.receive(ctx, c, peer); err != nil {
			return err
		}
		from, to := reduce.Part(len(src), peer, ranks)
		reduce.Copy(dst[from:to], g.data((peer+1)%ranks, at)[from:to], cold)
	}
	return nil
}

// suitsRing reports whether an allreduce of that many bytes goes round a ring. Of two ranks, reduceParts is one already.
func (g *Group) suitsRing(c *call.Call, size int) bool {
	ranks := len(g.outboxes)
	return ranks > 2 && ranks <= maxRingRanks && size >= ranks*ringFromBytes && c.Stageable()
}

// reduceInRing has each rank start the total of one part on its outbox. Each other rank in turn adds to that
// where it lies. Unlike reduceParts it stages no copy of the other parts, which is a quarter of the traffic between caches.
func (g *Group) reduceInRing(ctx context.Context, c *call.Call, dst, src []byte, cold bool) error {
	ranks := len(g.outboxes)
	before := func(distance int) int { return (g.me + ranks - distance) % ranks }

	at := g.begin(bufferBytes, 2)
	mine, err := g.claim(ctx, at, uint64(ranks))
	if err != nil {
		return err
	}
	copy(mine, reduce.PartOf(src, g.me, ranks))
	g.post(c)

	for distance := 1; distance < ranks; distance++ {
		if err := g.receive(ctx, c, before(1)); err != nil {
			return err
		}
		g.step++
		starter := before(distance)
		own := reduce.PartOf(src, starter, ranks)
		total := g.data(starter, at)[:len(own)]
		if terms := [][]byte{total, own}; distance < ranks-1 {
			reduce.Into(c.Type, c.Op, total, nil, terms, false)
		} else {
			reduce.Into(c.Type, c.Op, reduce.PartOf(dst, starter, ranks), total, terms, cold)
		}
		g.post(c)
	}

	// Each rank has finished the part that the one after it started.
	for distance := 1; distance < ranks; distance++ {
		if err := g.receive(ctx, c, before(distance)); err != nil {
			return err
		}
		starter := before(distance - 1)
		out := reduce.PartOf(dst, starter, ranks)
		reduce.Copy(out, g.data(starter, at)[:len(out)], cold)
	}
	return nil
}

// ReduceScatter leaves in dst the reduction of this rank's block of every rank's src.
func (g *Group) ReduceScatter(ctx context.Context, c *call.Call, dst, src []byte) error {
	if len(src) >= directFromBytes {
		if done, err := g.reduceScatterDirectly(ctx, c, dst, src); done || err != nil {
			return err
		}
	}
	block := len(dst)
	for done, more := 0, true; more; {
		size := min(g.largestPart(), block-done)
		at := g.begin(size*len(g.outboxes), 2)
		mine, err := g.claim(ctx, at, 1)
		if err != nil {
			return err
		}
		for peer := range g.outboxes {
			if peer != g.me {
				copy(mine[peer*size:], src[peer*block+done:][:size])
			}
		}
		g.post(c)
		if err := g.receiveAll(ctx, c); err != nil {
			return err
		}
		reduce.Into(c.Type, c.Op, dst[done:][:size], nil, g.staged(src[g.me*block+done:][:size], at, g.me*size), false)
		done += size
		more = done < block
		if err := g.finish(ctx, more); err != nil {
			return err
		}
	}
	return nil
}

// Broadcast copies root's data to every rank's.
func (g *Group) Broadcast(ctx context.Context, c *call.Call, data []byte, root int) error {
	cold, pair, most := len(data) >= coldBytes, len(g.outboxes) == 2, pieceBytes
	if pair {
		most = pairPieceBytes
	}
	for more := true; more; {
		piece := data[:min(most, len(data))]
		at := g.begin(len(piece), bufferCount)
		if g.me == root {
			mine, err := g.claim(ctx, at, 1)
			if err != nil {
				return err
			}
			// Through memory this is twice as fast between cores that share no cache, and a little slower between those that do.
			reduce.Copy(mine, piece, cold && pair)
			g.post(c)
		} else {
			if err := g.receive(ctx, c, root); err != nil {
				return err
			}
			// A root runs ahead, so its next note is likely there already.
			cache.PrefetchToRead(&g.outboxes[root].notes[(g.step+1)%noteCount].state)
			reduce.Copy(piece, g.data(root, at)[:len(piece)], cold)
		}
		data = data[len(piece):]
		more = len(data) > 0
		if err := g.finish(ctx, more); err != nil {
			return err
		}
	}
	return nil
}

// AllGather fills each block of dst with the src of its rank.
func (g *Group) AllGather(ctx context.Context, c *call.Call, dst, src []byte) error {
	ranks, block := len(g.outboxes), len(src)
	for done, more := 0, true; more; {
		piece := src[done:min(done+pieceBytes, block)]
		at := g.begin(len(piece), 2)
		mine, err := g.claim(ctx, at, 1)
		if err != nil {
			return err
		}
		copy(mine, piece)
		g.post(c)
		copy(dst[g.me*block+done:], piece)
		for distance := 1; distance < ranks; distance++ {
			peer := (g.me + distance) % ranks
			if err := g.receive(ctx, c, peer); err != nil {
				return err
			}
			copy(dst[peer*block+done:][:len(piece)], g.data(peer, at))
		}
		done += len(piece)
		more = done < block
		if err := g.finish(ctx, more); err != nil {
			return err
		}
	}
	return nil
}
