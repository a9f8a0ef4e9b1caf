package bench

import (
	"context"

	"github.com/muster-gpu/muster/collective"
)

// operation is what the benchmark knows of one collective.
type operation struct {
	// Whether a buffer has a block for each rank, or is one block.
	wideDst, wideSrc bool
	rooted, reduces  bool
	// An operation with only one form is measured in that form twice.
	alwaysInPlace, neverInPlace bool
	// busFactor turns bytes per second of the buffer into those of the busiest link.
	busFactor func(ranks float64) float64
	call      func(ctx context.Context, r *runner, dst, src collective.Buffer) error
	// origin says what a block of dst holds afterwards: a block of some rank's src, or of their reduction.
	origin func(r *runner, block int) (rank, srcBlock int)
}

const (
	reduction = -1
	nothing   = -2 // the rank gets no result
)

func once(float64) float64            { return 1 }
func allButOwn(ranks float64) float64 { return (ranks - 1) / ranks }

func onRoot(r *runner, rank int) int {
	if r.rank != r.config.Root {
		return nothing
	}
	return rank
}

var operations = map[string]operation{
	"allreduce": {
		reduces: true, busFactor: func(ranks float64) float64 { return 2 * allButOwn(ranks) },
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.AllReduce(ctx, dst, src, r.op)
		},
		origin: func(*runner, int) (int, int) { return reduction, 0 },
	},
	"broadcast": {
		rooted: true, alwaysInPlace: true, busFactor: once,
		call: func(ctx context.Context, r *runner, dst, _ collective.Buffer) error {
			return r.calls.Broadcast(ctx, dst, r.config.Root)
		},
		origin: func(r *runner, _ int) (int, int) { return r.config.Root, 0 },
	},
	"reduce": {
		rooted: true, reduces: true, busFactor: once,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.Reduce(ctx, dst, src, r.op, r.config.Root)
		},
		origin: func(r *runner, _ int) (int, int) { return onRoot(r, reduction), 0 },
	},
	"allgather": {
		wideDst: true, busFactor: allButOwn,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.AllGather(ctx, dst, src)
		},
		origin: func(_ *runner, block int) (int, int) { return block, 0 },
	},
	"reducescatter": {
		wideSrc: true, reduces: true, busFactor: allButOwn,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.ReduceScatter(ctx, dst, src, r.op)
		},
		origin: func(r *runner, _ int) (int, int) { return reduction, r.rank },
	},
	"alltoall": {
		wideDst: true, wideSrc: true, busFactor: allButOwn,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.AllToAll(ctx, dst, src)
		},
		origin: func(r *runner, block int) (int, int) { return block, r.rank },
	},
	"gather": {
		wideDst: true, rooted: true, busFactor: allButOwn,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.Gather(ctx, dst, src, r.config.Root)
		},
		origin: func(r *runner, block int) (int, int) { return onRoot(r, block), 0 },
	},
	"scatter": {
		wideSrc: true, rooted: true, busFactor: allButOwn,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.Scatter(ctx, dst, src, r.config.Root)
		},
		origin: func(r *runner, _ int) (int, int) { return r.config.Root, r.rank },
	},
	"sendrecv": {
		neverInPlace: true, busFactor: once,
		call: func(ctx context.Context, r *runner, dst, src collective.Buffer) error {
			return r.calls.Group(ctx, func(group *collective.Comm) error {
				if err := group.Send(ctx, src, (r.rank+1)%r.ranks); err != nil {
					return err
				}
				return group.Recv(ctx, dst, (r.rank+r.ranks-1)%r.ranks)
			})
		},
		origin: func(r *runner, _ int) (int, int) { return (r.rank + r.ranks - 1) % r.ranks, 0 },
	},
}
