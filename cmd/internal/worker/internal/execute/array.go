package execute

import (
	"context"
	"io"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/plan"
)

// pieceBytes is how much of an array passes through Go's memory at a time. Every element's size divides it.
const pieceBytes = 4 << 20

// array is a rank's part of an array. Offsets into it are bytes from the start of that part.
type array struct {
	*plan.Array
	held    plan.Span
	written bool // by any step

	memory   cuda.Array // unless it streams
	streamed *streamed
}

func (a *array) bytes() int64 { return a.held.Rows * a.RowBytes() }

// start returns where the rank's part lies in the whole array.
func (a *array) start() int64 { return a.held.Offset * a.RowBytes() }

func byteRange(memory cuda.Array, offset, length int64) (cuda.Array, error) {
	size := int64(memory.Type().Size())
	return memory.Slice(int(offset/size), int((offset+length)/size))
}

// reader reads an array, once the work given to the main stream has finished.
type reader struct {
	ctx    context.Context
	runner *runner
	array  *array
}

func (r reader) ReadAt(dst []byte, offset int64) (int, error) {
	if s := r.array.streamed; s != nil {
		return len(dst), s.access(r.ctx, dst, offset, false)
	}
	part, err := byteRange(r.array.memory, offset, int64(len(dst)))
	if err != nil {
		return 0, err
	}
	return len(dst), part.Download(r.ctx, r.runner.main, dst)
}

// write copies length bytes of source, from the given offset in it, to the start of a.
func (r *runner) write(ctx context.Context, a *array, source io.ReaderAt, from, length int64) error {
	piece := make([]byte, min(pieceBytes, length))
	for offset := int64(0); offset < length; offset += pieceBytes {
		piece = piece[:min(pieceBytes, length-offset)]
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := source.ReadAt(piece, from+offset); err != nil {
			return err
		}
		if err := r.writePiece(ctx, a, piece, offset); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) writePiece(ctx context.Context, a *array, piece []byte, offset int64) error {
	if a.streamed != nil {
		return a.streamed.access(ctx, piece, offset, true)
	}
	part, err := byteRange(a.memory, offset, int64(len(piece)))
	if err != nil {
		return err
	}
	return part.Upload(ctx, r.main, piece)
}

// repeated is an endless run of one element.
type repeated []byte

func (element repeated) ReadAt(dst []byte, _ int64) (int, error) {
	for n := copy(dst, element); n < len(dst); {
		n += copy(dst[n:], dst[:n])
	}
	return len(dst), nil
}

func (r *runner) fill(ctx context.Context, stream *cuda.Stream, a *array, element []byte) error {
	if a.streamed != nil {
		return r.write(ctx, a, repeated(element), 0, a.bytes())
	}
	return a.memory.Fill(stream, element)
}
