// Package plan turns a kernel job into a Program that any node can run, and works out
// its shapes, shards and memory needs. It touches no device.
package plan

import (
	"context"
	"fmt"

	"github.com/muster-gpu/muster/internal/arrayfile"
	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/job"
)

// Program is a kernel job that no longer needs the submitter's files.
type Program struct {
	Job     job.Kernel `json:"job"`
	Sources []Source   `json:"sources"`
	Inputs  []Input    `json:"inputs"` // but for those that the nodes read in place
}

// Input is a file that has been uploaded.
type Input struct {
	Array   string           `json:"array"`
	Header  arrayfile.Header `json:"header"`
	Content Content          `json:"content"`
}

// Load fetches the Program that Prepare stored.
func Load(ctx context.Context, store blob.Store, program blob.Digest) (*Program, error) {
	return fetch[Program](ctx, store, program, "program")
}

func fetch[T any](ctx context.Context, store blob.Store, digest blob.Digest, what string) (*T, error) {
	data, err := store.Get(ctx, digest)
	if err != nil {
		return nil, fmt.Errorf("fetch the job's %s: %w", what, err)
	}
	return codec.Unmarshal[T](data)
}

func put[T any](ctx context.Context, store blob.Store, value *T, what string) (blob.Digest, error) {
	data, err := codec.Marshal(value)
	if err != nil {
		return "", err
	}
	if len(data) > blob.MaxSize {
		return "", invalid(fmt.Errorf("the job's %s takes %d bytes, over the limit of %d", what, len(data), blob.MaxSize))
	}
	digest, err := store.Put(ctx, data)
	if err != nil {
		return "", fmt.Errorf("store the job's %s: %w", what, err)
	}
	return digest, nil
}

func invalid(err error) error { return &job.InvalidError{Err: err} }

// Blobs lists all that the Program refers to.
func (p *Program) Blobs() []blob.Digest {
	var blobs []blob.Digest
	for _, input := range p.Inputs {
		blobs = append(blobs, input.Content.Blocks...)
	}
	return blobs
}

// Memory returns the least device memory that one of so many ranks needs. It leaves out
// arrays whose shapes come from files on the nodes, and is 0 if Layout fails.
func (p *Program) Memory(ranks int) int64 {
	layout, err := p.Layout(ranks, nil)
	if err != nil {
		return 0
	}
	return layout.needs(0).least()
}

// position names a line of the job file, for errors.
func (p *Program) position(line int) string {
	switch {
	case p.Job.File == "":
		return "job"
	case line == 0:
		return p.Job.File
	}
	return fmt.Sprintf("%s:%d", p.Job.File, line)
}
