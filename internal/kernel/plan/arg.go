package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/job"
)

// Arg is an Array, a Value, or the Fields of a vector or a struct. With none of these it is a null pointer.
type Arg struct {
	Array   *Array
	Value   *Value
	Spelled dtype.Type // the type that the job gives a Value, or says that the kernel reads an Array as
	Fields  []Arg      // each is a Value
}

// Null reports whether the argument is a null pointer.
func (a Arg) Null() bool { return a.Array == nil && a.Value == nil && a.Fields == nil }

func (a Arg) varies() bool { return a.Value.varies() || slices.ContainsFunc(a.Fields, Arg.varies) }

func (a Arg) byRank() bool { return a.Value.ByRank() || slices.ContainsFunc(a.Fields, Arg.byRank) }

// Symbol is a __constant__ or __device__ variable, and what to set it to: an Array, or Fields.
type Symbol struct {
	Name string
	Arg
}

// arg parses an argument, as job.KernelStep holds it.
func (l *Layout) arg(text string, allowed dependence) (arg Arg, err error) {
	if text == "" {
		return arg, nil
	}
	if list, isList := strings.CutPrefix(text, "["); isList {
		return l.fields(strings.Split(strings.TrimSuffix(list, "]"), ", "), allowed)
	}
	if arg, err = l.arrayArg(text); arg.Array != nil || err != nil {
		return arg, err
	}
	return l.valueArg(text, allowed)
}

// cutSpelled parts "float32: x" into the type and x. A text with no type gives 0.
func cutSpelled(text string) (dtype.Type, string, error) {
	name, rest, isSpelled := strings.Cut(text, ":")
	if !isSpelled {
		return 0, text, nil
	}
	spelled, err := dtype.Parse(strings.TrimSpace(name))
	return spelled, strings.TrimSpace(rest), err
}

// arrayArg gives an Arg with no Array unless text names one.
func (l *Layout) arrayArg(text string) (arg Arg, err error) {
	arg.Spelled, text, err = cutSpelled(text)
	arg.Array = l.arrayNamed(text)
	return arg, err
}

// arrayNamed returns nil unless text is just the name of an array.
func (l *Layout) arrayNamed(text string) *Array {
	_, isParam := l.params[text]
	i := naming.Index(text, l.names)
	if i < 0 || isParam || slices.Contains(builtins, text) || !identifier().MatchString(text) {
		return nil
	}
	return l.Arrays[i]
}

func (l *Layout) valueArg(text string, allowed dependence) (arg Arg, err error) {
	if arg.Spelled, text, err = cutSpelled(text); err != nil {
		return arg, err
	}
	// YAML's booleans suit a bool, unless the job has a param of that name.
	number, isBoolean := map[string]string{"false": "0", "true": "1"}[strings.ToLower(text)]
	if _, isParam := l.params[text]; isBoolean && !isParam {
		text = number
	}
	arg.Value, err = l.value(text, allowed)
	return arg, err
}

func (l *Layout) fields(texts []string, allowed dependence) (arg Arg, err error) {
	for _, text := range texts {
		field, err := l.valueArg(text, allowed)
		if err != nil {
			return arg, err
		}
		arg.Fields = append(arg.Fields, field)
	}
	return arg, nil
}

func (l *Layout) resolveSymbols(s *Step, declared *job.KernelStep, allowed dependence) error {
	if len(l.program.Job.Sources) == 0 {
		return errors.New("the job has no kernels key, which names the file that defines them")
	}
	for _, given := range declared.Symbols {
		arg, err := l.symbolArg(given.Values, allowed)
		if err != nil {
			return fmt.Errorf("%s: %w", given.Name, err)
		}
		if arg.Array != nil {
			s.Arrays = append(s.Arrays, arg.Array)
		}
		s.Symbols = append(s.Symbols, Symbol{given.Name, arg})
	}
	return nil
}

func (l *Layout) symbolArg(values []string, allowed dependence) (Arg, error) {
	if len(values) == 1 {
		if arg, err := l.arrayArg(values[0]); arg.Array != nil {
			return arg, cmp.Or(err, checkWhole(arg.Array))
		}
	}
	arg, err := l.fields(values, allowed)
	if err != nil {
		return arg, err
	}
	return arg, l.checkSameForChunks(arg.Fields)
}

// checkSameForChunks refuses a symbol's values if they describe rows that a kernel may get a chunk at a time.
func (l *Layout) checkSameForChunks(fields []Arg) error {
	for _, field := range fields {
		for _, used := range field.Value.shards {
			for _, a := range l.Arrays {
				linedUp := a == used || a.state == shaped && used.state == shaped && a.Groups() == used.Groups()
				if a.Stream && linedUp {
					return fmt.Errorf("%s differs for each chunk of %s, but a symbol is set once for all of them; pass it in args, or remove stream: true from %[2]s",
						field.Value.text, a.Name)
				}
			}
		}
	}
	return nil
}
