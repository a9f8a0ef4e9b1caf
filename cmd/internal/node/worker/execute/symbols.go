package execute

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/kernel/plan"
	"github.com/muster-gpu/muster/internal/naming"
)

// symbol is a plan.Symbol, bound to the variable of that name in one source.
type symbol struct {
	plan.Symbol
	variable cuda.Variable
	memory   cuda.Array
}

// findSymbols finds the variables, and checks their values. A name that several sources define is set in each.
func findSymbols(kernels *library, planned []plan.Symbol) (symbols []*symbol, err error) {
	for _, p := range planned {
		var known []string
		before := len(symbols)
		for _, module := range kernels.modules {
			for _, v := range module.Variables() {
				if v.Const {
					continue
				}
				known = append(known, v.Name)
				if v.Name != p.Name {
					continue
				}
				s := &symbol{Symbol: p, variable: v}
				if s.memory, err = module.Variable(v.Name); err == nil {
					err = s.match()
				}
				if err != nil {
					return nil, fmt.Errorf("%s: %w", p.Name, err)
				}
				symbols = append(symbols, s)
			}
		}
		if len(symbols) > before {
			continue
		}
		problem := fmt.Sprintf("the kernels have no __constant__ or __device__ variable %q that is not const", p.Name)
		if known == nil {
			return nil, errors.New(problem)
		}
		return nil, fmt.Errorf("%s; %s", problem, naming.Suggest(p.Name, known))
	}
	return symbols, nil
}

func (s *symbol) match() error {
	a, v := s.Array, s.variable
	switch {
	case v.Pointer:
		return errors.New("it holds a pointer, which a job cannot set; pass the array as an argument")
	case a == nil:
		_, err := s.pack(constantOrZero)
		return err
	case a.Type == 0 || a.Shape == nil: // Its file is on the nodes, which check it again.
		return nil
	case v.Type != 0 && v.Type != a.Type:
		return fmt.Errorf("%s is %v, but the variable is %v", a.Name, a.Type, v.Type)
	case a.Bytes() > int64(v.Size):
		return fmt.Errorf("%s has %d bytes, but the variable has only %d", a.Name, a.Bytes(), v.Size)
	case v.Layout.RowSize != 0 && len(a.Shape) > 1 && a.RowBytes() != int64(v.Layout.RowSize):
		return fmt.Errorf("a row of %s has %d bytes, but one of the variable has %d; declare both with the same rows, or give %[1]s shape: [%[4]d] to copy its numbers in order",
			a.Name, a.RowBytes(), v.Layout.RowSize, a.Shape.Len())
	}
	return elementType{Layout: v.Layout, description: "the variable is made of " + v.Layout.String(), hidden: v.Layout.Fields == nil}.check(a, s.Spelled)
}

func (s *symbol) pack(eval evaluator) ([]byte, error) {
	if s.variable.Layout.Fields == nil {
		return packSpelled(s.Fields, s.variable.Size, eval)
	}
	values, err := evalFields(s.Fields, s.variable.Layout, eval)
	if err != nil {
		return nil, err
	}
	return s.variable.Pack(values...)
}

func (r *runner) setSymbols(ctx context.Context, symbols []*symbol, scope plan.Scope) error {
	for _, s := range symbols {
		if err := r.setSymbol(ctx, s, scope); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	return nil
}

// setSymbol copies an array to the start of the variable, which may be declared larger, or else writes all of its values.
func (r *runner) setSymbol(ctx context.Context, s *symbol, scope plan.Scope) error {
	if s.Array == nil {
		data, err := s.pack(within(scope))
		if err != nil {
			return err
		}
		return s.memory.Upload(ctx, r.main, data)
	}
	from, err := r.arrays[s.Array].memory.Reinterpret(s.memory.Type())
	if err != nil {
		return err
	}
	start, err := s.memory.Slice(0, from.Len())
	if err != nil {
		return err
	}
	return r.main.Copy(start, from)
}
