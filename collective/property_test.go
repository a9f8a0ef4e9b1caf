package collective

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/testrig/serial"
)

var firstSeed = flag.Uint64("seed", 0, "the first seed of the random calls on the host")

var (
	layouts = []string{"a", "aa", "aaa", "aaaaa", "ab", "abc", "abcd", "abcdef", "aabb", "abaca"}
	kinds   = []string{
		"allreduce", "reduce", "reducescatter", "broadcast", "allgather", "gather", "scatter", "alltoall",
		"allgatherv", "gatherv", "scatterv", "alltoallv", "sendrecv", "allreduce",
	}
	// Some algorithm changes at each of these sizes in bytes, or at that times or over the number of ranks.
	thresholds = []int{1000, 2 << 10, 8 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10}
)

func init() {
	programs["host"] = randomCalls(1, 3*len(kinds), onHost)
	programs["device-without-ptx"] = randomCalls(2, 3*len(kinds), onStandIn)
	programs["device"] = randomCalls(2, 10*len(kinds), onDevice)
}

func TestEveryPathMatchesASerialReduction(t *testing.T) {
	rounds := 10
	if underRace || testing.Short() {
		rounds = 2
	}
	for index, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			if err := runLayout(t, layout, randomCalls(*firstSeed+uint64(index), rounds*len(kinds), onHost)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestRanksThatAreProcesses(t *testing.T) {
	runProcesses(t, gangOf("aab", "cpu"), "host").requireSuccess(t)
}

func TestBuffersOfTheHostDevice(t *testing.T) {
	if err := RunLocal(t.Context(), 3, "cpu", randomCalls(1, 2*len(kinds), onDevice)); err != nil {
		t.Fatal(err)
	}
}

func TestGPURanksInOneProcess(t *testing.T) {
	uuid := needGPU(t)
	for _, size := range []int{1, 2, 3, 8} {
		if err := RunLocal(t.Context(), size, uuid, randomCalls(uint64(size), 10*len(kinds), onDevice)); err != nil {
			t.Errorf("%d ranks: %v", size, err)
		}
	}
}

func TestGPUProcessesThroughNCCL(t *testing.T) {
	runProcesses(t, gpuGang(t, "ab", false), "device host").requireSuccess(t)
}

func TestGPUTeamsThroughNCCL(t *testing.T) {
	runProcesses(t, gpuGang(t, "abab", true), "device").requireSuccess(t)
}

// trial is one random call. Every rank draws the same, and so knows every other's input.
type trial struct {
	*Comm
	random  *rand.Rand
	stream  *cuda.Stream // nil for host buffers
	where   memory
	types   []dtype.Type // to draw from; nil for all that the memory can reduce
	kind    string
	elem    dtype.Type
	op      Op
	root    int
	count   int
	inPlace bool
	counts  [][]int // the elements that each rank sends each
	samples [][]byte
}

// memory is where a trial's buffers are.
type memory int

const (
	onHost         memory = iota
	inSharedMemory        // on all ranks in most calls, and on some in the rest
	onDevice
	onStandIn    // which runs no fused kernel, and so fixes no order
	onExportable // that of cuMemAlloc on all ranks in most calls, and on some in the rest
)

func randomCalls(seed uint64, calls int, where memory, types ...dtype.Type) program {
	return func(ctx context.Context, comm *Comm) error {
		t := trial{random: rand.New(rand.NewPCG(seed, 0)), where: where, types: types}
		if where >= onDevice {
			device, err := comm.Device()
			if err != nil {
				return err
			}
			if t.stream, err = device.Stream(ctx); err != nil {
				return err
			}
			defer t.stream.Release()
		}
		for number := range calls {
			if t.Comm = comm; t.random.IntN(2) == 0 {
				t.Comm = comm.On(t.stream)
			}
			kind := kinds[number%len(kinds)]
			if where == inSharedMemory && t.random.IntN(2) == 0 { // Only reductions treat it differently.
				kind = pick(t.random, "allreduce", "reduce", "reducescatter")
			}
			t.draw(kind)
			if err := t.run(ctx); err != nil {
				return fmt.Errorf("seed %d, call %d: %s of %d %v by %v (%d), root %d, in place %v: %w",
					seed, number, t.kind, t.count, t.elem, t.op, t.op, t.root, t.inPlace, err)
			}
		}
		return nil
	}
}

// exactValues returns elements of 1 and 2. Reducing a few of those gives the same result in any order and precision.
func exactValues(random *rand.Rand, t dtype.Type, count int) []byte {
	data := make([]byte, count*t.Size())
	for i := range count {
		serial.Set(t, data, i, float64(1+random.IntN(2)))
	}
	return data
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (t *trial) draw(kind string) {
	size, random := t.Size(), t.random
	onGPU := t.stream != nil && t.stream.Device().Info().GPU
	types := dtype.All()
	if t.types != nil {
		types = t.types
	} else if onGPU {
		types = types[:dtype.Float64]
	}
	t.kind, t.elem, t.root, t.inPlace = kind, pick(random, types...), random.IntN(size), random.IntN(2) == 0
	t.op = pick(random, Sum, Prod, Min, Max, Avg)
	threshold := pick(random, thresholds...)
	threshold = pick(random, threshold, threshold/size, threshold*size) / t.elem.Size()
	t.count = pick(random, 0, random.IntN(size+1), random.IntN(threshold), threshold, threshold+1, threshold+1)

	// Where results are reduced in stages, only exact values have one right answer.
	ordered := random.IntN(3) == 0 && t.where != onStandIn
	if ordered {
		t.op = t.op.InRankOrder()
	}
	oneNode := !slices.ContainsFunc(t.state.ranks, func(rank int) bool {
		places := t.state.member.session.Gang.Ranks
		return places[rank] != places[0]
	})
	staged := t.elem.IsFloat() && t.elem.Size() >= 4 && (t.op == Sum || t.op == Prod) || onGPU
	inRing := kind == "allreduce" && !onGPU && size > 2 && t.count*t.elem.Size() >= size*32<<10
	sample := serial.Extreme
	if strings.Contains(kind, "reduce") && staged && !ordered && (!oneNode || inRing) {
		sample = exactValues
	}
	t.samples, t.counts = nil, nil
	for range size {
		t.samples = append(t.samples, sample(random, t.elem, 131))
		row := make([]int, size)
		for to := range row {
			if row[to] = t.count; strings.HasSuffix(kind, "v") && kind != "sendrecv" {
				row[to] = pick(random, 0, t.count, random.IntN(t.count+1))
			}
		}
		t.counts = append(t.counts, row)
	}
}

// input returns count elements of an endless repeat of sample, from first on.
func (t *trial) input(sample []byte, first, count int) []byte {
	first = first * t.elem.Size() % len(sample)
	size := count * t.elem.Size()
	return bytes.Repeat(sample, size/len(sample)+2)[first:][:size]
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// expect returns this rank's source, what its destination should hold, and where in the
// larger of the two the smaller lies in place.
func (t *trial) expect() (src, want []byte, offset int) {
	me, size := t.Rank(), t.Size()
	mine, reduced := t.samples[me], serial.Reduce(t.elem, t.op.String(), t.samples)
	switch strings.TrimSuffix(t.kind, "v") {
	case "allreduce", "reduce":
		return t.input(mine, 0, t.count), t.input(reduced, 0, t.count), 0
	case "reducescatter":
		return t.input(mine, 0, size*t.count), t.input(reduced, me*t.count, t.count), me * t.count
	case "broadcast":
		return t.input(mine, 0, t.count), t.input(t.samples[t.root], 0, t.count), 0
	case "allgather", "gather":
		for rank, count := range t.counts[0] {
			want = append(want, t.input(t.samples[rank], 0, count)...)
		}
		return t.input(mine, 0, t.counts[0][me]), want, sum(t.counts[0][:me])
	case "scatter":
		offset = sum(t.counts[0][:me])
		return t.input(mine, 0, sum(t.counts[0])), t.input(t.samples[t.root], offset, t.counts[0][me]), offset
	case "alltoall":
		for rank, row := range t.counts {
			want = append(want, t.input(t.samples[rank], sum(row[:me]), row[me])...)
		}
		return t.input(mine, 0, sum(t.counts[me])), want, 0
	}
	return t.input(mine, 0, t.count), t.input(t.samples[(me+size-t.root)%size], 0, t.count), 0
}

func (t *trial) call(ctx context.Context, dst, src Buffer) error {
	switch me := t.Rank(); t.kind {
	case "allreduce":
		return t.AllReduce(ctx, dst, src, t.op)
	case "reduce":
		return t.Reduce(ctx, dst, src, t.op, t.root)
	case "reducescatter":
		return t.ReduceScatter(ctx, dst, src, t.op)
	case "broadcast":
		return t.Broadcast(ctx, dst, t.root)
	case "allgather":
		return t.AllGather(ctx, dst, src)
	case "gather":
		return t.Gather(ctx, dst, src, t.root)
	case "scatter":
		return t.Scatter(ctx, dst, src, t.root)
	case "alltoall":
		return t.AllToAll(ctx, dst, src)
	case "allgatherv":
		return t.AllGatherV(ctx, dst, src, t.counts[0])
	case "gatherv":
		return t.GatherV(ctx, dst, src, t.counts[0], t.root)
	case "scatterv":
		return t.ScatterV(ctx, dst, src, t.counts[0], t.root)
	case "alltoallv":
		var incoming []int
		for _, row := range t.counts {
			incoming = append(incoming, row[me])
		}
		return t.AllToAllV(ctx, dst, src, incoming, t.counts[me])
	default:
		return t.Group(ctx, func(g *Comm) error {
			return errors.Join(g.Send(ctx, src, (me+t.root)%t.Size()), g.Recv(ctx, dst, (me+t.Size()-t.root)%t.Size()))
		})
	}
}

// run lays the buffers out, unaligned, in one poisoned arena, and checks every byte of it afterwards.
func (t *trial) run(ctx context.Context) error {
	src, want, offset := t.expect()
	width := t.elem.Size()
	margin := pick(t.random, 16, 16, 17) * width
	srcAt, dstAt := margin, 2*margin+(len(src)+15)&^15
	if t.kind == "broadcast" || t.inPlace && t.kind != "sendrecv" && t.kind != "alltoallv" {
		if dstAt = srcAt; len(src) < len(want) {
			srcAt += offset * width
		} else {
			dstAt += offset * width
		}
	}
	arena := bytes.Repeat([]byte{0xa5}, max(srcAt+len(src), dstAt+len(want))+margin+1)[1:]
	copy(arena[srcAt:], src)
	after := slices.Clone(arena)
	getsResult := t.Rank() == t.root || t.kind != "reduce" && !strings.HasPrefix(t.kind, "gather")
	if getsResult {
		copy(after[dstAt:], want)
	}

	err := t.within(ctx, arena, func(whole Buffer) error {
		dst := whole.Slice(dstAt/width, (dstAt+len(want))/width)
		if !getsResult {
			dst = Buffer{}
		}
		return t.call(ctx, dst, whole.Slice(srcAt/width, (srcAt+len(src))/width))
	})
	if err != nil {
		return err
	}
	return serial.Compare(t.elem, arena, after)
}

func (t *trial) within(ctx context.Context, arena []byte, use func(Buffer) error) error {
	// Every rank draws the same numbers, and each looks at its own bit.
	if t.where == inSharedMemory && pick(t.random, 0, 0, t.random.Int())>>t.Rank()&1 == 0 {
		offset := t.Rank() % 2
		memory, err := Alloc[byte](ctx, t.Comm, offset+len(arena))
		if err != nil {
			return err
		}
		copy(memory.Data[offset:], arena)
		err = use(HostBytes(t.elem, memory.Data[offset:]))
		copy(arena, memory.Data[offset:])
		return errors.Join(err, memory.Free())
	}
	if t.stream == nil {
		return use(HostBytes(t.elem, arena))
	}
	exportable := t.where == onExportable && pick(t.random, 0, 0, t.random.Int())>>t.Rank()&1 == 0
	array, free, err := allocate(t.stream, cuda.Request{Type: t.elem, Len: len(arena) / t.elem.Size()}, exportable)
	if err != nil {
		return err
	}
	if err := array.Upload(ctx, t.stream, arena); err != nil {
		return err
	}
	return errors.Join(use(Device(array)), t.Wait(ctx), array.Download(ctx, t.stream, arena), free())
}

// allocate takes an array from the pool, or else gives it an exportable allocation, which free gives back to the driver at once.
func allocate(stream *cuda.Stream, r cuda.Request, exportable bool) (_ cuda.Array, free func() error, _ error) {
	if !exportable {
		array, err := stream.Alloc(r)
		return array, array.Free, err
	}
	memory, err := stream.Device().AllocExportable("", int64(r.Len*r.Type.Size()))
	if err != nil {
		return cuda.Array{}, nil, err
	}
	array, err := stream.Device().Wrap(memory.Address(), r)
	return array, func() error {
		defer memory.Close()
		return array.Free()
	}, err
}
