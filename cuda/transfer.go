package cuda

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/muster-gpu/muster/cuda/internal/driver"
	"github.com/muster-gpu/muster/dtype"
)

// FromSlice allocates a buffer on s and uploads data into it.
func FromSlice[T dtype.Element](ctx context.Context, s *Stream, data []T) (Buffer[T], error) {
	b, err := Alloc[T](s, len(data))
	if err != nil {
		return Buffer[T]{}, err
	}
	if err := b.Upload(ctx, s, data); err != nil {
		_ = b.Free() // If this fails so does the device, and Close frees it.
		return Buffer[T]{}, err
	}
	return b, nil
}

// Upload copies src, which has b's length, into b. When it returns, src may be
// reused. Beyond 64 KiB it waits for the stream; [Stream.Copy] from a pinned
// buffer does not.
func (b Buffer[T]) Upload(ctx context.Context, s *Stream, src []T) error {
	return b.Array.Upload(ctx, s, bytesOf(src))
}

// Download waits for the stream, and copies b into dst, which has b's length.
func (b Buffer[T]) Download(ctx context.Context, s *Stream, dst []T) error {
	return b.Array.Download(ctx, s, bytesOf(dst))
}

// Fill sets every element to value.
func (b Buffer[T]) Fill(s *Stream, value T) error {
	one := [1]T{value}
	return b.Array.Fill(s, bytesOf(one[:]))
}

// Upload is like [Buffer.Upload], from the bytes of the elements.
func (a Array) Upload(ctx context.Context, s *Stream, src []byte) error {
	err := s.transfer(ctx, Use{a, true}, len(src), len(src) > driver.SmallWrite, func() error {
		return s.queue.stream.Write(a.Address(), src)
	})
	return failed("upload", err)
}

// Download is like [Buffer.Download], into the bytes of the elements.
func (a Array) Download(ctx context.Context, s *Stream, dst []byte) error {
	err := s.transfer(ctx, Use{a, false}, len(dst), true, func() error {
		return s.queue.stream.Read(dst, a.Address())
	})
	return failed("download", err)
}

// transfer moves bytes to or from Go's memory. A driver call that blocks cannot
// be cancelled, so the waiting is done first, where it can.
func (s *Stream) transfer(ctx context.Context, use Use, bytes int, blocks bool, move func() error) error {
	if s.unset() {
		return errNoStream
	}
	if use.Array.allocation != nil && int64(bytes) != use.Array.Size() {
		return fmt.Errorf("the slice has %d bytes and the buffer %d: %w", bytes, use.Array.Size(), ErrRange)
	}
	op := &operation{uses: []Use{use}}
	if blocks || bytes == 0 {
		if err := s.submit(op, func() error { return nil }); err != nil {
			return err
		}
		if err := s.Sync(ctx); err != nil || bytes == 0 {
			return err
		}
	}
	return s.submit(op, move)
}

// Fill sets every element to the one whose bytes are given.
func (a Array) Fill(s *Stream, element []byte) error {
	if s.unset() {
		return failed("fill", errNoStream)
	}
	if a.allocation != nil && len(element) != a.elem.Size() {
		return fmt.Errorf("fill: the value has %d bytes, and %v has %d", len(element), a.elem, a.elem.Size())
	}
	var pattern [8]byte
	copy(pattern[:], element)
	return failed("fill", s.submit(&operation{uses: []Use{{a, true}}, capturable: true}, func() error {
		if a.len == 0 {
			return nil
		}
		return s.queue.stream.Fill(a.Address(), binary.LittleEndian.Uint64(pattern[:]), len(element), int64(a.len))
	}))
}

// Zero sets every element to zero.
func (a Array) Zero(s *Stream) error {
	var zero [8]byte
	return a.Fill(s, zero[:a.elem.Size()])
}

// CopyFrom is [Stream.Copy] from src into b.
func (b Buffer[T]) CopyFrom(s *Stream, src Buffer[T]) error { return s.Copy(b.Array, src.Array) }

// Copy copies src into dst, which has the same type and length and does not
// overlap it. Either may be pinned.
func (s *Stream) Copy(dst, src Array) error {
	size := dst.Size()
	switch {
	case s.unset():
		return failed("copy", errNoStream)
	case dst.allocation == nil || src.allocation == nil:
		return failed("copy", errZeroArray)
	case dst.elem != src.elem:
		return fmt.Errorf("copy %v into %v: the types differ", src.elem, dst.elem)
	case dst.len != src.len:
		return fmt.Errorf("copy %d elements into %d: %w", src.len, dst.len, ErrRange)
	case dst.allocation == src.allocation && dst.offset != src.offset && max(dst.offset, src.offset) < min(dst.offset, src.offset)+size:
		return fmt.Errorf("copy within %v: the slices overlap", dst.allocation)
	}
	// Whoever refills a pinned buffer waits for this copy, and should not for what follows it.
	op := &operation{uses: []Use{{dst, true}, {src, false}}, capturable: true, eager: dst.allocation.pinned() || src.allocation.pinned()}
	return failed("copy", s.submit(op, func() error {
		if size == 0 || dst.Address() == src.Address() {
			return nil
		}
		return s.queue.stream.Copy(dst.Address(), src.Address(), size)
	}))
}

// failed says what was being done when err, which may be nil, came about.
func failed(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}
