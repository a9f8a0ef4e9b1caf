package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/blob"
)

// Snapshot is arrays as ranks left them: a rank's result, or a job's checkpoint.
// It is kept by rows and not by ranks, so any number of ranks can read it back.
type Snapshot struct {
	Parts  []Part `json:"parts"`
	Resume []Pass `json:"resume"` // of a checkpoint: the loops that it lies in, outermost first
}

// Part is some rows of an array.
type Part struct {
	Array   string           `json:"array"`
	Header  arrayfile.Header `json:"header"` // of the whole array
	Offset  int64            `json:"offset"` // in bytes
	Content Content          `json:"content"`
}

// Pass is a place in a loop.
type Pass struct {
	Step      int   `json:"step"` // the loop's index among its siblings
	Iteration int64 `json:"iteration"`
}

// Store puts the Snapshot itself in the store.
func (s *Snapshot) Store(ctx context.Context, store blob.Store) (blob.Digest, error) {
	return put(ctx, store, s, "arrays")
}

// LoadSnapshot fetches snapshots and merges them.
func LoadSnapshot(ctx context.Context, store blob.Store, digests ...blob.Digest) (*Snapshot, error) {
	merged := &Snapshot{}
	for _, digest := range digests {
		if digest == "" { // The rank had nothing to keep.
			continue
		}
		s, err := fetch[Snapshot](ctx, store, digest, "arrays")
		if err != nil {
			return nil, err
		}
		merged.Parts, merged.Resume = append(merged.Parts, s.Parts...), s.Resume
	}
	return merged, nil
}

// Refers lists the blocks behind a rank's result or a checkpoint.
func Refers(ctx context.Context, store blob.Store, snapshot blob.Digest) ([]blob.Digest, error) {
	s, err := LoadSnapshot(ctx, store, snapshot)
	if err != nil {
		return nil, err
	}
	var blobs []blob.Digest
	for _, part := range s.Parts {
		blobs = append(blobs, part.Content.Blocks...)
	}
	return blobs, nil
}

// Open puts an array back in row order.
func (s *Snapshot) Open(ctx context.Context, store blob.Store, array string) (arrayfile.Header, io.ReaderAt, error) {
	parts := slices.DeleteFunc(slices.Clone(s.Parts), func(part Part) bool { return part.Array != array })
	if len(parts) == 0 {
		return arrayfile.Header{}, nil, fmt.Errorf("no rank has stored array %q", array)
	}
	slices.SortFunc(parts, func(a, b Part) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Content.Size, b.Content.Size))
	})
	header := parts[0].Header
	var contents []Content
	var end int64
	for _, part := range parts {
		if part.Offset == end {
			contents, end = append(contents, part.Content), end+part.Content.Size
		}
	}
	if len(contents) != len(parts) || end != header.Bytes() || !header.Type.Valid() {
		return header, nil, fmt.Errorf("the stored parts of array %q do not make up its %d bytes", array, header.Bytes())
	}
	return header, concatenate(ctx, store, contents), nil
}
