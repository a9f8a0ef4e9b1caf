package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/job"
)

// Snapshot is arrays as ranks left them: a rank's result, or a job's checkpoint.
// Its Parts are kept by rows and not by ranks, so any number of ranks can read them back.
type Snapshot struct {
	Parts []Part `json:"parts"`

	// Seal is a node's word that the blocks belong to the job's user. A SnapshotStore adds it.
	Seal string `json:"seal,omitempty"`

	// The rest is for checkpoints.
	Resume  []Pass     `json:"resume"`  // the loops that it lies in, outermost first
	Ranks   int        `json:"ranks"`   // how many took it; 0 in format 1, which kept only rank 0's copy of a whole array
	Private []Private  `json:"private"` // what does not go by rows
	Notes   []job.Note `json:"notes"`   // that the job had made so far
}

// Private is some state of one rank. A rank that has no entry for a whole array had the same as rank 0,
// and one that has none for a variable had not changed it.
type Private struct {
	Kind    PrivateKind `json:"kind"`
	Name    string      `json:"name"`
	Rank    int         `json:"rank"`
	Content Content     `json:"content"`
	// Partial is for a RankBound array that no collective has combined yet. It names the step that put a rank's own part in it.
	Partial string `json:"partial,omitempty"`
}

// PrivateKind says what a Private holds.
type PrivateKind string

// The kinds of Private.
const (
	WholeCopy  PrivateKind = "copy" // a rank's copy of a whole array; rank 0's is among the Parts
	HaloBefore PrivateKind = "halo_before"
	HaloAfter  PrivateKind = "halo_after"
	Variable   PrivateKind = "variable"   // a __device__ or __constant__ variable
	Address    PrivateKind = "address"    // a variable that has changed and may hold an address, so it has no Content
	RankBound  PrivateKind = "rank_bound" // a whole array that holds only for this number of ranks; it has no Content
)

// Find returns a rank's entry, or nil.
func (s *Snapshot) Find(kind PrivateKind, name string, rank int) *Private {
	i := slices.IndexFunc(s.Private, func(p Private) bool { return p.Kind == kind && p.Name == name && p.Rank == rank })
	if i < 0 {
		return nil
	}
	return &s.Private[i]
}

// Part is some rows of an array.
type Part struct {
	Array   string           `json:"array"`
	Header  arrayfile.Header `json:"header"` // of the whole array
	Offset  int64            `json:"offset"` // in bytes
	Content Content          `json:"content"`
}

// Pass is one iteration of a loop.
type Pass struct {
	Step      int   `json:"step"` // the loop's index among its siblings
	Iteration int64 `json:"iteration"`
}

// SnapshotStore is a store that must know which of its blobs are snapshots.
type SnapshotStore interface {
	// Snapshots returns the store through which they are put.
	Snapshots() blob.Store
}

// Store puts the Snapshot itself in the store.
func (s *Snapshot) Store(ctx context.Context, store blob.Store) (blob.Digest, error) {
	if checking, ok := store.(SnapshotStore); ok {
		store = checking.Snapshots()
	}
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
		merged.Private, merged.Ranks, merged.Notes = append(merged.Private, s.Private...), s.Ranks, s.Notes
	}
	return merged, nil
}

// Refers lists the blocks behind a rank's result or a checkpoint.
func Refers(ctx context.Context, store blob.Store, snapshot blob.Digest) ([]blob.Digest, error) {
	s, err := LoadSnapshot(ctx, store, snapshot)
	if err != nil {
		return nil, err
	}
	return s.Blobs(), nil
}

// Blobs lists all that the Snapshot refers to.
func (s *Snapshot) Blobs() (blobs []blob.Digest) {
	for _, part := range s.Parts {
		blobs = append(blobs, part.Content.Blocks...)
	}
	for _, private := range s.Private {
		blobs = append(blobs, private.Content.Blocks...)
	}
	return blobs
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
