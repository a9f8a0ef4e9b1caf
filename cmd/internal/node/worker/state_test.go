package worker

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/job"
)

// writeState makes a job for testdata/state.cu. It has a shard x of ones, and unit, which is 1, beside the given arrays.
func (r *rig) writeState(arrays, steps, outputs string) string {
	kernels, err := filepath.Abs("testdata/state.cu")
	r.must(err)
	return r.write(fmt.Sprintf(`kernels: %s
device: cpu
arrays: {x: {shape: 9000, dtype: float32, fill: 1, shard: true}, unit: {shape: 1, dtype: float32, fill: 1}, %s}
steps: [%s]
outputs: {%s}`, kernels, arrays, steps, outputs))
}

const (
	oneFloat = "t: {shape: 1, dtype: float32}"
	addUp    = "{kernel: total, threads: x.rows, args: [x, x.rows, unit, t]}"
)

func (a *attempt) expectNote(code job.NoteCode, text string) {
	a.Helper()
	notes := a.exits[0].Notes
	if !slices.ContainsFunc(notes, func(n job.Note) bool { return n.Code == code && strings.Contains(n.Message, text) }) || !strings.Contains(a.output(), text) {
		a.Errorf("want %q in the notes %+v and in the log\n%s", text, notes, a.output())
	}
}

func TestStreamingMustBeAskedFor(t *testing.T) {
	onEachDevice(t, 1, func(r *rig) {
		r.start(r.writeState(oneFloat, addUp, "t: t.csv"), shape{memory: 20_000}).fail("add stream: true to x")
		path := r.writeState("h: {shape: 90000, dtype: float32, shard: true, stream: true, halo: 1}", "{exchange: h}", "")
		r.start(path, shape{memory: 100_000}).fail("for h (cannot stream: it has a halo)")
	})
}

func TestRanksMustAgreeOnWholeArrays(t *testing.T) {
	const scale = "{kernel: affine, threads: 1, args: [t, t, 2, 0]}"
	onEachDevice(t, 1, func(r *rig) {
		start := func(arrays, steps, outputs string) *attempt {
			return r.start(r.writeState(arrays, steps, outputs), shape{ranks: 3})
		}
		filled := func(keys string) string { return "t: {shape: 1, dtype: float32, fill: " + keys + "}" }
		start(oneFloat, addUp+", {allreduce: t}", "t: t.csv, unit: unit.csv").expect(map[string]string{"t.csv": "9000\n"})

		// Each rank has as many rows, so their partial sums are equal.
		start(oneFloat, addUp, "t: t.csv").fail("t holds only what one rank made of its own rows")
		start(oneFloat, addUp+", {kernel: affine, threads: 1, args: [unit, t, 2, 0]}", "unit: u.csv").fail("kernel total); add the step allreduce: [unit]")
		start(oneFloat, "{repeat: 2, until: {array: t, below: 1}, steps: ["+addUp+"]}", "").fail("until: t holds only")

		const afterBurnIn = "{repeat: 9, steps: [{kernel: total, threads: x.rows, args: [x, x.rows * (iteration // 5), unit, t]}]}"
		start(oneFloat, afterBurnIn, "t: t.csv").fail("t holds only")
		start(oneFloat, afterBurnIn+", {allreduce: t}", "t: t.csv, unit: unit.csv").expect(map[string]string{"t.csv": "36000\n"})

		derived := strings.Replace(afterBurnIn, "t]}]}", "t]}, {kernel: affine, threads: 1, args: [u, t, 2, 0]}]}", 1)
		start(oneFloat+", u: {shape: 1, dtype: float32}", derived, "u: u.csv").fail("u holds only")

		beforeLoop := r.writeState(oneFloat, addUp+", {repeat: 2, checkpoint_every: 1, steps: [{zero: x}]}", "t: t.csv")
		first := r.start(beforeLoop, shape{ranks: 3})
		first.fail("t holds only")
		r.start(beforeLoop, shape{ranks: 3, checkpoint: first.checkpoints[0]}).fail("t holds only")

		start("t: {shape: 2000000, dtype: float32}", addUp, "t: t.npy").fail("t holds only")
		const viaSymbol = ", {symbols: {weights: t}}, {kernel: unpack, threads: 1, args: [out, [0, 0, 0, 0, 0], [0, 0, 0], null]}"
		start(oneFloat+", out: {shape: 3, dtype: float64}", addUp+viaSymbol, "out: out.csv").fail("out holds only")
		start(oneFloat+", out: {shape: 3, dtype: float64}", addUp+", {allreduce: t}"+viaSymbol, "out: out.csv").expect(map[string]string{"out.csv": "-1\n0\n9000\n"})

		start(filled("rank // 2"), scale, "t: t.csv").fail("element 0 is 0 on rank 0 and 2 on rank 2")
		start(filled("rank"), "{repeat: 2, until: {array: t, below: 1}, steps: ["+scale+"]}", "").fail("until: t differs between ranks")
		start(filled("rank"), "{repeat: 2, checkpoint_every: 1, steps: ["+scale+"]}", "").fail("checkpoint_every: t differs between ranks")
		start(filled("1 + rank / 1e6"), scale, "t: t.csv").expect(map[string]string{"t.csv": "2\n"})
		start(filled("1 + rank / 1e4"), scale, "t: t.csv").fail("differs between ranks")
		start(filled("rank, per_rank: true"), scale, "t: t.csv").expect(map[string]string{"t.csv": "0\n2\n4\n"})
		start(filled("rank"), "{print: t}", "").expect(nil).expectNote(job.NoteRanksDiffer, "only rank 0's t")
	})
}

func TestAnUntilThatIsNeverMet(t *testing.T) {
	onEachDevice(t, 1, func(r *rig) {
		start := func(factor string) *attempt {
			const loop = "{repeat: 3, until: {array: unit, below: 0.01}, steps: [{kernel: affine, threads: 1, args: [unit, unit, %s, 0]}]}"
			return r.start(r.writeState(oneFloat, fmt.Sprintf(loop, factor), ""), shape{ranks: 2})
		}
		start("0.5").expect(nil).expectNote(job.NoteUntilNotMet, "until was not met in 3 passes: unit is 0.125")
		start("1e30").fail("unit is +Inf after iteration 2")
		start("-inf").fail("unit is -Inf after iteration 0")
		if notes := start("0.2").expect(nil).exits[0].Notes; notes != nil {
			r.Errorf("an until that the last pass met gave %+v", notes)
		}
	})
}

func TestEachRankResumesWithItsOwnState(t *testing.T) {
	const (
		arrays = oneFloat + ", seed: {shape: 1, dtype: float32}, seen: {shape: 1, dtype: int32, per_rank: true}"
		steps  = "{kernel: affine, threads: 1, args: [seed, seed, 1, rank]}, {repeat: 4, checkpoint_every: 2, steps: [" +
			"{kernel: count_calls, threads: 1, args: [seen, rank + 1]}, {kernel: affine, threads: 1, args: [t, seed, 1, 0]}, " + addUp + ", {allreduce: t}]}"
	)
	onEachDevice(t, 1, func(r *rig) {
		path, want := r.writeState(arrays, steps, "t: t.csv, seen: seen.csv"), map[string]string{"t.csv": "9003\n", "seen.csv": "14\n18\n22\n"}
		r.start(path, shape{ranks: 3}).expect(want)
		// The same job in the same worker starts with fresh variables.
		checkpoint := r.start(path, shape{ranks: 3}).expect(want).checkpoints[0]
		if passes := r.start(path, shape{ranks: 3, checkpoint: checkpoint}).expect(want).calls("total"); passes != 2 {
			r.Errorf("%d passes ran after the checkpoint", passes)
		}
		r.start(path, shape{ranks: 2, checkpoint: checkpoint}).expect(map[string]string{"t.csv": "9001\n"}).expectNote(job.NoteStartedOver, "the job now has 2")
		r.start(path, shape{ranks: 3, checkpoint: r.asFormat1(checkpoint)}).expect(want).expectNote(job.NoteStartedOver, "an older Muster")

		// One rank's running sum is no start for each of three.
		path, want = r.writeState(oneFloat, "{repeat: 2, checkpoint_every: 1, steps: ["+addUp+"]}, {allreduce: t}", "t: t.csv"), map[string]string{"t.csv": "18000\n"}
		checkpoint = r.start(path, shape{}).expect(want).checkpoints[0]
		r.start(path, shape{ranks: 3, checkpoint: checkpoint}).expect(want).expectNote(job.NoteStartedOver, "the job now has 3")

		// Two static variables of one function have the same name.
		path = r.writeState(arrays, "{repeat: 4, checkpoint_every: 2, steps: [{kernel: count_twice, threads: 1, args: [seen]}]}", "seen: seen.csv")
		want = map[string]string{"seen.csv": "408\n"}
		checkpoint = r.start(path, shape{}).expect(want).checkpoints[0]
		r.start(path, shape{checkpoint: checkpoint}).expect(want)

		path = r.writeState(arrays, "{repeat: 2, checkpoint_every: 1, steps: [{kernel: keep, threads: 1, args: [seen]}]}", "")
		checkpoint = r.start(path, shape{}).expect(nil).checkpoints[0]
		r.start(path, shape{checkpoint: checkpoint}).expect(nil).expectNote(job.NoteStartedOver, "may hold an address")
	})
}

func TestStateThatIsTiedToTheRanksIsNotResumedOnOthers(t *testing.T) {
	const (
		source = `__global__ void add(float *x, int rows, int offset, const float *w) { if (threadIdx.x < rows) x[threadIdx.x] += (offset + threadIdx.x) * *w; }
__global__ void set(float *w, float value) { *w = value; }
__global__ void list(int *at, int rows) { if (threadIdx.x < rows) at[threadIdx.x] = threadIdx.x; }
__global__ void bump(float *x, const int *at, int rows) { if (threadIdx.x < rows) x[at[threadIdx.x]] += 1; }
__global__ void keep(float *x, int *at, int rows, int pass) { if (threadIdx.x < rows) pass ? x[at[threadIdx.x]] += 1 : at[threadIdx.x] = threadIdx.x; }
struct Link { int row; float weight; };
__global__ void link(Link *links, int rows) { if (threadIdx.x < rows) links[threadIdx.x].row = threadIdx.x; }
__global__ void count(int *n, int rows) { if (threadIdx.x < rows) n[threadIdx.x]++; }
__global__ void walls(float *x, int rows, int offset) { if (offset == 0) x[-2] = 7; if (offset + rows == 36) x[rows + 1] = 9; }
__global__ void sides(const float *h, float *x, int rows) { if (threadIdx.x < rows) x[threadIdx.x] += h[int(threadIdx.x) - 2] + h[threadIdx.x + 2]; }
const __device__ float unchanging = 2;
`
		variable  = "__device__ int first; __global__ void note(int offset) { first = offset; }"
		withWalls = "{kernel: sides, threads: x.rows, args: [h, x, x.rows]}, {exchange: h}, {kernel: walls, threads: 1, args: [h, h.rows, h.offset]}, "
		loop      = "{repeat: 2, checkpoint_every: 1, steps: [{kernel: add, threads: x.rows, args: [x, x.rows, x.offset, w]}]}"
	)
	onEachDevice(t, 1, func(r *rig) {
		for _, c := range []struct {
			more, steps string
			from        int
			note        string
		}{
			{"", loop, 3, ""},
			{"", "{kernel: set, threads: 1, args: [w, 6 / size]}, " + loop, 3, "since it uses size"},
			{"", strings.Replace(loop, "steps: [", "steps: ["+withWalls, 1), 3, ""},
			{"", "{kernel: list, threads: x.rows, args: [at, x.rows]}, " + strings.Replace(loop, "steps: [", "steps: [{kernel: bump, threads: x.rows, args: [x, at, x.rows]}, ", 1), 3, "the integers of at"},
			{"", strings.Replace(loop, "steps: [", "steps: [{kernel: keep, threads: x.rows, args: [x, at, x.rows, iteration]}, ", 1), 3, "the integers of at"},
			{"", strings.Replace(loop, "steps: [", "steps: [{kernel: count, threads: n.rows, args: [n, n.rows]}, ", 1), 3, ""},
			{"", "{kernel: link, threads: links.rows, args: [links, links.rows]}, " + loop, 3, "the integers of links"},
			{"", "{allreduce: w}, " + loop, 3, "had its own w"},
			{"", "{kernel: add, threads: x.rows, args: [x, x.rows, x.offset, w]}, {alltoall: x}, " + loop + ", {alltoall: x}", 3, "since it uses alltoall"},
			{variable, "{symbols: {first: x.offset}}, " + loop, 1, "the variable first of k.cu, which is not const"},
			{variable, "{kernel: note, threads: 1, args: [x.offset]}, " + loop, 1, "the variable first of k.cu, which is not const"},
		} {
			const text = "kernels: k.cu\ndevice: cpu\narrays: {x: {shape: 36, dtype: float32, shard: true}, w: {shape: 1, dtype: float32, fill: 1},\n" +
				"  h: {shape: 36, dtype: float32, shard: true, halo: 2}, at: {shape: 36, dtype: int32, shard: true},\n" +
				"  links: {shape: [36, 8], dtype: uint8, shard: true}, n: {shape: 12, dtype: int32, shard: true, stream: true}}\nsteps: [%s]\noutputs: {x: x.csv, n: n.csv}"
			path := r.write(fmt.Sprintf(text, c.steps), "k.cu", source+c.more)
			checkpoint := r.start(path, shape{ranks: c.from}).expect(nil).checkpoints[0]
			resumed := r.start(path, shape{ranks: 2, checkpoint: checkpoint}).expect(r.start(path, shape{ranks: 2}).succeed())
			if c.note != "" {
				resumed.expectNote(job.NoteStartedOver, c.note)
			} else if resumed.calls("add") != 1 {
				r.Errorf("it did not resume\n%s", resumed.output())
			}
		}
	})
}

// asFormat1 stores a checkpoint again with only the keys that format 1 had.
func (r *rig) asFormat1(checkpoint blob.Digest) blob.Digest {
	snapshot, err := plan.LoadSnapshot(r.Context(), r.store, checkpoint)
	r.must(err)
	old, err := (&plan.Snapshot{Parts: snapshot.Parts, Resume: snapshot.Resume}).Store(r.Context(), r.store)
	r.must(err)
	return old
}

func TestArraysMustSuitTheStructsThatReadThem(t *testing.T) {
	const source = `struct Built { float x, y, z; __device__ Built() {} };
struct Plain { float x, y, z; };
struct __align__(16) Padded { float x, y, z; };
struct Body { float mass; int id; float y; __device__ Body() {} };
struct Mixed { int id; float y; };
struct __align__(16) Gapped { float x; int id; float y; };
struct Greedy { float x; int y; Greedy() = default; template <class U> __device__ Greedy(U u) : x(u), y(0) {} };
__constant__ Mixed mixed[2];
__global__ void change(Mixed *in, float *out) {}
__global__ void fromMixed(float *out) { *out = mixed[1].y; }
union Either { float y; int n; };
template <class U> struct Never { typename U::none none; };
struct Odd { float y; template <class U, int = sizeof(Never<U>)> __device__ Odd(U) {} };
struct Outer { Odd odd; };  // It defeats the probe of layouts.
__global__ void scaled(const Outer *, float s, float *out) { *out = s; }
__constant__ Built built[8];
__global__ void any(const void *in, float *out) { *out = ((const float *)in)[1]; }
__global__ void fromSymbol(float *out) { *out = built[1].y; }
__constant__ short shorts[12];
__constant__ float square[6][6], narrow[6][3];
struct Matrix { float m[4][3]; };
__global__ void corner(const Matrix *in, float *out) { *out = in->m[3][2]; }
__global__ void byRows(const float in[][3], float *out) { *out = in[1][1]; }
__global__ void fromNarrow(float *out) { *out = narrow[1][1]; }
template <class T> __global__ void second(const T *in, float *out) { *out = in[1].y; }
__global__ void first(const short *in, float *out) { *out = *in; }`
	onEachDevice(t, 1, func(r *rig) {
		start := func(array, step string) *attempt {
			text := fmt.Sprintf("kernels: k.cu\ndevice: cpu\narrays: {in: {%s}, out: {shape: 1, dtype: float32}}\nsteps: [%s]\noutputs: {out: out.csv}", array, step)
			return r.start(r.write(text, "k.cu", source, "t.csv", "a,b,c\n1,2,3\n4,5,6\n7,8,9\n1,2,3\n"), shape{})
		}
		launch := func(kernel string) string { return "{kernel: " + kernel + ", threads: 1, args: [in, out]}" }
		spell := func(kernel, dtype string) string {
			return strings.Replace(launch(kernel), "[in", "[{"+dtype+": in}", 1)
		}
		const table = "file: t.csv, dtype: "
		start(table+"float32", spell("second<Built>", "float32")).expect(map[string]string{"out.csv": "5\n"})
		start(table+"float32", "{kernel: fromSymbol, threads: 1, args: [out], symbols: {built: {float32: in}}}").expect(map[string]string{"out.csv": "5\n"})
		start("shape: [2, 2], fill: 7, dtype: float32", spell("second<Mixed>", "float32")).expect(map[string]string{"out.csv": "7\n"})
		start("shape: [2, 2], fill: 7, dtype: float32", "{kernel: fromMixed, threads: 1, args: [out], symbols: {mixed: {float32: in}}}").expect(map[string]string{"out.csv": "7\n"})
		start(table+"float32", "{kernel: scaled, threads: 1, args: [null, 2, out]}").expect(map[string]string{"out.csv": "2\n"})
		start(table+"float32", launch("any")).expect(map[string]string{"out.csv": "2\n"})
		start(table+"float32", launch("second<Plain>")).expect(map[string]string{"out.csv": "5\n"})
		start("shape: [2, 4], fill: 7, dtype: float32", launch("second<Padded>")).expect(map[string]string{"out.csv": "7\n"})
		start("shape: 2, fill: 1, dtype: uint8", launch("first")).expect(map[string]string{"out.csv": "257\n"})
		start(table+"float32", spell("second<float4>", "float32")).expect(map[string]string{"out.csv": "6\n"})
		start(table+"float32", "{kernel: fromNarrow, threads: 1, args: [out], symbols: {narrow: in}}").expect(map[string]string{"out.csv": "5\n"})
		start(table+"float32", launch("corner")).expect(map[string]string{"out.csv": "3\n"})
		start(table+"float32", launch("byRows")).expect(map[string]string{"out.csv": "5\n"})

		start("shape: [3, 4], dtype: float32", launch("byRows")).fail("in elements of 12 bytes")
		start(table+"float32", launch("second<float4>")).fail("a row of in has 3 numbers in 12 bytes, but the kernel reads it in elements of 16 bytes")
		start("shape: [3, 4], dtype: float32", spell("second<Built>", "float32")).fail("a row of in has 4 numbers")
		start(table+"float32", "{symbols: {square: in}}").fail("a row of in has 12 bytes, but one of the variable has 24")
		for _, hidden := range []string{"Built", "Body", "Either", "Odd", "Greedy"} {
			start(table+"float32", launch("second<"+hidden+">")).fail("write {float32: in} in place of in")
		}
		start(table+"float32", "{symbols: {built: in}}").fail("write {float32: in} in place of in")
		start("shape: [2, 2], fill: 7, dtype: float32", launch("second<Mixed>")).fail("write {float32: in} in place of in")
		start(table+"float32", spell("second<Mixed>", "float32")).fail("in is a table whose numbers are all read as float32")
		start("shape: [2, 2], dtype: float32", spell("change", "float32")).fail("make the pointer const")
		start("shape: [4, 3], dtype: float32", spell("second<Gapped>", "float32")).fail("which is padded to 16")
		start("shape: [4, 12], dtype: uint8", launch("second<Gapped>")).fail("which is padded to 16")
		start(table+"uint8", spell("second<Built>", "uint8")).fail("in is a table of uint8")
		start(table+"float32", "{kernel: scaled, threads: 1, args: [in, 2, out]}").fail("write {float32: in} in place of in")
		start(table+"float32", "{kernel: scaled, threads: 1, args: [null, {int32: 2}, out]}").fail("spelled int32, but the parameter is float32")
		start(table+"int32", spell("second<Built>", "float32")).fail("in is int32, but is spelled float32")
		start(table+"int32", spell("second<Plain>", "int32")).fail("in is int32, but the parameter is a pointer to {float32")
		start(table+"float64", spell("second<Built>", "float64")).fail("holds no number of over 4 bytes")
		start(table+"float64", "{symbols: {built: {float64: in}}}").fail("holds no number of over 4 bytes")
		start("shape: [8, 3], dtype: uint8", launch("second<Plain>")).fail("in is uint8, but the parameter is a pointer to {float32")
		start(table+"float32", launch("second<Padded>")).fail("which is padded to 16")
		start(table+"uint8", launch("first")).fail("in is uint8, but the parameter is a pointer to {int16}")
		start(table+"uint8", "{symbols: {shorts: in}}").fail("in is uint8, but the variable is made of {int16}")
	})
}

func TestEachJobHasItsOwnInstanceOfAVariableTemplate(t *testing.T) {
	const source = `template <class T> __device__ T total = 1;
__global__ void add(float *out) { *out = total<float> += 1; }`
	onEachDevice(t, 1, func(r *rig) {
		const text = "kernels: k.cu\ndevice: cpu\narrays: {out: {shape: 1, dtype: float32}}\nsteps: [{kernel: add, threads: 1, args: [out]}]\noutputs: {out: out.csv}\n"
		r.start(r.write(text+"symbols: {total<float>: 5}", "k.cu", source), shape{}).expect(map[string]string{"out.csv": "6\n"})
		r.start(r.write(text, "k.cu", source), shape{}).expect(map[string]string{"out.csv": "2\n"})
	})
}

func TestASymbolCannotSetAConstStruct(t *testing.T) {
	const source = `struct Counter { mutable int calls; int step; };
const __device__ Counter counter = {0, 2};
__global__ void count() { counter.calls += counter.step; }`
	onEachDevice(t, 1, func(r *rig) {
		text := "kernels: k.cu\ndevice: cpu\nsymbols: {counter: [0, 3]}\nsteps: [{kernel: count, threads: 1}]"
		r.start(r.write(text, "k.cu", source), shape{}).fail(`variable "counter" that is not const`)
	})
}

func TestValuesAndSymbols(t *testing.T) {
	const arrays = "out: {shape: 3, dtype: float64}, two: {shape: 2, dtype: float32, fill: 20}"
	onEachDevice(t, 1, func(r *rig) {
		start := func(steps string) *attempt { return r.start(r.writeState(arrays, steps, "out: out.csv"), shape{}) }
		start(`{symbols: {weights: [1, 2, 3, 4]}},
  {kernel: unpack, threads: 1, args: [out, [true, -3, 1 / 2, [2, 5]], [1, 2, size + 2], null], symbols: {weights: two, settings: [0, 300, 0, 0, 0]}}`).
			expect(map[string]string{"out.csv": "8.5\n123\n344\n"})
		for step, want := range map[string]string{
			"{kernel: pair, threads: 1, args: [two]}":                                     "two is an array, but the parameter is {float32, float32}",
			"{kernel: pair, threads: 1, args: [1]}":                                       "it needs a list of 2 values",
			"{kernel: pair, threads: 1, args: [null]}":                                    "null is for pointers",
			"{kernel: unpack, threads: 1, args: [out, [2, 0, 0, 0, 0], [1, 2, 3], null]}": "bool cannot hold 2",
			"{kernel: pointers, threads: 1, args: [x, null, null, null]}":                 "x could be split within one; add align: 4",
			"{kernel: pointers, threads: 1, args: [two, null, null, null]}":               "two has 8 bytes, but the parameter points to elements of 16",
			"{kernel: pointers, threads: 1, args: [null, null, two, null]}":               "argument 3: two is float32, but the parameter is a pointer to {int16}",
			"{kernel: pointers, threads: 1, args: [null, null, null, out]}":               "points to pointers",
			"{symbols: {weight: 1}}":                                                      `did you mean "weights"`,
			"{symbols: {weights: [1, 2]}}":                                                "it takes 4 values",
			"{symbols: {weights: out}}":                                                   "out is float64, but the variable is float32",
			"{symbols: {calls: 0.5}}":                                                     "int32 cannot hold 0.5",
			"{symbols: {kept: two}}":                                                      "it holds a pointer",
		} {
			start(step).fail(want)
		}
	})
}

func TestBlocksGoToTheirRanks(t *testing.T) {
	const (
		arrays = "s: {shape: [4], dtype: float32, shard: true}, w: {shape: [4], dtype: int32, fill: 5 - rank}, part: {shape: [2], dtype: int32, per_rank: true}"
		steps  = "{kernel: number, threads: s.rows, args: [s, s.rows, s.offset]}, {alltoall: s}, {reducescatter: w, into: part, op: min}"
	)
	onEachDevice(t, 1, func(r *rig) {
		path := r.writeState(arrays, steps, "s: s.csv, part: part.csv")
		r.start(path, shape{ranks: 2}).expect(map[string]string{"s.csv": "0\n2\n1\n3\n", "part.csv": "4,4\n4,4\n"})
		r.start(path, shape{ranks: 3}).fail("the 4 rows of s do not divide evenly among 3 ranks")
	})
}

func TestVerifyNamesTheFirstStepThatDiffers(t *testing.T) {
	const (
		arrays = oneFloat + ", s: {shape: 9000, dtype: float32, shard: true, stream: true}, h: {shape: 9000, dtype: float32, shard: true, halo: 1}"
		number = "{kernel: number, threads: s.rows, args: [s, s.rows, s.offset]}, "
		shift  = "{copy: s, into: h}, {kernel: shift_down, threads: s.rows, args: [h, s, s.rows]}"
	)
	r := &rig{T: t}
	for steps, want := range map[string]string{
		number + "{kernel: total, threads: s.rows, args: [s, s.rows, unit, t]}, {allreduce: t}": "the first rows of its shards it gives the same results on 1 and 3 ranks, resident and streamed",
		number + "{kernel: by_block, threads: 1, args: [s, s.rows, t]}, {allreduce: t}":         "kernel by_block is the first step whose results differ: element 0 of t is 499500 on 1 rank, resident, but",
		"{kernel: number, threads: s.rows, args: [s, s.rows, 0]}, {copy: s, into: x}":           "kernel number is the first step whose results differ: element 334 of s is 334 on 1 rank, resident, but 0 on 3 ranks",
		number + "{exchange: h}, " + shift:                                                      "kernel shift_down is the first step",
		number + shift:                                                                          "add the step exchange: [h]",
		addUp:                                                                                   "on 3 ranks, resident: rank",
		"{repeat: 1e12, steps: [{zero: t}]}":                                                    "for its first 10000 steps",
	} {
		spec, err := job.Load(r.writeState(arrays, steps, "t: t.csv, s: s.csv"))
		r.must(err)
		if _, compared, err := Verify(t.Context(), spec); !strings.Contains(fmt.Sprint(compared, err), want) {
			t.Errorf("%s: got %q, %v; want %q", steps, compared, err, want)
		}
	}
}

func TestVerifyMissesNoDifference(t *testing.T) {
	const (
		shard   = "s: {shape: 1800, dtype: float32, shard: true"
		plain   = shard + "}"
		differs = "kernel number is the first step whose results differ"
	)
	number := func(offset string) string {
		return "{kernel: number, threads: s.rows, args: [s, s.rows, " + offset + "]}"
	}
	r := &rig{T: t}
	table := filepath.Join(filepath.Dir(r.write("", "p.csv", "a,b,c\n1,2,3\n4,5,6\n")), "p.csv")
	places := filepath.Join(filepath.Dir(r.write("", "at.csv", strings.Repeat("8999\n", 9000))), "at.csv")
	for _, c := range []struct{ arrays, steps, outputs, want string }{
		{plain, "{print: unit}, " + number("0") + ", {repeat: 1e6, steps: [{zero: unit}]}", "s: s.csv", differs},
		{plain, "{print: unit}, " + number("0"), "", differs},
		{plain, "{repeat: 5, steps: [" + number("s.offset * (1 - iteration // 4)") + ", {print: s}]}", "", differs},
		{plain, number("1000000"), "s: s.csv", differs},
		{plain, number("s.offset") + ", {alltoall: s}, {alltoall: s}", "s: s.csv", "the same results"},
		{shard + ", stream: true}", "{symbols: {calls: s.offset}}", "", "s.offset differs for each chunk of s"},
		{"s: {shape: 9000, dtype: float32, shard: true, stream: true}", "{symbols: {calls: x.rows}}", "", "x.rows differs for each chunk of s"},
		{plain, "{symbols: {calls: s.offset}}", "", "the same results"},
		{"p: {file: " + table + ", dtype: float32}", "{kernel: pointers, threads: 1, args: [null, p, null, null]}", "", "p is a table"},
		{
			"at: {file: " + places + ", dtype: int32, shard: true}, all: {shape: x.total_rows, dtype: float32}",
			"{allgather: x, into: all}, {kernel: look_up, threads: x.rows, args: [all, at, x, x.rows]}", "x: x.csv", "with all of its rows it gives the same results",
		},
		{
			shard + ", fill: 1, halo: 1, stream: true}, " + oneFloat,
			"{exchange: s}, {kernel: by_block, threads: 1, args: [s, s.rows, t]}, {allreduce: t}", "t: t.csv", "or remove stream: true",
		},
		{
			shard + ", halo: 1}, next: {shape: 1800, dtype: float32, shard: true, halo: 1}",
			"{exchange: s}, {repeat: 2, steps: [{kernel: shift_down, threads: s.rows, args: [s, next, s.rows]}, {swap: [s, next]}]}", "", "add the step exchange: [s]",
		},
	} {
		spec, err := job.Load(r.writeState(c.arrays, c.steps, c.outputs))
		r.must(err)
		if _, compared, err := Verify(t.Context(), spec); !strings.Contains(fmt.Sprint(compared, err), c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.steps, compared, err, c.want)
		}
	}
}
