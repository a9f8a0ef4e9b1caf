// Package dtype is the one list of element types that buffers, collectives and
// array files share. It holds every type that NCCL has.
package dtype

import (
	"fmt"
	"strings"
)

// Type names an element type. The zero Type is invalid.
type Type uint8

// The element types. Their numbers are stored in job records, so they never change.
const (
	Int8 Type = iota + 1
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	Float8E4M3
	Float8E5M2
)

var traits = [...]struct {
	name  string
	alias string // nccl-tests' name, where it differs
	size  int
}{
	Int8:       {"int8", "", 1},
	Uint8:      {"uint8", "", 1},
	Int32:      {"int32", "", 4},
	Uint32:     {"uint32", "", 4},
	Int64:      {"int64", "", 8},
	Uint64:     {"uint64", "", 8},
	Float16:    {"float16", "half", 2},
	BFloat16:   {"bfloat16", "", 2},
	Float32:    {"float32", "float", 4},
	Float64:    {"float64", "double", 8},
	Float8E4M3: {"float8_e4m3", "f8e4m3", 1},
	Float8E5M2: {"float8_e5m2", "f8e5m2", 1},
}

// Element is satisfied by the Go type of each Type.
type Element interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | F16 | BF16 | float32 | float64 | F8E4M3 | F8E5M2
}

// Of returns the Type of the Go type T.
func Of[T Element]() Type {
	switch any((*T)(nil)).(type) {
	case *int8:
		return Int8
	case *uint8:
		return Uint8
	case *int32:
		return Int32
	case *uint32:
		return Uint32
	case *int64:
		return Int64
	case *uint64:
		return Uint64
	case *F16:
		return Float16
	case *BF16:
		return BFloat16
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *F8E4M3:
		return Float8E4M3
	default:
		return Float8E5M2
	}
}

// All returns every Type.
func All() []Type {
	all := make([]Type, 0, len(traits)-1)
	for t := Int8; t.Valid(); t++ {
		all = append(all, t)
	}
	return all
}

// Parse returns the Type of a name such as "float32", in any case.
// It also takes the names that nccl-tests uses: half, float and double.
func Parse(name string) (Type, error) {
	var known []string
	for _, t := range All() {
		if strings.EqualFold(name, traits[t].name) || name != "" && strings.EqualFold(name, traits[t].alias) {
			return t, nil
		}
		known = append(known, t.String())
	}
	return 0, fmt.Errorf("unknown element type %q; use one of %s", name, strings.Join(known, ", "))
}

// Valid reports whether t is one of the listed types.
func (t Type) Valid() bool { return t > 0 && int(t) < len(traits) }

// Size returns the bytes in one element, or 0 for an invalid Type.
func (t Type) Size() int {
	if !t.Valid() {
		return 0
	}
	return traits[t].size
}

// IsFloat reports whether t is a floating-point type.
func (t Type) IsFloat() bool { return t >= Float16 && t.Valid() }

func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("dtype(%d)", uint8(t))
	}
	return traits[t].name
}
