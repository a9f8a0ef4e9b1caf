package cuda

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/muster-gpu/muster/cuda/internal/driver"
	"github.com/muster-gpu/muster/dtype"
)

// Variable describes a __device__ or __constant__ variable of a module.
type Variable struct {
	// Name is as in the source, such as "rate" or "ns::table". For a
	// static variable inside a function, it is like "k(int*)::calls",
	// and a second one of that name is "k(int*)::calls#2".
	Name string
	// Size is the bytes of the whole variable.
	Size int
	// Type is set if the variable holds only numbers of one type, with no padding.
	Type dtype.Type
	// Layout is that of one element, if the variable is an array. It is not
	// known for a variable inside a function, or for one of PTX or a cubin.
	Layout Layout
	// Pointer says that it is a pointer, or an array of them. A variable
	// whose Layout has no Fields may hold addresses even if this is false.
	Pointer bool
	// Const says that it is a const struct. A kernel can still change a mutable member, but may not see what you write there.
	Const bool
}

func newVariable(v driver.Variable) Variable {
	variable := Variable{Name: v.Name, Size: v.Size, Layout: newLayout(v.Layout), Pointer: v.Layout.Pointer, Const: v.Const}
	fields := variable.Layout.Fields
	for _, f := range fields {
		if f.Type != fields[0].Type || f.Size*len(fields) != v.Layout.Size {
			return variable
		}
	}
	if fields != nil {
		variable.Type = fields[0].Type
	}
	return variable
}

// Pack is like [Layout.Pack], for all the elements of the variable.
func (v Variable) Pack(values ...any) ([]byte, error) {
	return v.Layout.pack(v.Size/max(v.Layout.Size, 1), values)
}

// Variables lists the module's variables by name, leaving out those that cannot change.
func (m *Module) Variables() []Variable {
	if m.unset() {
		return nil
	}
	var variables []Variable
	for _, v := range m.entry.module.Variables {
		variables = append(variables, newVariable(v))
	}
	return variables
}

// Variable returns a variable's memory, as elements of its Type, or as uint8 if it has none.
// Each call makes a new Array, as [Device.Wrap] does. A launch on another stream is
// ordered against work on that Array only if [Config.Uses] lists it.
func (m *Module) Variable(name string) (Array, error) {
	if m.unset() {
		return Array{}, fmt.Errorf("no variable %q: %w", name, errNoModule)
	}
	var names []string
	for _, v := range m.entry.module.Variables {
		if v.Name == name {
			elem := cmp.Or(newVariable(v).Type, dtype.Uint8)
			return m.owner.Wrap(v.Address, Request{Label: name, Type: elem, Len: v.Size / elem.Size()})
		}
		names = append(names, v.Name)
	}
	if len(names) == 0 {
		return Array{}, fmt.Errorf("no variable %q: the module has no __device__ or __constant__ variable that is not const", name)
	}
	return Array{}, fmt.Errorf("no variable %q: the module has %s", name, strings.Join(names, ", "))
}

// Fresh returns a copy of m with variables of its own, which start with the values that the source
// gives them. The copy is loaded without compiling, and is unloaded when m's Device closes.
// A module that has no variables is returned as it is.
func (m *Module) Fresh() (*Module, error) {
	if m.unset() {
		return nil, failed("copy a module", errNoModule)
	}
	if len(m.entry.module.Variables) == 0 {
		return m, nil
	}
	// Nobody else has this key, so the load waits for no other.
	key := moduleKey{digest: sha256.Sum256([]byte(rand.Text())), private: true}
	fresh, err := m.owner.module(context.Background(), key, m.entry.module.Reload)
	return fresh, failed("copy a module", err)
}
