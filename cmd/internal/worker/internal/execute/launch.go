package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/plan"
)

const pointerBytes = 8

// launch is a kernel step, with the arguments of its latest launch.
type launch struct {
	*plan.Call
	kernel *cuda.Kernel
	types  []dtype.Type // that each value is converted to
	writes []*array

	prepared bool // and will not change
	geometry plan.Geometry
	args     []any
}

func (r *runner) bindLaunch(kernels *library, step *plan.Step) (*launch, error) {
	kernel, err := kernels.kernel(step.Call.Kernel)
	if err != nil {
		return nil, err
	}
	params := kernel.Params()
	l := &launch{Call: step.Call, kernel: kernel, args: make([]any, len(params))}
	if l.types, err = matchArgs(step.Call.Args, params); err != nil {
		return nil, err
	}
	for i, arg := range l.Args {
		if a := r.arrays[arg.Array]; a != nil && !params[i].Const && !slices.Contains(l.writes, a) {
			l.writes = append(l.writes, a)
		}
	}
	return l, nil
}

// matchArgs checks arguments against parameters, and returns the type that each value takes.
func matchArgs(args []plan.Arg, params []cuda.Param) ([]dtype.Type, error) {
	if len(args) != len(params) {
		return nil, fmt.Errorf("it takes %d arguments %v, but args has %d", len(params), params, len(args))
	}
	types := make([]dtype.Type, len(args))
	for i, arg := range args {
		if err := matchArg(arg, params[i]); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
		types[i] = cmp.Or(arg.Spelled, params[i].Type)
	}
	return types, nil
}

func matchArg(arg plan.Arg, param cuda.Param) error {
	opaque := !param.Pointer && param.Type == 0
	switch a := arg.Array; {
	case a != nil && !param.Pointer && (!opaque || param.Size != pointerBytes):
		return fmt.Errorf("%s is an array, but the parameter is %v", a.Name, param)
	case a != nil && param.Type != 0 && a.Type != 0 && a.Type != param.Type:
		return fmt.Errorf("%s is %v, but the parameter is %v; change its dtype or the kernel", a.Name, a.Type, param)
	case a != nil && param.Type == 0 && a.Widened: // A short* has no type here, and would read halves of elements.
		return fmt.Errorf("the 16-bit integers of %s are read as %v, which a short* cannot take; use a 32-bit pointer, and set dtype: %[2]v", a.Name, a.Type)
	case a != nil:
	case param.Pointer:
		return fmt.Errorf("the parameter is %v, so it needs an array", param)
	case opaque && arg.Spelled == 0 && !slices.Contains([]int{1, 4, 8}, param.Size):
		return fmt.Errorf("a job cannot pass a short, a vector or a struct of %d bytes; take ints, floats or arrays", param.Size)
	case opaque && arg.Spelled == 0:
		return errors.New("the parameter's type is not known, so spell it, as in {int32: 2}")
	case opaque && arg.Spelled.Size() != param.Size, !opaque && arg.Spelled != 0 && arg.Spelled != param.Type:
		return fmt.Errorf("the value is spelled %v, but the parameter is %v", arg.Spelled, param)
	default:
		if n, known := arg.Value.Constant(); known {
			return n.Put(make([]byte, param.Size), cmp.Or(arg.Spelled, param.Type))
		}
	}
	return nil
}

// prepare works out a launch. For a chunk, inHand gives the memory of each shard's rows.
func (r *runner) prepare(l *launch, scope plan.Scope, inHand map[*plan.Array]cuda.Array) (err error) {
	if l.prepared {
		return nil
	}
	if l.geometry, err = l.Geometry(scope); err != nil {
		return err
	}
	// Values that make no sense for an empty shard, such as 1 / rows, are never worked out.
	for i := 0; i < len(l.Args) && !l.geometry.Empty(); i++ {
		arg := l.Args[i]
		if memory, ok := inHand[arg.Array]; ok {
			l.args[i] = memory
		} else if arg.Array != nil {
			l.args[i] = r.arrays[arg.Array].memory
		} else if l.args[i], err = encode(arg.Value, scope, l.types[i]); err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	l.prepared = !l.Varies && scope.Chunk == nil
	return nil
}

func encode(value *plan.Value, scope plan.Scope, t dtype.Type) ([]byte, error) {
	n, err := value.Eval(scope)
	if err != nil {
		return nil, err
	}
	element := make([]byte, t.Size())
	return element, n.Put(element, t)
}

func (l *launch) enqueue(stream *cuda.Stream) error {
	g := l.geometry
	if g.Empty() {
		return nil
	}
	dim := func(sizes [3]int) cuda.Dim { return cuda.Dim{X: sizes[0], Y: sizes[1], Z: sizes[2]} }
	return stream.Launch(l.kernel, cuda.Config{Grid: dim(g.Grid), Block: dim(g.Block), Shared: g.Shared}, l.args...)
}

// launchChunks runs a step on each chunk of its shards, which all have the same rows.
func (r *runner) launchChunks(ctx context.Context, s *step, scope plan.Scope) error {
	pace := s.arrays[slices.IndexFunc(s.arrays, func(a *array) bool { return a.streamed != nil })]
	for chunk := range pace.streamed.chunks() {
		first := int64(chunk) * pace.streamed.chunkRows
		rows := plan.Span{Offset: pace.held.Offset + first, Rows: min(pace.streamed.chunkRows, pace.held.Rows-first)}
		scope.Chunk = &plan.Chunk{Span: rows, Total: pace.Shape.Rows()}
		if err := cmp.Or(ctx.Err(), r.launchChunk(ctx, s, scope, chunk)); err != nil {
			return err
		}
	}
	return r.meter.onDevice(ctx, func() error {
		for _, a := range s.launch.writes {
			if a.streamed == nil {
				continue
			}
			if err := a.streamed.flushAll(ctx); err != nil {
				return fmt.Errorf("%s: %w", a.Name, err)
			}
		}
		return nil
	}, r.transfer)
}

func (r *runner) launchChunk(ctx context.Context, s *step, scope plan.Scope, chunk int) error {
	// What counts as transfer is the time for which kernels stand waiting.
	err := r.meter.onDevice(ctx, func() error {
		inHand, err := r.fetchChunk(ctx, s.arrays, scope.Chunk.Span, chunk)
		if err != nil {
			return err
		}
		return r.prepare(s.launch, scope, inHand)
	}, r.transfer)
	if err == nil {
		err = r.meter.onDevice(ctx, func() error { return s.launch.enqueue(r.main) }, s.account)
	}
	for _, a := range s.launch.writes {
		if a.streamed != nil && err == nil {
			err = a.streamed.writeBack(r.down, chunk)
		}
	}
	return err
}

func (r *runner) fetchChunk(ctx context.Context, arrays []*array, rows plan.Span, chunk int) (map[*plan.Array]cuda.Array, error) {
	inHand := map[*plan.Array]cuda.Array{}
	for _, a := range arrays {
		var err error
		if a.streamed != nil {
			inHand[a.Array], err = a.streamed.fetch(ctx, r.up, chunk)
		} else if a.Shard {
			inHand[a.Array], err = byteRange(a.memory, (rows.Offset-a.held.Offset)*a.RowBytes(), rows.Rows*a.RowBytes())
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.Name, err)
		}
	}
	if r.up == r.main {
		return inHand, nil
	}
	arrived, err := r.up.Record()
	if err != nil {
		return nil, err
	}
	defer arrived.Close()
	return inHand, r.main.After(arrived)
}
