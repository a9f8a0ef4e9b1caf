package execute

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/scalar"
)

const pointerBytes = 8

// parameter is all that is known of a kernel's parameter.
type parameter struct {
	cuda.Param
	layout  cuda.Layout // of one that is passed by value; it has no Fields if they are not known
	pointee cuda.Layout // of what a pointer points to, likewise
	untyped bool        // it is from PTX or a cubin, which tell only its size
}

func (p parameter) String() string {
	switch {
	case p.Type == 0 && p.pointee.Fields != nil:
		return "a pointer to " + p.pointee.String()
	case p.Type == 0 && p.layout.Fields != nil:
		return p.layout.String()
	}
	return p.Param.String()
}

// match checks all about an argument that is known before the job runs.
func (p parameter) match(arg plan.Arg) error {
	takesPointer := p.Pointer || p.untyped && p.Size == pointerBytes
	switch a := arg.Array; {
	case a != nil && !takesPointer:
		return fmt.Errorf("%s is an array, but the parameter is %v", a.Name, p)
	case a != nil:
		return p.matchArray(a, arg.Spelled)
	case arg.Null() && !takesPointer:
		return fmt.Errorf("null is for pointers, but the parameter is %v", p)
	case arg.Null():
		return nil
	case p.Pointer:
		return fmt.Errorf("the parameter is %v, so it needs an array, or null", p)
	}
	_, err := p.pack(arg, constantOrZero)
	return err
}

func (p parameter) matchArray(a *plan.Array, spelled dtype.Type) error {
	switch {
	case p.pointee.Pointer:
		return fmt.Errorf("the parameter points to pointers, which %s cannot hold; take a plain pointer, and work out each row's place", a.Name)
	case p.Type != 0 && a.Type != 0 && a.Type != p.Type:
		return fmt.Errorf("%s is %v, but the parameter is %v; change its dtype or the kernel", a.Name, a.Type, p)
	case p.Type == 0 && a.Widened: // A short* has no type here, and would read halves of elements.
		return fmt.Errorf("the 16-bit integers of %s are read as %v, which a short* cannot take; use a 32-bit pointer, and set dtype: %[2]v", a.Name, a.Type)
	case a.Type == 0 || a.Shape == nil: // Its file is on the nodes, which check it again.
		return nil
	}
	element := elementType{
		Layout: p.pointee, description: "the parameter is " + p.String(),
		hidden: p.Type == 0 && p.pointee.Fields == nil && !p.pointee.Void && !p.untyped, writes: !p.Const,
	}
	if err := element.check(a, spelled); err != nil {
		return err
	}
	return checkUncut(a, element.stride())
}

// checkUncut refuses an array that would end, or be split, in the middle of a vector or a struct of the given size.
func checkUncut(a *plan.Array, size int64) error {
	if size == 0 || a.Bytes() == 0 {
		return nil
	}
	if a.Bytes() < size {
		return fmt.Errorf("%s has %d bytes, but the parameter points to elements of %d", a.Name, a.Bytes(), size)
	}
	rows := a.Align
	for rows*a.RowBytes()%size != 0 {
		rows += a.Align
	}
	if a.Shard && rows != a.Align {
		return fmt.Errorf("the parameter points to elements of %d bytes, and %s could be split within one; add align: %d to it", size, a.Name, rows)
	}
	return nil
}

// evaluator gives the number for a value.
type evaluator func(*plan.Value) (scalar.Number, error)

// constantOrZero stands a zero, which fits every type, in for a value that is not known yet.
func constantOrZero(value *plan.Value) (scalar.Number, error) {
	if n, known := value.Constant(); known {
		return n, nil
	}
	return scalar.Int(0), nil
}

func within(scope plan.Scope) evaluator {
	return func(value *plan.Value) (scalar.Number, error) { return value.Eval(scope) }
}

func (p parameter) encode(arg plan.Arg, scope plan.Scope) ([]byte, error) {
	return p.pack(arg, within(scope))
}

// pack returns the bytes of a number, a vector or a struct.
func (p parameter) pack(arg plan.Arg, eval evaluator) ([]byte, error) {
	fields := arg.Fields
	if fields == nil {
		fields = []plan.Arg{arg}
	}
	switch {
	case p.layout.Fields == nil:
		return packSpelled(fields, p.Size, eval)
	case len(fields) != len(p.layout.Fields):
		return nil, fmt.Errorf("the parameter is %v, so it needs a list of %d values, not of %d", p, len(p.layout.Fields), len(fields))
	}
	values, err := evalFields(fields, p.layout, eval)
	if err != nil {
		return nil, err
	}
	packed, err := p.layout.Pack(values...)
	if len(values) == 1 { // The error need not say which of the values it is about.
		err = cmp.Or(errors.Unwrap(err), err)
	}
	return packed, err
}

// evalFields works out the values for one or more elements that have the given layout.
func evalFields(fields []plan.Arg, layout cuda.Layout, eval evaluator) ([]any, error) {
	values := make([]any, len(fields))
	for i, field := range fields {
		if want := layout.Fields[i%len(layout.Fields)]; field.Spelled != 0 && field.Spelled != want.Type {
			return nil, fmt.Errorf("the value is spelled %v, but the parameter is %v", field.Spelled, want)
		}
		var err error
		if values[i], err = eval(field.Value); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// packSpelled lays out values whose types only the job gives, as C does: each at a multiple of its size.
func packSpelled(fields []plan.Arg, size int, eval evaluator) ([]byte, error) {
	if slices.ContainsFunc(fields, func(field plan.Arg) bool { return field.Spelled == 0 }) {
		return nil, errors.New("its type is not known, as in PTX or of a struct with a pointer or a constructor, so spell it, as in {int32: 2}")
	}
	var packed []byte
	widest := 1
	pad := func(multiple int) { packed = append(packed, make([]byte, -len(packed)&(multiple-1))...) }
	for _, field := range fields {
		n, err := eval(field.Value)
		element := make([]byte, field.Spelled.Size())
		if err := cmp.Or(err, n.Put(element, field.Spelled)); err != nil {
			return nil, err
		}
		pad(len(element))
		packed, widest = append(packed, element...), max(widest, len(element))
	}
	pad(widest)
	switch {
	case len(packed) == size:
		return packed, nil
	case len(fields) == 1:
		return nil, fmt.Errorf("the value is spelled %v, but the parameter is %d bytes", fields[0].Spelled, size)
	}
	return nil, fmt.Errorf("the values take %d bytes, but the parameter is %d bytes", len(packed), size)
}
