package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/muster-gpu/muster/cuda/internal/compile"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/scalar"
)

// Layout says where the compiler put the numbers of a type, such as a float4 or a struct.
type Layout struct {
	// Size is the type's bytes, padding included.
	Size int
	// Align is the multiple of bytes at which a value must lie, or 0 if that is not known.
	Align int
	// RowSize is the bytes of one row if the values lie in rows, as in a variable float m[4][3] or behind a pointer float p[][3], and else 0.
	RowSize int
	// Fields lists the numbers in the order of their declaration, with nested structs and arrays
	// flattened. It is nil if the type is not known, as in PTX, or is not a plain struct of at most 1,024
	// numbers: one with a pointer, a union, a bit-field, a volatile or empty member, a constructor, a destructor or an operator=.
	Fields []Field
	// Pointer says that the type is itself a pointer.
	Pointer bool
	// Void says that the type has no size: it is void, incomplete or a function.
	Void bool
}

// Field is one number within a [Layout].
type Field struct {
	Offset, Size int
	// Type is uint8 for a bool, and 0 for a short or an unsigned short.
	Type dtype.Type
	code compile.Code
}

func newLayout(l compile.Layout) Layout {
	layout := Layout{Size: l.Size, Align: l.Align, RowSize: l.RowSize, Pointer: l.Pointer, Void: l.Void}
	for _, f := range l.Fields {
		field := Field{Offset: f.Offset, Size: f.Code.Size(), code: f.Code}
		if f.Code == compile.Bool {
			field.Type = dtype.Uint8
		} else if dtype.Type(f.Code).Valid() {
			field.Type = dtype.Type(f.Code)
		}
		layout.Fields = append(layout.Fields, field)
	}
	return layout
}

// Layout returns the layout of the parameter with an index, counted from 0.
func (k *Kernel) Layout(param int) Layout {
	switch {
	case k.unset() || param < 0 || param >= len(k.function.Params):
		return Layout{}
	case k.function.Params[param].Kind == compile.Pointer:
		return Layout{Size: pointerSize, Align: pointerSize, Pointer: true}
	case param < len(k.function.Layouts):
		return newLayout(k.function.Layouts[param])
	}
	p := k.function.Params[param]
	if p.Kind == compile.Scalar {
		return newLayout(compile.Layout{Size: p.Size, Align: p.Size, Fields: []compile.Field{{Code: compile.Code(p.Type)}}})
	}
	return Layout{Size: p.Size}
}

// Pointee returns the layout of what a pointer parameter points to, or of one element if that is
// an array. Its Size is 0 for void or an incomplete type, and if the parameter is not known to be a pointer.
func (k *Kernel) Pointee(param int) Layout {
	if !k.Layout(param).Pointer || param >= len(k.function.Layouts) {
		return Layout{}
	}
	return newLayout(k.function.Layouts[param])
}

// String returns the name of the field's type, such as "float32" or "bool".
func (f Field) String() string {
	switch f.code {
	case compile.Int16:
		return "int16"
	case compile.Uint16:
		return "uint16"
	case compile.Bool:
		return "bool"
	}
	return f.Type.String()
}

// String lists the types of the fields, as in "{float32, int32}".
func (l Layout) String() string {
	const shown = 16
	if l.Fields == nil {
		return fmt.Sprintf("%d bytes", l.Size)
	}
	var names []string
	for _, f := range l.Fields[:min(shown, len(l.Fields))] {
		names = append(names, f.String())
	}
	if len(l.Fields) > shown {
		names = append(names, "...")
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// Pack returns the bytes of a value, which [Stream.Launch] takes for a parameter.
// It takes a Go number or a bool for each field, and fails if the field cannot hold it.
func (l Layout) Pack(values ...any) ([]byte, error) { return l.pack(1, values) }

var errNoFields = errors.New("its type is not known to be a number, a vector or a plain struct of numbers, so no values can be laid out for it")

// pack lays out an array of count elements.
func (l Layout) pack(count int, values []any) ([]byte, error) {
	if len(l.Fields) == 0 {
		return nil, errNoFields
	}
	if want := count * len(l.Fields); len(values) != want {
		return nil, fmt.Errorf("it holds %d of %v, so it takes %d values, not %d", count, l, want, len(values))
	}
	data := make([]byte, count*l.Size)
	for i, value := range values {
		field := l.Fields[i%len(l.Fields)]
		bits, err := field.bits(value)
		if err != nil {
			return nil, fmt.Errorf("value %d: %w", i+1, err)
		}
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], bits)
		copy(data[i/len(l.Fields)*l.Size+field.Offset:], word[:field.Size])
	}
	return data, nil
}

func (f Field) bits(value any) (uint64, error) {
	n, ok := asNumber(value)
	if !ok {
		return 0, fmt.Errorf("%v takes a number, not %T", f, value)
	}
	var low, high float64
	switch f.code {
	case compile.Int16:
		low, high = math.MinInt16, math.MaxInt16
	case compile.Uint16:
		high = math.MaxUint16
	case compile.Bool:
		high = 1
	default:
		return n.Bits(f.Type)
	}
	bits, err := n.Bits(dtype.Int32)
	if err != nil || n.Float() < low || n.Float() > high {
		return 0, fmt.Errorf("%v cannot hold %v", f, n)
	}
	return bits, nil
}

// asNumber refuses the narrow floats of package dtype, whose Go values are their bits.
func asNumber(value any) (scalar.Number, bool) {
	switch n := value.(type) {
	case scalar.Number:
		return n, true
	case bool:
		if n {
			return scalar.Int(1), true
		}
		return scalar.Int(0), true
	case int, int8, int16, int32, int64:
		return scalar.Int(reflect.ValueOf(n).Int()), true
	case uint, uint8, uint16, uint32, uint64:
		return scalar.Integer(reflect.ValueOf(n).Uint(), false), true
	case float32, float64:
		return scalar.Real(reflect.ValueOf(n).Float()), true
	}
	return scalar.Number{}, false
}
