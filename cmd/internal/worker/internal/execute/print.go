package execute

import (
	"context"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/internal/arrayfile"
)

// print shows rank 0's copy of a whole array, and each rank's own rows of a shard.
func (r *runner) print(ctx context.Context, arrays []*array) error {
	var text []byte
	for _, a := range arrays {
		if !a.Shard && r.rank != 0 || a.Shard && a.held.Rows == 0 {
			continue
		}
		data, err := r.download(ctx, a)
		if err != nil {
			return err
		}
		text = append(text, a.Name...)
		if a.Shard {
			text = fmt.Appendf(text, "[%d:%d]", a.held.Offset, a.held.Offset+a.held.Rows)
		}
		text = append(appendRows(append(text, " ="...), a, data), '\n')
	}
	if len(text) == 0 {
		return nil
	}
	_, err := r.Log.Write(text)
	return err
}

func appendRows(text []byte, a *array, data []byte) []byte {
	switch {
	case a.Shape.Len() == 1:
		return arrayfile.AppendText(append(text, ' '), data, a.Type)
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
		text = arrayfile.AppendText(text, data[i:], a.Type)
	}
	return append(text, ']')
}
