//go:build cgo

package cuda_test

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster-gpu/muster/cuda"
)

// counting yields 0 up to n, and counts how many were taken.
func counting(n int, taken *atomic.Int64) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range n {
			if taken.Add(1); !yield(i) {
				return
			}
		}
	}
}

func TestStageKeepsOrderAndHoldsBack(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		const lanes, items = 4, 200
		r := open(t, id, cuda.Options{})
		axpy := r.kernel("axpy")
		var together sync.WaitGroup
		together.Add(lanes)
		stage := cuda.Stage[int, cuda.Buffer[float32]]{Device: r.Device, Lanes: lanes}
		stage.Work = func(ctx context.Context, lane cuda.Lane, i int) (cuda.Buffer[float32], error) {
			if i < lanes {
				together.Done()
				together.Wait()
			}
			s := lane.Stream
			x, y := must(cuda.FromSlice(ctx, s, []float32{float32(i)})), must(cuda.FromSlice(ctx, s, []float32{1}))
			out := must(cuda.AllocPinned[float32](r.Device, 1))
			return out, errors.Join(s.Launch(axpy, single, y, x, 2, 1), out.CopyFrom(s, y), x.Free(), y.Free())
		}

		var taken atomic.Int64
		next := 0
		for out, err := range stage.Map(r.ctx, counting(items, &taken)) {
			noError(t, err)
			if next == 0 {
				<-brief(t).Done()
			}
			if ahead := int(taken.Load()) - next; ahead > 2*lanes {
				t.Fatalf("%d items were read ahead", ahead)
			}
			noError(t, out.View(r.ctx, func(data []float32) error {
				equal(t, data[0], float32(1+2*next))
				return nil
			}))
			noError(t, out.Free())
			next++
		}
		equal(t, next, items)
		equal(t, r.Stats().StreamsInUse, 0)
	})
}

func TestStageStops(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{Streams: 3})
		errBad := errors.New("bad item")
		stage := cuda.Stage[int, int]{Device: r.Device, Work: func(ctx context.Context, _ cuda.Lane, i int) (int, error) {
			if i == 5 {
				return 0, errBad
			}
			if i > 5 {
				<-ctx.Done()
			}
			return i, nil
		}}
		last := func(results iter.Seq2[int, error]) (final error) {
			for _, err := range results {
				noError(t, final)
				final = err
			}
			return final
		}

		var taken atomic.Int64
		err := last(stage.Map(r.ctx, counting(1000, &taken)))
		wantError(t, err, errBad)
		wantMessage(t, err, "item 5: ")
		if taken.Load() > 20 {
			t.Errorf("%d items were read, although the sixth failed", taken.Load())
		}

		silent := make(chan int, 1)
		wantError(t, last(stage.MapChan(brief(t), silent)), context.DeadlineExceeded)
		silent <- 1
		for got := range stage.MapChan(r.ctx, silent) {
			equal(t, got, 1)
			break
		}
		close(silent)
		noError(t, last(stage.MapChan(r.ctx, silent)))

		stage.Lanes = 4
		wantMessage(t, last(stage.MapChan(r.ctx, silent)), "option Lanes")
		wantMessage(t, last(cuda.Stage[int, int]{}.MapChan(r.ctx, silent)), "needs a Device")
		equal(t, r.Stats().StreamsInUse, 0)
	})
}

func TestStageReportsCodeThatDoesNotReturn(t *testing.T) {
	r := open(t, newHostID(), cuda.Options{})
	for want, leave := range map[string]func(){"panic: oops": func() { panic("oops") }, "runtime.Goexit": runtime.Goexit} {
		stage := cuda.Stage[int, int]{Device: r.Device, Work: func(_ context.Context, _ cuda.Lane, i int) (int, error) {
			if i == 2 {
				leave()
			}
			return i, nil
		}}
		for where, items := range map[string]iter.Seq[int]{
			"item 2: ": slices.Values([]int{0, 1, 2, 3}),
			"read the items: ": func(yield func(int) bool) {
				yield(0)
				leave()
			},
		} {
			var last error
			for _, err := range stage.Map(r.ctx, items) {
				last = err
			}
			wantMessage(t, last, where+want)
			equal(t, r.Stats().StreamsInUse, 0)
		}
	}
}

func TestStagesShareASmallPool(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{Streams: 2})
		r.stream() // held throughout, which leaves one for four lanes
		double := cuda.Stage[int, int]{Device: r.Device, Work: func(_ context.Context, _ cuda.Lane, i int) (int, error) {
			return 2 * i, nil
		}}
		doubled := func(yield func(int) bool) {
			for n, err := range double.Map(r.ctx, slices.Values([]int{1, 2, 3, 4, 5, 6})) {
				if err != nil || !yield(n) {
					return
				}
			}
		}
		var got []int
		for n, err := range double.Map(r.ctx, doubled) {
			noError(t, err)
			got = append(got, n)
		}
		equalSlices(t, got, []int{4, 8, 12, 16, 20, 24})
	})
}
