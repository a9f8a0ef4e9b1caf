package cuda

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"

	"github.com/muster-gpu/muster/cuda/internal/compile"
	"github.com/muster-gpu/muster/dtype"
)

const pointerSize = 8

func takesPointer(p *compile.Param) bool {
	return p.Kind == compile.Pointer || p.Kind == compile.Other && p.Size == pointerSize
}

func addressFor(p *compile.Param, a *Array) (uint64, error) {
	switch {
	case a.allocation == nil:
		return 0, errZeroArray
	case !takesPointer(p) || p.Type != a.elem && p.Type.Valid():
		return 0, fmt.Errorf("the kernel takes %v, not a buffer of %v", p, a.elem)
	case p.Align != 0 && a.Address()%uintptr(p.Align) != 0:
		return 0, fmt.Errorf("the kernel reads vectors, so the slice must start at a multiple of %d bytes", p.Align)
	}
	return uint64(a.Address()), nil
}

func appendRaw(words []uint64, p *compile.Param, raw []byte) ([]uint64, error) {
	if len(raw) != p.Size {
		return nil, fmt.Errorf("the kernel takes %d bytes, not %d", p.Size, len(raw))
	}
	for len(raw) > 0 {
		var word [8]byte
		raw = raw[copy(word[:], raw):]
		words = append(words, binary.LittleEndian.Uint64(word[:]))
	}
	return words, nil
}

// asArray lists the types because a call through an interface would move every argument to the heap.
func asArray(arg any, to *Array) bool {
	switch b := arg.(type) {
	case Array:
		*to = b
	case Buffer[int8]:
		*to = b.Array
	case Buffer[uint8]:
		*to = b.Array
	case Buffer[int32]:
		*to = b.Array
	case Buffer[uint32]:
		*to = b.Array
	case Buffer[int64]:
		*to = b.Array
	case Buffer[uint64]:
		*to = b.Array
	case Buffer[dtype.F16]:
		*to = b.Array
	case Buffer[dtype.BF16]:
		*to = b.Array
	case Buffer[float32]:
		*to = b.Array
	case Buffer[float64]:
		*to = b.Array
	case Buffer[dtype.F8E4M3]:
		*to = b.Array
	case Buffer[dtype.F8E5M2]:
		*to = b.Array
	default:
		return false
	}
	return true
}

func numberFor(p *compile.Param, arg any) (uint64, error) {
	if arg == nil && takesPointer(p) {
		return 0, nil
	}
	if p.Kind == compile.Scalar {
		switch n := arg.(type) {
		case int:
			return convertInt(int64(n), p.Type)
		case float64:
			return convertFloat(n, p.Type)
		}
	}
	bits, t, size := sizedNumber(arg)
	if p.Kind == compile.Scalar && t == p.Type || p.Kind == compile.Other && size == p.Size {
		return bits, nil
	}
	if _, ok := arg.(int); ok && p.Kind == compile.Other {
		if p.Size > 8 || p.Size&(p.Size-1) != 0 {
			return 0, fmt.Errorf("the kernel takes %v, which no number has; pass a []byte", p)
		}
		return 0, fmt.Errorf("the kernel takes %v of an unknown type; spell the type, as in int%d(n)", p, 8*p.Size)
	}
	return 0, fmt.Errorf("the kernel takes %v, not %v", p, reflect.TypeOf(arg))
}

// sizedNumber returns a size of 0 for what is not a number of a fixed size.
func sizedNumber(arg any) (bits uint64, t dtype.Type, size int) {
	switch n := arg.(type) {
	case bool:
		if t = dtype.Uint8; n {
			bits = 1
		}
	case int16:
		return uint64(n), 0, 2
	case uint16:
		return uint64(n), 0, 2
	case int8:
		bits, t = uint64(n), dtype.Int8
	case uint8:
		bits, t = uint64(n), dtype.Uint8
	case int32:
		bits, t = uint64(n), dtype.Int32
	case uint32:
		bits, t = uint64(n), dtype.Uint32
	case int64:
		bits, t = uint64(n), dtype.Int64
	case uint64:
		bits, t = n, dtype.Uint64
	case dtype.F16:
		bits, t = uint64(n), dtype.Float16
	case dtype.BF16:
		bits, t = uint64(n), dtype.BFloat16
	case float32:
		bits, t = uint64(math.Float32bits(n)), dtype.Float32
	case float64:
		bits, t = math.Float64bits(n), dtype.Float64
	case dtype.F8E4M3:
		bits, t = uint64(n), dtype.Float8E4M3
	case dtype.F8E5M2:
		bits, t = uint64(n), dtype.Float8E5M2
	}
	return bits, t, t.Size()
}

func convertInt(n int64, t dtype.Type) (uint64, error) {
	if t.IsFloat() {
		return convertFloat(float64(n), t)
	}
	width := 8 * t.Size()
	fits := n >= 0 && n>>width == 0
	if t == dtype.Int8 || t == dtype.Int32 || t == dtype.Int64 {
		fits = n>>(width-1) == n>>63
	}
	if !fits {
		return 0, fmt.Errorf("%v cannot hold %d", t, n)
	}
	return uint64(n), nil
}

// convertFloat rounds to a float type, but refuses to overflow one or to round to an integer.
func convertFloat(x float64, t dtype.Type) (uint64, error) {
	var bits uint64
	var rounded float32
	switch t {
	case dtype.Float64:
		return math.Float64bits(x), nil
	case dtype.Float32:
		bits, rounded = uint64(math.Float32bits(float32(x))), float32(x)
	case dtype.Float16:
		bits, rounded = narrow(dtype.ToF16(x))
	case dtype.BFloat16:
		bits, rounded = narrow(dtype.ToBF16(x))
	case dtype.Float8E4M3:
		bits, rounded = narrow(dtype.ToF8E4M3(x))
	case dtype.Float8E5M2:
		bits, rounded = narrow(dtype.ToF8E5M2(x))
	default:
		if x == math.Trunc(x) && x >= -(1<<63) && x < 1<<63 {
			return convertInt(int64(x), t)
		}
		return 0, fmt.Errorf("%v cannot hold %v", t, x)
	}
	if finite(x) && !finite(float64(rounded)) {
		return 0, fmt.Errorf("%v cannot hold %v", t, x)
	}
	return bits, nil
}

func narrow[T interface {
	~uint8 | ~uint16
	Float32() float32
}](f T) (uint64, float32) {
	return uint64(f), f.Float32()
}

func finite(x float64) bool { return !math.IsInf(x, 0) && !math.IsNaN(x) }
