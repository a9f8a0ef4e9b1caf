package execute

import (
	"context"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/internal/scalar"
	"github.com/muster-gpu/muster/job"
)

// print shows rank 0's copy of a whole array, and each rank's own part of a shard or of a per_rank array.
func (r *runner) print(ctx context.Context, s *step) error {
	if err := r.noteDifferences(ctx, s); err != nil {
		return err
	}
	var text []byte
	for _, a := range s.arrays {
		if !a.Shard && !a.PerRank && r.rank != 0 || a.Shard && a.local.Rows == 0 {
			continue
		}
		data, err := r.download(ctx, a)
		if err != nil {
			return err
		}
		text = append(text, a.Name...)
		if a.Shard {
			text = fmt.Appendf(text, "[%d:%d]", a.local.Offset, a.local.End())
		} else if a.PerRank {
			text = fmt.Appendf(text, "[%d]", r.rank)
		}
		text = append(appendRows(append(text, " ="...), a, data), '\n')
	}
	if len(text) == 0 {
		return nil
	}
	_, err := r.Log.Write(text)
	return err
}

// noteDifferences says so where rank 0's copy does not stand for the others. It is no error, since printing is how one looks for such a fault.
func (r *runner) noteDifferences(ctx context.Context, s *step) error {
	whole := slices.DeleteFunc(slices.Clone(s.arrays), func(a *array) bool { return a.Shard || a.PerRank })
	differing, err := r.differingRanks(ctx, whole)
	for i, ranks := range differing {
		if ranks != nil || whole[i].partial != "" {
			r.announce(job.NoteRanksDiffer, fmt.Sprintf("%v: this is only rank 0's %s, and the other ranks have their own", s, whole[i].Name))
		}
	}
	return err
}

func appendRows(text []byte, a *array, data []byte) []byte {
	switch {
	case a.Shape.Len() == 1:
		return scalar.AppendText(append(text, ' '), data, a.Type)
	case len(a.Shape) == 1 || len(data) == 0:
		return appendList(append(text, ' '), a, data)
	}
	for row := range slices.Chunk(data, int(a.RowBytes())) {
		text = appendList(append(text, "\n  "...), a, row)
	}
	return text
}

func appendList(text []byte, a *array, data []byte) []byte {
	text = append(text, '[')
	for i := 0; i < len(data); i += a.Type.Size() {
		if i > 0 {
			text = append(text, ", "...)
		}
		text = scalar.AppendText(text, data[i:], a.Type)
	}
	return append(text, ']')
}
