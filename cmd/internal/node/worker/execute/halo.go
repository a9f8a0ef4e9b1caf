package execute

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/job"
)

// An exchange has two halves. The first sends and receives rows on the side stream, into memory of their own. The second
// makes the main stream wait for them, and copies them next to the rank's own rows. It is put off for as long as the steps
// that follow are kernels that need no halo. If a kernel may be launched in chunks, its inner rows need none either.

// allocResident gives an array its memory on the device, with room for its halos if it has any.
func (r *runner) allocResident(a *array) error {
	alloc := func(bytes int64) (cuda.Array, error) {
		return r.main.Alloc(cuda.Request{Label: a.Name, Type: a.Type, Len: int(bytes) / a.Type.Size()})
	}
	margin, halo := a.Margin(), a.Halo*a.RowBytes()
	all, err := alloc(a.bytes() + 2*margin)
	if err == nil && a.Alltoall && r.layout.Size > 1 {
		a.outgoing, err = alloc(a.bytes())
	}
	if err != nil {
		return err
	}
	if a.memory, err = byteRange(all, margin, a.bytes()); err != nil || !a.hasHalos() {
		return err
	}
	for side, offset := range []int64{margin - halo, margin + a.bytes()} {
		if a.halos[side], err = byteRange(all, offset, halo); err != nil {
			return err
		}
		if a.arriving[side], err = alloc(halo); err != nil {
			return err
		}
	}
	return nil
}

func (a *array) hasHalos() bool { return a.Halo > 0 && a.bytes() > 0 }

// rowsWithin returns some rows from memory that holds others, given where both lie in the whole array.
func (a *array) rowsWithin(memory cuda.Array, held, wanted plan.Span) (cuda.Array, error) {
	return byteRange(memory, (wanted.Offset-held.Offset)*a.RowBytes(), wanted.Rows*a.RowBytes())
}

func (r *runner) startExchange(ctx context.Context, s *step) error {
	r.exchanging = s
	if r.side == r.main {
		return r.meter.onDevice(ctx, func() error { return r.sendHalos(ctx, s.arrays) }, s.timer)
	}
	return cmp.Or(r.side.Follow(r.main), r.sendHalos(ctx, s.arrays))
}

// finishExchange does nothing unless an exchange is under way.
func (r *runner) finishExchange(ctx context.Context) error {
	s := r.exchanging
	if s == nil {
		return nil
	}
	r.exchanging = nil
	// Only the time for which kernels wait for the halos is counted.
	err := r.meter.onDevice(ctx, func() error { return r.placeHalos(s.arrays) }, s.timer)
	if r.side == r.main {
		s.timer.total.Calls-- // The first half was timed too, and the two are one call.
	}
	if err != nil {
		return s.Explain(err)
	}
	return nil
}

// sendHalos sends each rank the rows that its halos cover. A halo reaches past a neighbour that has too few rows.
func (r *runner) sendHalos(ctx context.Context, arrays []*array) error {
	if r.layout.Size == 1 {
		return nil
	}
	return r.Comm.On(r.side).Group(ctx, func(group *collective.Comm) error {
		for _, a := range arrays {
			for peer := 0; peer < r.layout.Size && a.hasHalos(); peer++ {
				if err := r.exchangeWith(ctx, group, a, peer); err != nil {
					return fmt.Errorf("%s: %w", a.Name, err)
				}
			}
		}
		return nil
	})
}

func (r *runner) exchangeWith(ctx context.Context, group *collective.Comm, a *array, peer int) error {
	transfer := func(move func(context.Context, collective.Buffer, int) error, memory cuda.Array, held, wanted plan.Span) error {
		if wanted = wanted.Overlap(held); wanted.Rows == 0 {
			return nil
		}
		rows, err := a.rowsWithin(memory, held, wanted)
		if err != nil {
			return err
		}
		return move(ctx, collective.Device(rows), peer)
	}
	mine, theirs := r.layout.Halos(a.Array, r.rank), r.layout.Halos(a.Array, peer)
	for side := range mine {
		if err := transfer(group.Send, a.memory, a.local, theirs[side]); err != nil {
			return err
		}
		if err := transfer(group.Recv, a.arriving[side], mine[side], r.layout.LocalRows(a.Array, peer)); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) placeHalos(arrays []*array) error {
	if err := r.main.Follow(r.side); err != nil {
		return err
	}
	for _, a := range arrays {
		for side, halo := range r.layout.Halos(a.Array, r.rank) {
			if !a.hasHalos() || halo.Overlap(plan.Span{Rows: a.Shape.Rows()}).Rows == 0 {
				continue
			}
			if err := r.main.Copy(a.halos[side], a.arriving[side]); err != nil {
				return err
			}
		}
		if err := r.fillEnds(a); err != nil {
			return err
		}
	}
	return nil
}

// eachEnd visits the rows of the rank's halos that lie beyond the array's ends. Their offset is in bytes, from the
// first row that any halo has on that side.
func (r *runner) eachEnd(a *array, visit func(side int, rows cuda.Array, offset int64) error) error {
	beyond := [2]plan.Span{{Offset: -a.Halo, Rows: a.Halo}, {Offset: a.Shape.Rows(), Rows: a.Halo}}
	for side, halo := range r.layout.Halos(a.Array, r.rank) {
		outside := halo.Overlap(beyond[side])
		if outside.Rows == 0 {
			continue
		}
		rows, err := a.rowsWithin(a.halos[side], halo, outside)
		if err != nil {
			return err
		}
		if err := visit(side, rows, (outside.Offset-beyond[side].Offset)*a.RowBytes()); err != nil {
			return err
		}
	}
	return nil
}

// fillEnds fills the rows of the halos that lie beyond the array's ends.
func (r *runner) fillEnds(a *array) error {
	if !a.hasHalos() {
		return nil
	}
	element, err := a.FillElement(r.rank)
	if err != nil {
		return err
	}
	return r.eachEnd(a, func(_ int, rows cuda.Array, _ int64) error { return rows.Fill(r.main, element) })
}

// awaitsHalos reports whether a step takes an array whose halos are on their way.
func (r *runner) awaitsHalos(s *step) bool {
	return r.exchanging != nil && slices.ContainsFunc(s.arrays, func(a *array) bool { return slices.Contains(r.exchanging.arrays, a) })
}

// launchAroundExchange launches a kernel on the inner rows while the halos travel, and then on the rows at each edge.
// If it may not or need not be cut up like that, it is launched whole, after the exchange.
func (r *runner) launchAroundExchange(ctx context.Context, s *step, scope plan.Scope) error {
	var lead *array
	var first, end int64 = 0, math.MaxInt64 // the inner groups, counted from the rank's first
	for _, a := range s.arrays {
		if !slices.Contains(r.exchanging.arrays, a) {
			continue
		}
		lead, first, end = a, max(first, (a.Halo+a.Align-1)/a.Align), min(end, (a.local.Rows-a.Halo)/a.Align)
		if !a.Stream {
			end = 0
		}
	}
	first = (first + plan.ChunkMultiple - 1) / plan.ChunkMultiple * plan.ChunkMultiple
	end = end / plan.ChunkMultiple * plan.ChunkMultiple
	residentTrial := r.trial != nil && !r.trial.streamed
	if residentTrial || r.layout.Size == 1 || s.streams() || end <= first {
		if err := r.finishExchange(ctx); err != nil {
			return err
		}
		return r.runStep(ctx, s, scope)
	}
	r.note(job.NoteStreamed, fmt.Sprintf("%v was launched on the inner rows of %s and then on each edge, to overlap with the exchange", s, lead.Name))
	own := r.layout.LocalGroups(lead.Array, r.rank)
	for _, part := range [][2]int64{{first, end}, {0, first}, {end, own.Rows}} {
		scope.Chunk = &plan.Chunk{Groups: plan.Span{Offset: own.Offset + part[0], Rows: part[1] - part[0]}, Total: lead.Groups()}
		if err := r.launchResident(ctx, s, scope); err != nil {
			return err
		}
		if err := r.finishExchange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkExchanged refuses a job whose kernels would see halos that have gone out of date for good.
// Each outermost loop is also checked by itself, since an exchange outside it serves only its first pass.
func checkExchanged(kernels *library, layout *plan.Layout) error {
	err := checkExchangedIn(kernels, layout, layout.Steps, false)
	for _, s := range layout.Steps {
		if s.Loop != nil && err == nil {
			err = checkExchangedIn(kernels, layout, s.Loop.Steps, true)
		}
	}
	return err
}

// checkExchangedIn checks some steps. With onlyInputs it passes over the shards that a kernel may write,
// since a loop may well update a shard row by row for a stencil that comes after it.
func checkExchangedIn(kernels *library, layout *plan.Layout, steps []*plan.Step, onlyInputs bool) error {
	exchanged, changed := map[*plan.Array]bool{}, map[*plan.Array]bool{}
	writes := map[*plan.Step][]*plan.Array{}
	for s := range plan.All(steps) {
		switch s.Kind {
		case plan.Exchange:
			for _, a := range s.Arrays {
				exchanged[a] = true
			}
		case plan.Zero, plan.Alltoall:
			for _, a := range s.Arrays {
				changed[a] = true
			}
		case plan.Copy, plan.Reducescatter:
			changed[s.Arrays[1]] = true
		case plan.Launch:
			l, err := newLaunch(kernels, s.Call)
			if err != nil {
				return s.Explain(err)
			}
			writes[s] = l.writes
			for _, a := range l.writes {
				changed[a] = true
			}
		}
	}
	for s := range plan.All(steps) {
		for _, a := range s.Arrays {
			if s.Kind != plan.Launch || a.Halo == 0 || onlyInputs && slices.Contains(writes[s], a) {
				continue
			}
			alike := layout.SwappedWith(a)
			if slices.ContainsFunc(alike, func(b *plan.Array) bool { return changed[b] }) && !slices.ContainsFunc(alike, func(b *plan.Array) bool { return exchanged[b] }) {
				return s.Explain(fmt.Errorf("%s changes, but no step brings its halo up to date; add the step exchange: [%[1]s] before each kernel that reads the halo", a.Name))
			}
		}
	}
	return nil
}
