//go:build cgo

package cuda_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

func TestEveryTypeCopiesAndFills(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		s, random := r.stream(), rand.NewChaCha8([32]byte{1})
		for _, elem := range dtype.All() {
			for _, n := range []int{0, 1, 7, 100_003} {
				size, lo, hi := elem.Size(), n/3, n-n/4
				want, value := make([]byte, n*size), make([]byte, size)
				must(random.Read(want))
				must(random.Read(value))
				request := cuda.Request{Type: elem, Len: n}
				first, pinned, last := must(s.Alloc(request)), must(r.AllocPinned(request)), must(s.Alloc(request))

				sent := slices.Clone(want)
				noError(t, first.Upload(r.ctx, s, sent))
				clear(sent)
				noError(t, must(first.Slice(lo, hi)).Fill(s, value))
				copy(want[lo*size:], bytes.Repeat(value, hi-lo))
				noError(t, s.Copy(pinned, first))
				noError(t, must(pinned.Slice(0, lo)).Zero(s))
				clear(want[:lo*size])
				noError(t, s.Copy(last, pinned))
				got := make([]byte, len(want))
				noError(t, last.Download(r.ctx, s, got))
				if !bytes.Equal(got, want) {
					t.Errorf("%d elements of %v came back changed", n, elem)
				}
				for _, a := range []cuda.Array{first, pinned, last} {
					noError(t, a.Free())
				}
			}
		}
	})
}

func TestTypedBuffers(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		s := r.stream()
		one, half := dtype.ToBF16(1), dtype.ToBF16(0.5)
		b := must(cuda.FromSlice(r.ctx, s, []dtype.BF16{0, one, 0, 0}))
		noError(t, must(b.Slice(2, 3)).Fill(s, half))
		equalSlices(t, contents(r, s, b), []dtype.BF16{0, one, half, 0})

		wide := must(cuda.As[float32](must(must(b.Slice(0, 2)).Reinterpret(dtype.Float32))))
		equalSlices(t, contents(r, s, wide), []float32{1})
		wantMessage(t, errorOf(must(b.Slice(1, 3)).Reinterpret(dtype.Float32)), "aligned")
		wantMessage(t, errorOf(cuda.As[dtype.F16](b.Array)), "holds bfloat16, not float16")
	})
}

func TestMisuseIsAnError(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		s := r.stream()
		b, other := must(cuda.Alloc[int32](s, 8)), must(cuda.FromSlice(r.ctx, s, make([]int32, 8)))
		part := must(b.Slice(2, 6))
		for _, err := range []error{
			errorOf(b.Slice(-1, 2)), errorOf(b.Slice(3, 2)), errorOf(part.Slice(0, 5)), part.CopyFrom(s, other),
			b.Upload(r.ctx, s, make([]int32, 9)), b.Download(r.ctx, s, make([]int32, 7)),
		} {
			wantError(t, err, cuda.ErrRange)
		}
		wantMessage(t, part.CopyFrom(s, must(b.Slice(0, 4))), "overlap")
		wantMessage(t, s.Copy(b.Array, must(other.Reinterpret(dtype.Float32))), "types differ")
		wantMessage(t, b.Array.Fill(s, []byte{1}), "1 bytes")
		wantMessage(t, part.Free(), "only a slice")

		var never cuda.Buffer[int32]
		for _, err := range []error{never.Free(), never.Zero(s), never.Upload(r.ctx, s, nil), b.CopyFrom(s, never), never.Array.View(r.ctx, func([]byte) error { return nil })} {
			wantMessage(t, err, "never allocated")
		}

		noError(t, b.Free())
		for _, err := range []error{
			b.Free(), part.Zero(s), other.CopyFrom(s, b), b.Download(r.ctx, s, make([]int32, 8)), s.Launch(r.kernel("where"), single, part),
		} {
			wantError(t, err, cuda.ErrFreed)
		}
		equalSlices(t, contents(r, s, other), make([]int32, 8))
	})
}

func TestSecondStreamWaitsForWhatItMust(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		slow, reader, writer := r.stream(), r.stream(), r.stream()
		shared := must(cuda.FromSlice(r.ctx, writer, []int32{1}))
		early, late := must(cuda.Alloc[int32](slow, 1)), must(cuda.Alloc[int32](reader, 1))
		noError(t, r.Sync(r.ctx))
		unblock := r.block(slow)
		noError(t, early.CopyFrom(slow, shared))

		// A read does not wait for a read, a write does, and a read waits for that write.
		equalSlices(t, contents(r, reader, shared), []int32{1})
		noError(t, shared.Upload(r.ctx, writer, []int32{2}))
		wantError(t, writer.Sync(brief(t)), context.DeadlineExceeded)
		noError(t, late.CopyFrom(reader, shared))
		wantError(t, late.Download(brief(t), reader, []int32{0}), context.DeadlineExceeded)
		noError(t, shared.Free())
		equal(t, r.Stats().Memory.Pending, 4)

		unblock()
		equalSlices(t, contents(r, writer, early), []int32{1})
		equalSlices(t, contents(r, writer, late), []int32{2})
	})
}

// However work is dealt to streams, it gives what running it in program order does.
func TestRandomProgramsMatchProgramOrder(t *testing.T) {
	const n = 5000
	onEachDriver(t, func(t *testing.T, id string) {
		device := open(t, id, cuda.Options{})
		for seed := range uint64(12) {
			r := device.share(cuda.Options{Policy: cuda.StreamPolicy(seed % 3)})
			random, mix := rand.New(rand.NewPCG(3, seed)), r.kernel("mix")
			streams := []*cuda.Stream{r.stream(), r.stream(), r.stream(), r.stream()}
			model, buffers := make([]uint32, 5), make([]cuda.Buffer[uint32], 5)
			for i := range buffers {
				buffers[i] = must(cuda.FromSlice(r.ctx, streams[0], make([]uint32, n)))
			}
			for range 400 {
				which, to, from, value := random.IntN(len(streams)), random.IntN(len(model)), random.IntN(len(model)), random.Uint32()
				switch s := streams[which]; random.IntN(10) {
				case 0:
					noError(t, buffers[to].CopyFrom(s, buffers[from]))
					model[to] = model[from]
				case 1:
					moved := must(cuda.Alloc[uint32](s, n))
					noError(t, moved.CopyFrom(streams[random.IntN(len(streams))], buffers[to]))
					noError(t, buffers[to].Free())
					buffers[to] = moved
				case 2:
					s.Release()
					streams[which] = r.stream()
				default:
					noError(t, s.Launch(mix, cuda.Threads(n), buffers[to], buffers[from], value, n))
					model[to] = model[to]*31 + model[from] + value
				}
			}
			for i, b := range buffers {
				if !slices.Equal(contents(r, streams[0], b), slices.Repeat(model[i:i+1], n)) {
					t.Fatalf("seed %d: buffer %d differs from program order", seed, i)
				}
			}
			noError(t, r.Close())
		}
	})
}

func TestWrapLeavesTheMemoryAlone(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		s := r.stream()
		theirs := must(cuda.Alloc[int32](s, 2))
		request := cuda.Request{Type: dtype.Int32, Len: 2}
		wantMessage(t, errorOf(r.Wrap(theirs.Address()+1, request)), "not the address")
		wrapped := must(cuda.As[int32](must(r.Wrap(theirs.Address(), request))))
		noError(t, wrapped.Fill(s, 4))
		noError(t, wrapped.Free())
		wantError(t, wrapped.Zero(s), cuda.ErrFreed)
		equalSlices(t, contents(r, s, theirs), []int32{4, 4})
		equal(t, r.Stats().Memory.Live, overhead(id)+8)
	})
}
