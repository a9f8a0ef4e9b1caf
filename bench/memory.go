package bench

import (
	"context"

	"github.com/muster-gpu/muster/collective"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
)

// stagingCycles of a pattern go to or from a GPU at a time.
const stagingCycles = 1024

// pool is the memory through which one side's buffers rotate.
type pool struct {
	elem   dtype.Type
	host   []byte
	array  cuda.Array   // of bytes
	stream *cuda.Stream // nil on the host
}

func newPool(stream *cuda.Stream, label string, size int) (*pool, error) {
	p := &pool{elem: dtype.Uint8, stream: stream}
	if stream == nil {
		p.host = make([]byte, size)
		clear(p.host) // Pages that were never written are all one page, and would read too fast.
		return p, nil
	}
	var err error
	if p.array, err = stream.Alloc(cuda.Request{Label: label, Type: dtype.Uint8, Len: size}); err != nil {
		return nil, err
	}
	return p, p.array.Zero(stream)
}

func (p *pool) free() {
	if p.stream != nil {
		_ = p.array.Free() // If this fails so does the device, and closing it frees the array.
	}
}

// span is some elements of a pool.
type span struct {
	*pool
	first, count int
}

func (s span) block(index, count int) span { return span{s.pool, s.first + index*count, count} }

func (s span) buffer() collective.Buffer {
	if s.stream == nil {
		return collective.HostBytes(s.elem, s.host).Slice(s.first, s.first+s.count)
	}
	part, _ := s.array.Slice(s.first*s.elem.Size(), (s.first+s.count)*s.elem.Size())
	part, _ = part.Reinterpret(s.elem) // A call refuses what is left if either fails.
	return collective.Device(part)
}

// visit calls f on the span's bytes, piece by piece. Each piece starts a new period.
func (s span) visit(ctx context.Context, write bool, f func(data []byte)) error {
	size := s.elem.Size()
	if s.stream == nil {
		f(s.host[s.first*size:][:s.count*size])
		return nil
	}
	staging := make([]byte, min(s.count, stagingCycles*period)*size)
	for done := 0; done < s.count; done += stagingCycles * period {
		data := staging[:min(len(staging), (s.count-done)*size)]
		part, err := s.array.Slice((s.first+done)*size, (s.first+done)*size+len(data))
		if err != nil {
			return err
		}
		if write {
			f(data)
			err = part.Upload(ctx, s.stream, data)
		} else if err = part.Download(ctx, s.stream, data); err == nil {
			f(data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s span) fill(ctx context.Context, cycle []byte) error {
	return s.visit(ctx, true, func(data []byte) { repeat(data, cycle) })
}
