//go:build cgo

package cuda_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

var oneFloat = cuda.Request{Type: dtype.Float32, Len: 1}

func nilAndZero[T any]() []*T { return []*T{nil, new(T)} }

func wantMessages(t *testing.T, text string, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if err == nil {
			t.Errorf("call %d succeeded, want an error with %q", i+1, text)
		} else {
			wantMessage(t, err, text)
		}
	}
}

func echoStage(d *cuda.Device) cuda.Stage[int, int] {
	return cuda.Stage[int, int]{Device: d, Work: func(_ context.Context, _ cuda.Lane, item int) (int, error) { return item, nil }}
}

func errorsIn(results iter.Seq2[int, error]) (all error) {
	for _, err := range results {
		all = errors.Join(all, err)
	}
	return all
}

func TestANilOrZeroDeviceIsAnError(t *testing.T) {
	ctx := t.Context()
	for _, d := range nilAndZero[cuda.Device]() {
		_, chargeErr := d.Charge("library", 1)
		wantMessages(t, "the device is nil", d.Err(), d.Sync(ctx), d.Close(), chargeErr,
			errorOf(d.Share(cuda.Options{})), errorOf(d.Stream(ctx)), errorOf(cuda.AllocPinned[int32](d, 1)),
			errorOf(d.Compile(ctx, cuda.Source{})), errorOf(d.Load(ctx, nil)), errorOf(d.Wrap(8, oneFloat)), errorOf(d.WrapStream(0)),
			errorOf(d.Capture(func(*cuda.Stream) error { return nil })))
		wantMessage(t, errorsIn(echoStage(d).Map(ctx, slices.Values([]int{1}))), "needs a Device")
		equal(t, d.Info(), cuda.Info{})
		equal(t, d.Stats(), cuda.Stats{})
		equal(t, d.Context(), 0)
	}
}

func TestNilAndZeroArgumentsAreErrors(t *testing.T) {
	onEachDriver(t, func(t *testing.T, id string) {
		r := open(t, id, cuda.Options{})
		stream, axpy := r.stream(), r.kernel("axpy")
		b, event := must(cuda.FromSlice(r.ctx, stream, []float32{3})), must(stream.Record())
		graph := must(r.Capture(b.Zero))
		data, before := []float32{0}, r.Stats().Memory.Live

		for _, s := range nilAndZero[cuda.Stream]() {
			wantMessages(t, "the stream is nil", s.Sync(r.ctx), s.Follow(stream), stream.Follow(s), s.After(event), errorOf(s.Record()),
				errorOf(cuda.Alloc[int32](s, 1)), errorOf(s.AllocAll(oneFloat)), errorOf(cuda.FromSlice(r.ctx, s, data)),
				b.Upload(r.ctx, s, data), b.Download(r.ctx, s, data), b.Fill(s, 1), b.Zero(s), b.CopyFrom(s, b),
				s.Launch(axpy, single, b, b, 1, 1), s.Replay(graph), s.Do("library", nil, func(cuda.Handles) error { return nil }))
			equal(t, s.Device(), nil)
			s.Release()
		}
		for _, e := range nilAndZero[cuda.Event]() {
			wantMessages(t, "the event is nil", stream.After(e), errorOf(e.Done()), e.Wait(r.ctx), errorOf(e.Since(event)), errorOf(event.Since(e)))
			e.Close()
		}
		for _, g := range nilAndZero[cuda.Graph]() {
			wantMessage(t, stream.Replay(g), "the graph is nil")
			g.Close()
		}
		for _, m := range nilAndZero[cuda.Module]() {
			wantMessage(t, errorOf(m.Kernel("axpy")), "the module is nil")
			equal(t, len(m.Log())+len(m.Kernels()), 0)
		}
		for _, k := range nilAndZero[cuda.Kernel]() {
			wantMessage(t, stream.Launch(k, single), "the kernel is nil")
			equal(t, len(k.Name())+len(k.Params()), 0)
		}

		var never cuda.Buffer[float32]
		usingNever := single
		usingNever.Uses = []cuda.Use{{}}
		wantMessages(t, "never allocated", errorOf(cuda.As[float32](never.Array)), never.Download(r.ctx, stream, nil), never.Fill(stream, 1),
			stream.Launch(axpy, single, never, b, 1, 1), stream.Launch(axpy, usingNever, b, b, 1, 1))
		wantMessage(t, stream.Launch(axpy, single, (*cuda.Buffer[float32])(nil), b, 1, 1), "not *cuda.Buffer[float32]")
		wantMessages(t, "the function is nil", errorOf(r.Capture(nil)), stream.Do("library", nil, nil), b.View(r.ctx, nil), b.Array.View(r.ctx, nil))
		stage := echoStage(r.Device)
		wantMessages(t, "items of a stage are nil", errorsIn(stage.Map(r.ctx, nil)), errorsIn(stage.MapChan(r.ctx, nil)))

		equal(t, r.Stats().Memory.Live, before)
		equalSlices(t, contents(r, stream, b), []float32{3})
	})
}
