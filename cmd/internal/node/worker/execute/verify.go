package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/scalar"
)

const (
	// sampleGroups is how many rows of each shard, or groups of them, a trial runs on. It gives every chunk on every rank a hundred.
	sampleGroups = 1000
	// trialRanks is the fewest with a rank that is neither first nor last.
	trialRanks = 3
	// recordedRuns is how many runs of each step are compared. Most faults show at once, and a loop may have millions of passes.
	recordedRuns = 3
	// maxPrintedBytes bounds what is kept of an array that a step prints. Within it, every run of that step is compared.
	maxPrintedBytes = 16 << 20
	// maxTrialSteps ends a trial of a long job.
	maxTrialSteps = 10_000
	// trialSlack widens rounding, since in trials whole sums are split differently, and the errors build up over passes.
	trialSlack = 64
)

var errTrialOver = errors.New("the trial has run enough steps")

// trial is one run of a job by Verify. It records the arrays that each step leaves.
type trial struct {
	ranks    int
	streamed bool

	mu      sync.Mutex
	steps   []int           // how many each rank has run
	runs    map[rankRun]int // how often each rank has run each step
	order   []moment        // as rank 0 reached them
	records map[moment]*record
	summed  bool // rank 0 has run a step that may add up floats in an order that depends on how the rows are split
}

type rankRun struct{ rank, step int }

// moment is an array after one run of a step.
type moment struct {
	step  int // its place among all steps, or -1 for the job's end
	run   int
	array string
}

// record is an array at some moment.
type record struct {
	array  *plan.Array
	writer string   // the step that changed it
	parts  [][]byte // from each rank
	result bool     // it is written out or printed, and not just passed on to other steps
	own    bool     // it holds what each rank made by itself, so it depends on their number
	slack  float64  // how many times rounding it may differ by
}

func (t *trial) String() string {
	ranks, placed := "1 rank", "resident"
	if t.ranks > 1 {
		ranks = fmt.Sprint(t.ranks, " ranks")
	}
	if t.streamed {
		placed = "streamed"
	}
	return fmt.Sprintf("on %s, %s", ranks, placed)
}

// Verify runs a program from plan.Check in this process, on a sample of its rows: on one rank and on several, resident and,
// if it may stream, streamed. It fails if the results differ, and else says what it compared.
func Verify(ctx context.Context, device string, program *plan.Program) (string, error) {
	layout, err := program.Layout(0, nil)
	if err != nil {
		return "", err
	}
	groups := int64(sampleGroups)
	if slices.ContainsFunc(layout.Arrays, func(a *plan.Array) bool { return a.Alltoall }) {
		groups -= groups % (trialRanks * trialRanks) // Each rank needs an equal block for each rank.
	}
	sample, err := program.Sample(groups)
	if err != nil {
		return "", err
	}
	scope := "all of its rows"
	if sample.Sampled() {
		scope = "the first rows of its shards"
	}
	one, several := &trial{ranks: 1}, &trial{ranks: trialRanks}
	// Each trial is compared with one that differs from it in one way only.
	pairs, how := [][2]*trial{{one, nil}, {several, one}}, "; no shard may stream"
	// A shard with a halo never leaves the device, but stream: true still lets its kernels be launched in parts.
	if slices.ContainsFunc(layout.Arrays, func(a *plan.Array) bool { return a.Stream }) {
		pairs = append(pairs, [2]*trial{{ranks: 1, streamed: true}, one}, [2]*trial{{ranks: trialRanks, streamed: true}, several})
		how = ", resident and streamed"
	}
	for _, pair := range pairs {
		if err := pair[0].run(ctx, device, sample); err != nil {
			return "", fmt.Errorf("run with %s %v: %w", scope, pair[0], err)
		}
		if err := pair[0].compare(pair[1]); err != nil {
			return "", err
		}
	}
	if one.cutShort() {
		scope += fmt.Sprintf(", for its first %d steps,", maxTrialSteps)
	}
	return fmt.Sprintf("with %s it gives the same results on 1 and %d ranks%s", scope, trialRanks, how), nil
}

func (t *trial) cutShort() bool { return t.steps[0] > maxTrialSteps }

func (t *trial) run(ctx context.Context, device string, program *plan.Program) error {
	t.steps, t.runs, t.records = make([]int, t.ranks), map[rankRun]int{}, map[moment]*record{}
	return collective.RunLocal(ctx, t.ranks, device, func(ctx context.Context, comm *collective.Comm) error {
		_, err := Run(ctx, Config{Program: program, Comm: comm, Log: io.Discard, trial: t})
		if errors.Is(err, errTrialOver) {
			return nil
		}
		return err
	})
}

// observe records what a step has changed or printed, if this is a trial.
func (r *runner) observe(ctx context.Context, s *step) error {
	if r.trial == nil {
		return nil
	}
	if r.rank == 0 && s.maySum() {
		r.trial.summed = true
	}
	arrays := s.writes
	if s.Kind == plan.Print {
		arrays = s.arrays
	}
	if err := r.record(ctx, s, arrays); err != nil {
		return err
	}
	r.trial.steps[r.rank]++
	if r.trial.steps[r.rank] <= maxTrialSteps {
		return nil
	}
	// The shards that would be written out stand for the results. Whole arrays may be halfway through a sum.
	outputs := r.arraysWhere(func(a *array) bool { return a.Output && a.Shard })
	return cmp.Or(r.finishExchange(ctx), r.wait(ctx), r.record(ctx, nil, outputs), errTrialOver)
}

// maySum reports whether the step may combine the rows of several ranks or chunks.
func (s *step) maySum() bool {
	whole := func(a *array) bool { return !a.Shard }
	return s.Kind == plan.Allreduce || s.Kind == plan.Reducescatter || s.Kind == plan.Launch && slices.ContainsFunc(s.writes, whole)
}

// record keeps the rank's part of some arrays after a step, or with no step at the job's end.
func (r *runner) record(ctx context.Context, s *step, arrays []*array) error {
	t, place := r.trial, -1
	if s != nil {
		place = slices.Index(slices.Collect(plan.All(r.layout.Steps)), s.Step)
	}
	t.mu.Lock()
	run := t.runs[rankRun{r.rank, place}]
	t.runs[rankRun{r.rank, place}]++
	t.mu.Unlock()
	for _, a := range arrays {
		if run >= recordedRuns && (s == nil || s.Kind != plan.Print || int64(run)*a.Bytes() > maxPrintedBytes) {
			continue
		}
		data, err := r.download(ctx, a)
		if err != nil {
			return err
		}
		at := moment{place, run, a.Name}
		t.mu.Lock()
		if t.records[at] == nil {
			t.records[at] = &record{array: a.Array, parts: make([][]byte, t.ranks)}
		}
		rec := t.records[at]
		rec.parts[r.rank] = data
		if r.rank == 0 {
			t.order = append(t.order, at)
			rec.result = s == nil || s.Kind == plan.Print
			rec.own = a.PerRank || !a.Shard && !rec.result && a.rankBound
			// Even before any sum, atomics may add to a shard in any order, so it need not have the same bits.
			rec.slack = 1
			if t.summed {
				rec.slack = trialSlack
			}
			rec.writer = "the job's input"
			if s != nil && s.Kind == plan.Swap {
				rec.writer = s.String()
			} else if a.writer != nil {
				rec.writer = a.writer.String()
			}
		}
		t.mu.Unlock()
	}
	return nil
}

// compare names the first step that leaves an array different than in the other trial, which may be nil.
// Partial sums may well differ on their way to the same results, so that is a fault only if some result differs too,
// or if no later result could show it, or if the trial ended before the job did.
func (t *trial) compare(other *trial) error {
	if other == nil {
		return nil
	}
	var first error
	excused := false
	for _, at := range other.order {
		want, got := other.records[at], t.records[at]
		if got == nil || !slices.Equal(got.array.Shape, want.array.Shape) || t.ranks != other.ranks && (got.own || want.own) {
			continue
		}
		excused = excused || first != nil && want.result
		a, b := want.contents(t.ranks == other.ranks), got.contents(t.ranks == other.ranks)
		kind := want.array.Type
		offset := firstDifference(kind, a, b, want.slack)
		if offset < 0 {
			continue
		}
		if first == nil {
			first = fmt.Errorf("%s is the first step whose results differ: element %d of %s is %s %v, but %s %v; %s",
				want.writer, offset/kind.Size(), at.array, scalar.AppendText(nil, a[offset:], kind), other, scalar.AppendText(nil, b[offset:], kind), t, t.advice())
		}
		if want.result {
			return first
		}
	}
	if excused && !other.cutShort() {
		return nil
	}
	return first
}

// contents returns a shard in row order. Of a whole array it returns rank 0's copy, or else all copies.
func (r *record) contents(allCopies bool) []byte {
	if r.array.Shard || allCopies {
		return slices.Concat(r.parts...)
	}
	return r.parts[0]
}

func (t *trial) advice() string {
	if t.streamed {
		return "make the kernel right on a chunk of rows at a time, or remove stream: true"
	}
	return "look for a row's place that lacks its shard's offset, or for a missing exchange or allreduce"
}
