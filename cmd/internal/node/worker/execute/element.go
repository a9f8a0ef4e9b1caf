package execute

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/kernel/plan"
)

// elementType is the type as which a kernel sees the elements of an array, through a parameter or a variable.
type elementType struct {
	cuda.Layout
	description string // for errors, such as "the parameter is a pointer to {int16}"
	hidden      bool   // it has members, but they are not known
	writes      bool   // the kernel may change the array
}

// check refuses an array whose bytes would give the kernel other numbers than those that it holds.
// Where the types cannot settle that, the job must have spelled the array's type.
func (e elementType) check(a *plan.Array, spelled dtype.Type) error {
	switch {
	case spelled != 0 && spelled != a.Type:
		return fmt.Errorf("%s is %v, but is spelled %v; change the spelling, or its dtype, which converts its numbers and does not keep their bits", a.Name, a.Type, spelled)
	case e.hidden:
		return cmp.Or(e.checkHidden(a, spelled != 0), e.checkRows(a, false))
	case e.Fields != nil:
		return cmp.Or(e.checkFields(a, spelled != 0), e.checkRows(a, spelled != 0))
	}
	return nil
}

// stride returns the bytes from one element that the kernel indexes to the next.
func (e elementType) stride() int64 { return int64(cmp.Or(e.RowSize, e.Size)) }

// checkRows refuses rows that do not hold whole vectors or structs, as three columns do not for a float4.
// A kernel may also load vectors straight across the rows, but then the job must have spelled the array's type.
func (e elementType) checkRows(a *plan.Array, spelled bool) error {
	size := e.stride()
	if a.Shape.Cols() == 1 || size == 0 || a.RowBytes()%size == 0 || !a.Shard && a.Bytes() == size {
		return nil
	}
	advice := "give it columns to match"
	switch {
	case a.Bytes() < size:
	case e.hidden || e.mixed():
		advice += fmt.Sprintf(", or, if the kernel reads across the rows, shape: [%d]", a.Shape.Len())
	case spelled:
		return nil
	default:
		advice += fmt.Sprintf(", or, if the kernel reads across the rows, write {%v: %s} in place of %[2]s", a.Type, a.Name)
	}
	return fmt.Errorf("a row of %s has %d numbers in %d bytes, but the kernel reads it in elements of %d bytes; %s", a.Name, a.Shape.Cols(), a.RowBytes(), size, advice)
}

// mixed reports whether the fields are of several types.
func (e elementType) mixed() bool {
	return slices.ContainsFunc(e.Fields, func(f cuda.Field) bool { return f.Type != e.Fields[0].Type || f.Size != e.Fields[0].Size })
}

func (e elementType) checkHidden(a *plan.Array, spelled bool) error {
	switch {
	case e.Align != 0 && a.Type.Size() > e.Align: // No member can be wider than its struct's alignment.
		return fmt.Errorf("%s is %v, but the kernel's type holds no number of over %d bytes; change its dtype or the kernel", a.Name, a.Type, e.Align)
	case a.Table && a.Type.Size() == 1 && e.Align > 1:
		return fmt.Errorf("%s is a table of %v, but the kernel's type is aligned to %d bytes; give it the dtype of that type's members", a.Name, a.Type, e.Align)
	case !spelled:
		return fmt.Errorf("the members of the type that reads %s cannot be seen, as in a union or a struct with a constructor or a pointer; "+
			"if they are all %v, write {%[2]v: %[1]s} in place of %[1]s, and otherwise use a plain struct", a.Name, a.Type)
	}
	return nil
}

func (e elementType) checkFields(a *plan.Array, spelled bool) error {
	// A short has no dtype, and is often how a kernel takes the bits of a 16-bit float.
	holdsType := func(f cuda.Field) bool { return f.Type == a.Type || f.Type == 0 && f.Size == a.Type.Size() }
	first, mixed := e.Fields[0], e.mixed()
	var numberBytes int64
	for _, f := range e.Fields {
		numberBytes += int64(f.Size)
	}
	padded := numberBytes != int64(e.Size)
	// Bytes stand in only for what no dtype describes, and the cells of a table are never bytes.
	asBytes := a.Type == dtype.Uint8 && !a.Table && (mixed || padded || first.Type == 0)
	switch {
	case a.Table && mixed:
		return fmt.Errorf("%s is a table whose numbers are all read as %v, but %s; give the struct's fields that one type, or read each type's columns as an array of its own",
			a.Name, a.Type, e.description)
	case !asBytes && !slices.ContainsFunc(e.Fields, holdsType):
		return fmt.Errorf("%s is %v, but %s; change its dtype or the kernel", a.Name, a.Type, e.description)
	case padded && len(a.Shape) > 1 && a.RowBytes() == numberBytes:
		return fmt.Errorf("a row of %s has %d bytes, but %s, which is padded to %d; add columns for the padding, or drop the struct's alignment",
			a.Name, numberBytes, e.description, e.Size)
	case asBytes || !mixed:
		return nil
	case e.writes && a.Type.IsFloat(): // An integer's bits would be compared, and written to a table, as a tiny float or a NaN.
		return fmt.Errorf("%s is all %v, but %s; give each type an array of its own, or make the pointer const, or save the array's bytes, as with NumPy's view(\"uint8\")",
			a.Name, a.Type, e.description)
	case !spelled:
		return fmt.Errorf("%s is all %v, but %s; give each type an array of its own, or, if %[1]s holds the bits of the other types in their places, write {%[2]v: %[1]s} in place of %[1]s",
			a.Name, a.Type, e.description)
	}
	return nil
}
