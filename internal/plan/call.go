package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/job"
)

const (
	defaultBlock = "256"
	maxBlock     = 1024
	maxShared    = 227 << 10
)

// Call is what a kernel step launches.
type Call struct {
	Kernel string
	Args   []Arg
	// Varies reports whether the launch changes with the iteration.
	Varies bool

	threads, shared *Value
	grid, block     []*Value
}

// Arg is an Array or a Value.
type Arg struct {
	Array   *Array
	Value   *Value
	Spelled dtype.Type // the type that the job gives a Value, if it gives one
}

// Geometry is the size of a launch.
type Geometry struct {
	Grid, Block [3]int
	Shared      int
}

// Empty reports whether there is nothing to launch.
func (g Geometry) Empty() bool { return slices.Contains(g.Grid[:], 0) }

func (l *Layout) resolveCall(s *Step, declared *job.KernelStep, allowed dependence) (err error) {
	c := &Call{Kernel: declared.Kernel}
	s.Call = c
	block := declared.Block
	if block == nil {
		block = []string{defaultBlock}
	}
	switch {
	case len(l.program.Job.Sources) == 0:
		return errors.New("the job has no kernels key, which names the file that defines it")
	case (declared.Threads == "") == (declared.Grid == nil):
		return errors.New("it needs either threads or grid")
	case len(declared.Grid) > 3 || len(block) > 3:
		return errors.New("grid and block have at most three sizes")
	}
	parse := func(key, text string) *Value {
		if err != nil {
			return nil
		}
		var v *Value
		if v, err = l.value(text, allowed); err != nil {
			err = fmt.Errorf("%s: %w", key, err)
			return nil
		}
		c.Varies = c.Varies || v.depends&onIteration != 0
		return v
	}
	if c.shared = parse("shared", cmp.Or(declared.Shared, "0")); declared.Threads != "" {
		c.threads = parse("threads", declared.Threads)
	}
	for _, text := range declared.Grid {
		c.grid = append(c.grid, parse("grid", text))
	}
	for _, text := range block {
		c.block = append(c.block, parse("block", text))
	}
	for i, text := range declared.Args {
		arg, value, argErr := l.splitArg(text)
		if argErr != nil {
			return fmt.Errorf("argument %d: %w", i+1, argErr)
		}
		if arg.Array == nil {
			arg.Value = parse(fmt.Sprintf("argument %d", i+1), value)
		} else if !slices.Contains(s.Arrays, arg.Array) {
			s.Arrays = append(s.Arrays, arg.Array)
		}
		c.Args = append(c.Args, arg)
	}
	if err != nil {
		return err
	}
	keepUnequalResident(s)
	// The launch as a whole often depends on the shards, and is not known yet.
	if _, known := c.shared.Constant(); known {
		if _, err := c.shared.Int(Scope{}, 0, maxShared); err != nil {
			return fmt.Errorf("shared: %w", err)
		}
	}
	if c.Varies {
		return nil
	}
	_, err = c.Geometry(Scope{})
	return unlessUnknown(err)
}

// splitArg finds the array that text names, or else the text of its value.
func (l *Layout) splitArg(text string) (arg Arg, value string, err error) {
	if spelled, value, ok := strings.Cut(text, ":"); ok {
		arg.Spelled, err = dtype.Parse(strings.TrimSpace(spelled))
		return arg, value, err
	}
	_, isParam := l.params[text]
	if i := naming.Index(text, l.names); i >= 0 && !isParam && !slices.Contains(builtins, text) && identifier.MatchString(text) {
		arg.Array = l.Arrays[i]
	}
	return arg, text, nil
}

// keepUnequalResident forbids streaming to shards that a step could not chunk together.
func keepUnequalResident(s *Step) {
	for _, a := range s.Arrays {
		for _, b := range s.Arrays {
			if a.Shard && b.Shard && a.state == shaped && b.state == shaped && a.Shape.Rows() != b.Shape.Rows() && a.resident == "" {
				a.resident = fmt.Sprintf("kernel %s also takes %s, which has other rows", s.Call.Kernel, b.Name)
			}
		}
	}
}

// Geometry works out the size of the launch, within CUDA's limits on every device.
func (c *Call) Geometry(scope Scope) (Geometry, error) {
	var g Geometry
	var err error
	if g.Block, err = sizes(c.block, scope, 1, [3]int64{maxBlock, maxBlock, 64}); err != nil {
		return g, fmt.Errorf("block: %w", err)
	}
	perBlock := g.Block[0] * g.Block[1] * g.Block[2]
	if perBlock > maxBlock {
		return g, fmt.Errorf("a block of %d threads exceeds the limit of %d", perBlock, maxBlock)
	}
	if g.Grid, err = sizes(c.grid, scope, 0, [3]int64{math.MaxInt32, math.MaxUint16, math.MaxUint16}); err != nil {
		return g, fmt.Errorf("grid: %w", err)
	}
	if c.threads != nil {
		n, err := c.threads.Eval(scope)
		var threads int64
		if err == nil {
			threads, err = c.threads.within(math.Ceil(n.Float()), 0, math.MaxInt32*int64(perBlock))
		}
		if err != nil {
			return g, fmt.Errorf("threads: %w", err)
		}
		g.Grid[0] = (int(threads) + perBlock - 1) / perBlock
	}
	if !g.Empty() {
		shared, err := c.shared.Int(scope, 0, maxShared)
		if err != nil {
			return g, fmt.Errorf("shared: %w", err)
		}
		g.Shared = int(shared)
	}
	return g, nil
}

func sizes(values []*Value, scope Scope, least int64, most [3]int64) ([3]int, error) {
	result := [3]int{1, 1, 1}
	for i, v := range values {
		n, err := v.Int(scope, least, most[i])
		if err != nil {
			return result, err
		}
		result[i] = int(n)
	}
	return result, nil
}
