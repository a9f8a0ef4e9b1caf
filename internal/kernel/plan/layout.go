package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/scalar"
	"github.com/muster-gpu/muster/job"
)

// Layout is a Program resolved for a number of ranks. Nothing changes it once it is made.
type Layout struct {
	Size   int
	Arrays []*Array
	Steps  []*Step
	// TiedToRanks names what in the job lets any of its state depend on the number of ranks, such as "size". It is "" if nothing does.
	TiedToRanks string

	program *Program
	names   []string // of Arrays
	params  map[string]scalar.Number
	files   map[string][]string // the arrays in each output file
}

// Array is an array of a Layout.
type Array struct {
	arrayfile.Header // of the whole array, however it is split
	Name             string
	Shard            bool
	Stream           bool  // of a shard: its kernels may be launched on a chunk of its rows at a time
	PerRank          bool  // of a whole array: the ranks' copies are meant to differ
	Halo             int64 // rows of each neighbour that lie before and after a shard's own
	Align            int64 // the rows in one of a shard's groups; see split.go
	Alltoall         bool  // an alltoall step takes it, which needs room for a second copy
	Output           bool
	Input            *Input // nil unless it was uploaded
	Fill             *Value // nil unless it has a fill

	declared *job.KernelArray
	resident string // why a shard cannot stream even with stream: true, if it cannot
	state    shapeState
	file     *arrayfile.Header
}

type shapeState uint8

const (
	unshaped shapeState = iota
	shaping
	shaped
	unknowable // until the job runs, or because its shape has an error
)

// RowBytes returns the size of one row.
func (a *Array) RowBytes() int64 { return a.Shape.Cols() * int64(a.Type.Size()) }

// Layout resolves the Program for size ranks, given the headers of the arrays that lie on the nodes.
// With a size of 0 or headers missing, it checks all that does not depend on them, and is not fit to run.
func (p *Program) Layout(size int, onNodes map[string]arrayfile.Header) (*Layout, error) {
	l := &Layout{Size: size, program: p, params: map[string]scalar.Number{}}
	for _, name := range slices.Sorted(maps.Keys(p.Job.Params)) {
		err := l.checkName(name)
		if err == nil {
			l.params[name], err = parseNumber(p.Job.Params[name])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: param %q: %w", p.position(0), name, err)
		}
	}
	for i := range p.Job.Arrays {
		if err := l.declare(&p.Job.Arrays[i], onNodes); err != nil {
			return nil, p.arrayError(&p.Job.Arrays[i], err)
		}
	}
	for _, array := range l.Arrays {
		if err := errors.Join(unlessUnknown(l.shape(array)), l.resolveFill(array)); err != nil {
			return nil, p.arrayError(array.declared, err)
		}
	}
	if err := l.resolveSplits(); err != nil {
		return nil, err
	}
	steps := p.Job.Steps
	if len(p.Job.Symbols) > 0 {
		steps = slices.Insert(slices.Clone(steps), 0, job.KernelStep{Line: p.Job.Symbols[0].Line, Symbols: p.Job.Symbols})
	}
	var err error
	if l.Steps, err = l.steps(steps, 0); err != nil {
		return nil, err
	}
	l.keepSwappedResident()
	if err := l.resolveOutputs(p.Job.Outputs); err != nil {
		return nil, fmt.Errorf("%s: outputs: %w", p.position(0), err)
	}
	if len(l.Steps) == 0 && len(l.files) == 0 {
		return nil, fmt.Errorf("%s: the job has no steps", p.position(0))
	}
	return l, nil
}

func unlessUnknown(err error) error {
	if errors.Is(err, errUnknown) {
		return nil
	}
	return err
}

func (p *Program) arrayError(declared *job.KernelArray, err error) error {
	return fmt.Errorf("%s: array %q: %w", p.position(declared.Line), declared.Name, err)
}

func (l *Layout) array(name string) (*Array, error) {
	i, err := naming.Find("array", name, l.names)
	if err != nil {
		return nil, err
	}
	return l.Arrays[i], nil
}

func (l *Layout) checkName(name string) error {
	_, isParam := l.params[name]
	switch {
	case !identifier().MatchString(name):
		return errors.New("a name has only letters, digits and _, and starts with no digit")
	case slices.Contains(builtins, name):
		return errors.New("rank, size and iteration are built in; choose another name")
	case isParam || slices.Contains(l.names, name):
		return errors.New("a param or another array has that name")
	}
	return nil
}

func (l *Layout) declare(declared *job.KernelArray, onNodes map[string]arrayfile.Header) error {
	a := &Array{Name: declared.Name, Shard: declared.Shard, Stream: declared.Stream, PerRank: declared.PerRank, Align: 1, declared: declared}
	var err error
	if a.Type, err = declaredType(declared); err != nil {
		return err
	}
	readsFile := declared.OnNodes || declared.Columns != nil || declared.Header != nil || declared.MoreFiles != nil ||
		declared.Tensor+declared.Delimiter+declared.Decimal+declared.Lines+declared.Missing != ""
	switch {
	case !a.Shard && (declared.Stream || declared.Halo+declared.Align != ""):
		return errors.New("stream, halo and align need shard: true")
	case a.Shard && a.PerRank:
		return errors.New("per_rank is for whole arrays; each rank already has its own rows of a shard")
	case declared.File != "" && declared.Fill != "" && declared.Halo == "":
		return errors.New("it has both a file and a fill")
	case declared.File != "":
	case declared.Shape == nil:
		return errors.New("it needs a file or a shape")
	case a.Type == 0:
		return errors.New("it needs a dtype, such as float32")
	case readsFile:
		return errors.New("on_nodes, tensor, columns, header, lines, missing, delimiter and decimal need a file")
	}
	if err := l.checkName(a.Name); err != nil {
		return err
	}
	if header, ok := onNodes[a.Name]; ok {
		a.file = &header
	} else if i := slices.IndexFunc(l.program.Inputs, func(input Input) bool { return input.Array == a.Name }); i >= 0 {
		a.Input = &l.program.Inputs[i]
		a.file = &a.Input.Header
	}
	if a.file != nil {
		a.Type, a.Widened, a.Table = a.file.Type, a.file.Widened, a.file.Table
	}
	l.Arrays, l.names = append(l.Arrays, a), append(l.names, a.Name)
	return nil
}

// shape works out an array's shape when it is first needed, so that arrays may be declared in any order.
func (l *Layout) shape(a *Array) error {
	switch a.state {
	case shaped:
		return nil
	case unknowable:
		return errUnknown
	case shaping:
		return fmt.Errorf("the shape of %s depends on itself", a.Name)
	}
	a.state = shaping
	shape, err := l.evalShape(a)
	if err != nil {
		a.state = unknowable
		return err
	}
	if rows, sampled := l.program.sampledRows[a.Name]; sampled {
		shape = append(arrayfile.Shape{rows}, shape[1:]...)
	}
	a.Shape, a.state = shape, shaped
	return nil
}

func (l *Layout) evalShape(a *Array) (arrayfile.Shape, error) {
	shape, known := make(arrayfile.Shape, len(a.declared.Shape)), a.declared.File == "" || a.file != nil
	for i, text := range a.declared.Shape {
		// A shard whose first size is other.rows means "as many rows as that shard". Equal totals split alike, so use the total.
		if name, property, _ := strings.Cut(strings.TrimSpace(text), "."); i == 0 && a.Shard && strings.EqualFold(property, "rows") && identifier().MatchString(name) {
			text = name + ".total_rows"
		}
		size, err := l.fixedCount(text)
		if unlessUnknown(err) != nil {
			return nil, fmt.Errorf("shape: %w", err)
		}
		shape[i], known = size, known && err == nil
	}
	if !known {
		return nil, errUnknown
	} else if len(shape) == 0 {
		shape = a.file.Shape
	}
	if err := shape.Check(); err != nil {
		return nil, err
	}
	if a.file != nil && shape.Len() != a.file.Shape.Len() && (!a.Shard || l.program.sampledRows == nil) {
		return nil, fmt.Errorf("shape %v has %d elements, but its file has %d, as %v", shape, shape.Len(), a.file.Shape.Len(), a.file.Shape)
	}
	return shape, nil
}

func (l *Layout) resolveFill(a *Array) (err error) {
	if a.declared.Fill == "" {
		return nil
	}
	if a.Fill, err = l.value(a.declared.Fill, onRank); err == nil && a.Type != 0 {
		_, err = a.FillElement(0)
	}
	if a.Shard && a.Fill.ByRank() {
		l.TiedToRanks = "fill: " + a.declared.Fill
	}
	if unlessUnknown(err) != nil {
		return fmt.Errorf("fill: %w", err)
	}
	return nil
}

// FillElement returns the element that a rank's array starts out filled with.
func (a *Array) FillElement(rank int) ([]byte, error) {
	element := make([]byte, a.Type.Size())
	if a.Fill == nil {
		return element, nil
	}
	n, err := a.Fill.Eval(Scope{Rank: rank})
	if err != nil {
		return nil, err
	}
	return element, n.Put(element, a.Type)
}
