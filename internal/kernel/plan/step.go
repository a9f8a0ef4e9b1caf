package plan

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/reduction"
	"github.com/muster-gpu/muster/job"
)

// maxPrinted bounds the elements of an array that a print step shows.
const maxPrinted = 4096

// Kind is what a step does. It is spelled as the key that names the step.
type Kind string

// The kinds of step.
const (
	Launch        Kind = "kernel"
	Zero          Kind = "zero"
	Allreduce     Kind = "allreduce"
	Broadcast     Kind = "broadcast"
	Allgather     Kind = "allgather"
	Reducescatter Kind = "reducescatter"
	Alltoall      Kind = "alltoall"
	Exchange      Kind = "exchange"
	Swap          Kind = "swap"
	Copy          Kind = "copy"
	Symbols       Kind = "symbols"
	Print         Kind = "print"
	Repeat        Kind = "repeat"
)

// Step is a step of a Layout.
type Step struct {
	Kind   Kind
	Arrays []*Array // that it works on, each once; of a step with into, the source and then the target

	Call    *Call    // of a launch
	Symbols []Symbol // of a symbols step
	Op      string   // of an allreduce or a reducescatter
	Root    *Value   // of a broadcast
	Loop    *Loop    // of a repeat

	position string
}

// Loop is what a repeat step does.
type Loop struct {
	Count           *Value
	Steps           []*Step
	Until           *Array // may be nil
	Below           *Value
	CheckpointEvery int64 // 0 for never
}

// String names the step and its place in the job file.
func (s *Step) String() string {
	if s.Call != nil {
		return fmt.Sprintf("%s: kernel %s", s.position, s.Call.Kernel)
	}
	return fmt.Sprintf("%s: %s", s.position, s.Kind)
}

// Explain says which step an error is from.
func (s *Step) Explain(err error) error { return fmt.Errorf("%v: %w", s, err) }

// All yields steps and all the steps within them.
func All(steps []*Step) iter.Seq[*Step] {
	return func(yield func(*Step) bool) {
		for pending := slices.Clone(steps); len(pending) > 0 && yield(pending[0]); pending = pending[1:] {
			if loop := pending[0].Loop; loop != nil {
				pending = slices.Insert(pending, 1, loop.Steps...)
			}
		}
	}
}

// steps resolves a list of steps. Within a loop, inLoop is onIteration.
func (l *Layout) steps(declared []job.KernelStep, inLoop dependence) ([]*Step, error) {
	declared = separateSymbols(declared)
	steps := make([]*Step, len(declared))
	for i := range declared {
		step := &Step{position: l.program.position(declared[i].Line)}
		err := l.resolveStep(step, &declared[i], inLoop)
		if err != nil {
			return nil, step.Explain(err)
		}
		if step.Loop != nil {
			if step.Loop.Steps, err = l.steps(declared[i].Steps, onIteration); err != nil {
				return nil, err
			}
		}
		steps[i] = step
	}
	return steps, nil
}

// separateSymbols turns the symbols of a kernel step into a step of their own, just before it.
func separateSymbols(declared []job.KernelStep) (steps []job.KernelStep) {
	for _, step := range declared {
		if step.Kernel != "" && step.Symbols != nil {
			steps = append(steps, job.KernelStep{Line: step.Line, Symbols: step.Symbols})
		}
		steps = append(steps, step)
	}
	return steps
}

func (l *Layout) resolveStep(s *Step, declared *job.KernelStep, inLoop dependence) error {
	switch {
	case declared.Kernel != "":
		s.Kind = Launch
		return l.resolveCall(s, declared, onRank|inLoop)
	case declared.Zero != nil:
		s.Kind = Zero
		return l.resolveArrays(s, declared.Zero, nil)
	case declared.Allreduce != nil:
		s.Kind = Allreduce
		return cmp.Or(resolveOp(s, declared), l.resolveArrays(s, declared.Allreduce, checkWhole))
	case declared.Broadcast != nil:
		s.Kind = Broadcast
		var err error
		if s.Root, err = l.count(cmp.Or(declared.Root, "0"), inLoop); err != nil {
			return fmt.Errorf("root: %w", err)
		}
		return l.resolveArrays(s, declared.Broadcast, checkWhole)
	case declared.Allgather != "":
		s.Kind = Allgather
		return l.resolveAllgather(s, declared)
	case declared.Reducescatter != "":
		s.Kind = Reducescatter
		return cmp.Or(resolveOp(s, declared), l.resolveReducescatter(s, declared))
	case declared.Alltoall != nil:
		s.Kind, l.TiedToRanks = Alltoall, "alltoall"
		return l.resolveArrays(s, declared.Alltoall, l.checkBlocks)
	case declared.Exchange != nil:
		s.Kind = Exchange
		return l.resolveArrays(s, declared.Exchange, checkHalo)
	case declared.Swap != nil:
		s.Kind = Swap
		return l.resolveSwap(s, declared)
	case declared.Copy != "":
		s.Kind = Copy
		return l.resolveCopy(s, declared)
	case declared.Symbols != nil:
		s.Kind = Symbols
		return l.resolveSymbols(s, declared, onRank|inLoop)
	case declared.Print != nil:
		s.Kind = Print
		return l.resolveArrays(s, declared.Print, checkSmall)
	case declared.Repeat != "":
		s.Kind = Repeat
		return l.resolveLoop(s, declared, inLoop)
	}
	s.Kind = "step"
	return errors.New("it does nothing")
}

func resolveOp(s *Step, declared *job.KernelStep) error {
	ops := reduction.Names()
	i, err := naming.Find("op", cmp.Or(declared.Op, "sum"), ops)
	if err == nil {
		s.Op = ops[i]
	}
	return err
}

// count parses a value that is a count, and checks it at once if it depends on neither rank nor iteration.
func (l *Layout) count(text string, allowed dependence) (*Value, error) {
	v, err := l.value(text, allowed)
	if err == nil && v.depends == 0 {
		_, err = v.Count(Scope{})
	}
	return v, unlessUnknown(err)
}

// fixedCount works out a count that is the same for every rank and iteration.
func (l *Layout) fixedCount(text string) (int64, error) {
	v, err := l.value(text, 0)
	if err != nil {
		return 0, err
	}
	return v.Count(Scope{})
}

func (l *Layout) resolveArrays(s *Step, names []string, check func(*Array) error) error {
	for _, name := range names {
		array, err := l.array(name)
		if err == nil && check != nil {
			err = check(array)
		}
		if err != nil {
			return err
		}
		if slices.Contains(s.Arrays, array) {
			return fmt.Errorf("%s is named twice", array.Name)
		}
		s.Arrays = append(s.Arrays, array)
	}
	return nil
}

func checkWhole(a *Array) error {
	if a.Shard {
		return fmt.Errorf("%s is sharded, and this needs an array that is whole on every rank", a.Name)
	}
	return nil
}

func checkSmall(a *Array) error {
	if a.state == shaped && a.Shape.Len() > maxPrinted {
		return fmt.Errorf("%s has %d elements, and at most %d are printed; make it an output", a.Name, a.Shape.Len(), maxPrinted)
	}
	return nil
}

func (l *Layout) resolveLoop(s *Step, declared *job.KernelStep, inLoop dependence) (err error) {
	loop := &Loop{}
	s.Loop = loop
	if len(declared.Steps) == 0 {
		return errors.New("it has no steps; indent them under its own steps key")
	}
	if loop.Count, err = l.count(declared.Repeat, inLoop); err != nil {
		return err
	}
	loop.CheckpointEvery, err = l.fixedCount(cmp.Or(declared.CheckpointEvery, "0"))
	if unlessUnknown(err) != nil {
		return fmt.Errorf("checkpoint_every: %w", err)
	}
	if declared.Until == "" {
		return nil
	}
	if err := l.resolveArrays(s, []string{declared.Until}, checkWhole); err != nil {
		return fmt.Errorf("until: %w", err)
	}
	loop.Until = s.Arrays[0]
	if loop.Until.state == shaped && loop.Until.Shape.Len() != 1 {
		return fmt.Errorf("until: %s has %d elements; it must have one", loop.Until.Name, loop.Until.Shape.Len())
	}
	if loop.Below, err = l.value(declared.Below, onIteration); err != nil {
		return fmt.Errorf("until: %w", err)
	}
	return nil
}
