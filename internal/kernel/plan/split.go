package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
)

// A shard is split in groups of Align rows, of which the last may be short. Ranks and chunks get whole groups, and which
// ones depends only on how many groups there are. So two shards with as many groups line up everywhere, and a kernel step
// may take only shards that do. Shards with as many rows get the same Align, so that they always line up.

// Span is a run of rows, or of groups of rows.
type Span struct{ Offset, Rows int64 }

// End returns the first row after the span.
func (s Span) End() int64 { return s.Offset + s.Rows }

// Overlap returns the rows that are in both spans.
func (s Span) Overlap(other Span) Span {
	first := max(s.Offset, other.Offset)
	return Span{Offset: first, Rows: max(min(s.End(), other.End())-first, 0)}
}

// Groups returns how many groups a shard has over all ranks.
func (a *Array) Groups() int64 { return (a.Shape.Rows() + a.Align - 1) / a.Align }

// RowsOf returns the rows that make up some of a shard's groups.
func (a *Array) RowsOf(groups Span) Span {
	first := min(groups.Offset*a.Align, a.Shape.Rows())
	return Span{Offset: first, Rows: min(groups.End()*a.Align, a.Shape.Rows()) - first}
}

// LocalGroups returns the groups of a shard that a rank has. Lower ranks take those that do not divide evenly.
func (l *Layout) LocalGroups(a *Array, rank int) Span {
	each, over, r := a.Groups()/int64(l.Size), a.Groups()%int64(l.Size), int64(rank)
	if r < over {
		return Span{Offset: r * (each + 1), Rows: each + 1}
	}
	return Span{Offset: r*each + over, Rows: each}
}

// LocalRows returns the rows of an array that a rank has.
func (l *Layout) LocalRows(a *Array, rank int) Span {
	if !a.Shard {
		return Span{Rows: a.Shape.Rows()}
	}
	return a.RowsOf(l.LocalGroups(a, rank))
}

// Halos returns the rows before and after a rank's own. They may lie beyond the array's ends. An empty shard has none.
func (l *Layout) Halos(a *Array, rank int) [2]Span {
	own := l.LocalRows(a, rank)
	if own.Rows == 0 {
		return [2]Span{}
	}
	return [2]Span{{Offset: own.Offset - a.Halo, Rows: a.Halo}, {Offset: own.End(), Rows: a.Halo}}
}

// Margin returns the bytes that lie on each side of a shard's own rows. They hold the halo, and keep the first own row aligned.
func (a *Array) Margin() int64 { return aligned(a.Halo * a.RowBytes()) }

// visibleRows returns the rows of an array that a launch sees: the current chunk if it streams, or else all of the rank's.
func (l *Layout) visibleRows(a *Array, scope Scope) Span {
	if a.Shard && scope.Chunk != nil && scope.Chunk.Total == a.Groups() {
		return a.RowsOf(scope.Chunk.Groups)
	}
	return l.LocalRows(a, scope.Rank)
}

func (l *Layout) resolveSplits() error {
	for _, a := range l.Arrays {
		if err := unlessUnknown(l.resolveSplit(a)); err != nil {
			return l.program.arrayError(a.declared, err)
		}
	}
	for _, a := range l.Arrays {
		for _, b := range l.Arrays {
			if !a.Shard || !b.Shard || a.state != shaped || b.state != shaped || a.Shape.Rows() != b.Shape.Rows() {
				continue
			}
			shared := new(big.Int).GCD(nil, nil, big.NewInt(a.Align), big.NewInt(b.Align)).Int64()
			if a.Align/shared > maxCount/b.Align {
				return l.program.arrayError(a.declared, fmt.Errorf("align: it has no common multiple of a usable size with that of %s", b.Name))
			}
			a.Align = a.Align / shared * b.Align
		}
	}
	return nil
}

func (l *Layout) resolveSplit(a *Array) error {
	halo, haloErr := l.fixedCount(cmp.Or(a.declared.Halo, "0"))
	if unlessUnknown(haloErr) != nil {
		return fmt.Errorf("halo: %w", haloErr)
	}
	align, alignErr := l.fixedCount(cmp.Or(a.declared.Align, "1"))
	switch {
	case unlessUnknown(alignErr) != nil:
		return fmt.Errorf("align: %w", alignErr)
	case alignErr != nil || haloErr != nil:
		a.state = unknowable
		return errUnknown
	case align == 0:
		return errors.New("align: it must be at least 1")
	}
	a.Halo, a.Align = halo, align
	if a.Halo == 0 || a.state != shaped {
		return nil
	}
	a.resident = "it has a halo"
	if err := (arrayfile.Shape{a.Halo, a.Shape.Cols()}).Check(); err != nil {
		return fmt.Errorf("halo: %w", err)
	}
	return nil
}

// checkLinedUp refuses a step whose shards would be cut at places that do not correspond.
func (l *Layout) checkLinedUp(arrays []*Array) error {
	unknown := func(a *Array) bool { return a.Shard && a.state != shaped }
	if slices.ContainsFunc(l.Arrays, unknown) { // That shard may yet change the Align of these.
		return nil
	}
	shards := slices.DeleteFunc(slices.Clone(arrays), func(a *Array) bool { return !a.Shard })
	for i, b := range shards {
		// With one size of group, rows go with rows, so a short last group would leave some without a partner.
		other := slices.IndexFunc(shards[:i], func(a *Array) bool {
			return a.Align == b.Align && a.Groups() == b.Groups() && a.Shape.Rows() != b.Shape.Rows()
		})
		if other >= 0 {
			return fmt.Errorf("the shards %s and %s do not line up, since they have the same align, but %d and %d rows; give them as many rows",
				shards[other].Name, b.Name, shards[other].Shape.Rows(), b.Shape.Rows())
		}
		a := shards[0]
		if a.Groups() == b.Groups() {
			continue
		}
		if a.Shape.Rows() < b.Shape.Rows() {
			a, b = b, a
		}
		advice := fmt.Sprintf("give them as many rows, or remove shard: true from %s", b.Name)
		if b.Groups() > 0 && a.Shape.Rows()%b.Groups() == 0 {
			advice = fmt.Sprintf("add align: %d to %s if that many of its rows go with each of %s, or remove shard: true from one of them",
				a.Shape.Rows()/b.Groups(), a.Name, b.Name)
		}
		return fmt.Errorf("the shards %s and %s do not line up, since they have %d and %d rows; %s", a.Name, b.Name, a.Shape.Rows(), b.Shape.Rows(), advice)
	}
	return nil
}

// Sample returns the Program with each shard cut to its first groups, and with its inputs read in place by this host.
// It leaves the shards whole if the job's shapes or indices might not agree otherwise. The Program must come from Check.
func (p *Program) Sample(groups int64) (*Program, error) {
	full, err := p.Layout(1, nil)
	if err != nil {
		return nil, err
	}
	sample := *p
	sample.Job.Arrays, sample.sampledRows = slices.Clone(p.Job.Arrays), map[string]int64{}
	for i, a := range full.Arrays {
		sample.Job.Arrays[i].OnNodes = a.declared.File != ""
		if a.Shard && a.state == shaped && a.Groups() > groups {
			sample.sampledRows[a.Name] = groups * a.Align
		}
	}
	if cut, err := sample.Layout(1, nil); err != nil || cut.mayLoseIndexedRows(full) {
		sample.sampledRows = nil
	}
	return &sample, nil
}

// mayLoseIndexedRows reports whether a whole array is smaller than in the full job, while an input of integers may hold places in it.
func (l *Layout) mayLoseIndexedRows(full *Layout) bool {
	var shrinks, indexes bool
	for i, a := range l.Arrays {
		shrinks = shrinks || !a.Shard && a.Shape.Len() < full.Arrays[i].Shape.Len()
		indexes = indexes || a.declared.File != "" && !a.Type.IsFloat()
	}
	return shrinks && indexes
}

// Sampled reports whether Sample has left any rows out.
func (p *Program) Sampled() bool { return len(p.sampledRows) > 0 }
