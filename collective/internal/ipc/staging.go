package ipc

import (
	"context"
	"fmt"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

// stagingAlignment lets the fused kernel use its widest loads on every copy.
const stagingAlignment = 256

// staging is exportable memory, for copies of buffers that are not. It grows to the most that any call has needed.
// Going in chunks would bound it, but each chunk would cost a switch of context for every rank.
type staging struct {
	memory *cuda.IPCMemory
	array  cuda.Array
}

// freeStaging first waits for any copy out of the staging buffer. If that fails, the memory stays until the device is closed.
func (g *Group) freeStaging(ctx context.Context) error {
	s := g.staging
	if s.memory == nil {
		return nil
	}
	g.staging = staging{}
	stream, err := g.device.Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Release()
	if err := settle(ctx, stream, cuda.Use{Array: s.array, Write: true}); err != nil {
		return err
	}
	defer s.memory.Close()
	return s.array.Free()
}

// reserve makes the staging buffer hold at least size bytes.
func (g *Group) reserve(ctx context.Context, size int) (err error) {
	s := &g.staging
	if size <= s.array.Len() {
		return nil
	}
	if err := g.freeStaging(ctx); err != nil {
		return err
	}
	const label = "a collective's staging buffer"
	size = roundUp(size, cuda.ExportGrain)
	if s.memory, err = g.device.AllocExportable(label, int64(size)); err != nil {
		return fmt.Errorf("ranks that share a GPU need room for a copy of this buffer: %w", err)
	}
	s.array, err = g.device.Wrap(s.memory.Address(), cuda.Request{Label: label, Type: dtype.Uint8, Len: size})
	return err
}

func roundUp(size, grain int) int { return (size + grain - 1) / grain * grain }

// stage gives each buffer that is marked as staged a place, and copies it there if the peer will read it.
// An array that is given several times in a row has one place, so a call in place stays one.
func (g *Group) stage(ctx context.Context, stream *cuda.Stream, buffers []*Buffer) error {
	repeats := func(i int) bool {
		return i > 0 && buffers[i].Array.Address() == buffers[i-1].Array.Address() && buffers[i].Array.Size() == buffers[i-1].Array.Size()
	}
	offsets, size := make([]int, len(buffers)), 0
	for i, b := range buffers {
		if repeats(i) {
			offsets[i] = offsets[i-1]
		} else if b.staged {
			offsets[i], size = size, size+roundUp(int(b.Array.Size()), stagingAlignment)
		}
	}
	if err := g.reserve(ctx, size); err != nil {
		return err
	}
	for i, b := range buffers {
		if !b.staged {
			continue
		}
		place, err := g.staging.array.Slice(offsets[i], offsets[i]+int(b.Array.Size()))
		if err == nil {
			b.lent, err = place.Reinterpret(b.Array.Type())
		}
		if copied := repeats(i) && buffers[i-1].Read; err == nil && b.Read && !copied {
			err = stream.Copy(b.lent, b.Array)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Unstage enqueues the copy of what the peer has written, if the buffer was staged. Its receipt must have come.
func (b *Buffer) Unstage(stream *cuda.Stream) error {
	if !b.staged || !b.Write {
		return nil
	}
	return stream.Copy(b.Array, b.lent)
}
