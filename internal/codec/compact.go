package codec

import "weak"

// pageSize is as far back as Deflate looks.
const pageSize = 32 << 10

// Compactor keeps many similar values in a fraction of their memory: without their field names, and compressed
// a page at a time. The zero value is ready for use. Neither it nor what it returns is safe for concurrent use.
type Compactor[T any] struct{ open *page }

// Compact is a value that a Compactor keeps. A page is freed with the last Compact that lies in it.
type Compact[T any] struct {
	page   *page
	offset int
}

type page struct {
	data     []byte
	rawSize  int                  // 0 until data is compressed
	inflated weak.Pointer[[]byte] // spares a reader of many neighbours all but the first inflation
}

// Shrink panics if T is a type that cannot be encoded.
func (c *Compactor[T]) Shrink(value *T) Compact[T] {
	if c.open == nil {
		c.open = &page{}
	}
	p := c.open
	kept := Compact[T]{p, len(p.data)}
	if p.data = append(p.data, infallible(encode(value, false))...); len(p.data) >= pageSize {
		p.data, p.rawSize, c.open = Deflate(p.data), len(p.data), nil
	}
	return kept
}

// IsZero reports whether c holds no value.
func (c Compact[T]) IsZero() bool { return c.page == nil }

// Expand returns a copy of the value that was shrunk.
func (c Compact[T]) Expand() *T {
	value := new(T)
	return infallible(value, decode(c.page.raw()[c.offset:], value))
}

func (p *page) raw() []byte {
	if p.rawSize == 0 {
		return p.data
	}
	raw := p.inflated.Value()
	if raw == nil {
		raw = new(infallible(Inflate(p.data, p.rawSize)))
		p.inflated = weak.Make(raw)
	}
	return *raw
}

// infallible is for bytes that never left this program's memory.
func infallible[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
