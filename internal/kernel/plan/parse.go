package plan

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/internal/kernel/arrayfile"
	"github.com/muster-gpu/muster/internal/lazy"
	"github.com/muster-gpu/muster/internal/naming"
	"github.com/muster-gpu/muster/internal/scalar"
)

const maxTokens = 500

var (
	token      = lazy.Regexp(`0[xX][0-9a-fA-F_]+|(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.?[\pL_][\pL\d_.]*|//|\S`)
	identifier = lazy.Regexp(`^[\pL_][\pL\d_]*$`)
	precedence = [][]string{{"+", "-"}, {"*", "/", "//", "%"}}
	builtins   = []string{"rank", "size", "iteration"}
	properties = []string{"rows", "len", "offset", "cols", "total_rows"}
)

// parseNumber reads a number as YAML may spell it: also 1_000, 0xff and .inf.
func parseNumber(text string) (scalar.Number, error) {
	plain := strings.NewReplacer("_", "", ".inf", "inf", ".nan", "nan").Replace(strings.ToLower(strings.TrimSpace(text)))
	if digits, isHex := strings.CutPrefix(plain, "0x"); isHex {
		if i, ok := new(big.Int).SetString(digits, 16); ok {
			if n, fits := scalar.FromBig(i); fits {
				return n, nil
			}
		}
	}
	return arrayfile.ParseNumber(plain)
}

// parser reads one value.
type parser struct {
	layout  *Layout
	tokens  []string
	depends dependence
	shards  []*Array
}

// value parses text, which may depend only on what is allowed.
func (l *Layout) value(text string, allowed dependence) (*Value, error) {
	p := parser{layout: l, tokens: token().FindAllString(text, maxTokens)}
	if len(p.tokens) == maxTokens {
		return nil, errors.New("the value is too long")
	}
	eval, err := p.binary(0)
	switch refused := p.depends &^ allowed; {
	case err != nil:
	case len(p.tokens) > 0:
		err = fmt.Errorf("unexpected %q; the operators are + - * / // and %%", p.tokens[0])
	case refused&onRank != 0:
		err = errors.New("it must be the same on every rank, so it cannot use rank, or a shard's rows, len or offset; total_rows is the same everywhere")
	case refused&onIteration != 0:
		err = errors.New("iteration is known only to the steps inside a repeat")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text, err)
	}
	return &Value{text: text, depends: p.depends, eval: eval, shards: p.shards}, nil
}

func (p *parser) take(oneOf ...string) (string, bool) {
	if len(p.tokens) == 0 || len(oneOf) > 0 && !slices.Contains(oneOf, p.tokens[0]) {
		return "", false
	}
	taken := p.tokens[0]
	p.tokens = p.tokens[1:]
	return taken, true
}

func (p *parser) binary(level int) (evaluator, error) {
	if level == len(precedence) {
		return p.operand()
	}
	left, err := p.binary(level + 1)
	for err == nil {
		op, ok := p.take(precedence[level]...)
		if !ok {
			break
		}
		var right evaluator
		right, err = p.binary(level + 1)
		left = combine(op, left, right)
	}
	return left, err
}

func combine(op string, left, right evaluator) evaluator {
	return func(scope Scope) (scalar.Number, error) {
		a, err := left(scope)
		if err != nil {
			return a, err
		}
		b, err := right(scope)
		if err != nil {
			return b, err
		}
		return apply(op, a, b)
	}
}

func constant(n scalar.Number) evaluator {
	return func(Scope) (scalar.Number, error) { return n, nil }
}

func (p *parser) operand() (evaluator, error) {
	word, ok := p.take()
	switch {
	case !ok:
		return nil, errors.New("a number or a name is missing at the end")
	case word == "+":
		return p.operand()
	case word == "-":
		inner, err := p.operand()
		return combine("*", constant(scalar.Int(-1)), inner), err
	case word == "(":
		inner, err := p.binary(0)
		if _, closed := p.take(")"); err == nil && !closed {
			err = errors.New("a ) is missing")
		}
		return inner, err
	}
	name, property, dotted := strings.Cut(word, ".")
	if _, isParam := p.layout.params[word]; !isParam && word[0] != '_' {
		if n, err := parseNumber(word); err == nil {
			return constant(n), nil
		}
	}
	if !identifier().MatchString(name) {
		return nil, fmt.Errorf("unexpected %q", word)
	} else if dotted {
		return p.property(name, property)
	}
	return p.name(name)
}

func (p *parser) name(name string) (evaluator, error) {
	l := p.layout
	known := append(slices.Sorted(maps.Keys(l.params)), builtins...)
	i := naming.Index(name, known)
	if i < 0 {
		if array, err := l.array(name); err == nil {
			return nil, fmt.Errorf("%s is an array, not a number; did you mean %[1]s.rows or %[1]s.len?", array.Name)
		}
		return nil, fmt.Errorf("unknown name %q; %s", name, naming.Suggest(name, append(known, l.names...)))
	}
	switch known[i] {
	case "rank":
		p.depends |= onRank
		l.TiedToRanks = "rank"
		return func(scope Scope) (scalar.Number, error) { return l.ifSized(int64(scope.Rank)) }, nil
	case "size":
		l.TiedToRanks = "size"
		return func(Scope) (scalar.Number, error) { return l.ifSized(int64(l.Size)) }, nil
	case "iteration":
		p.depends |= onIteration
		return func(scope Scope) (scalar.Number, error) { return scalar.Int(scope.Iteration), nil }, nil
	}
	return constant(l.params[known[i]]), nil
}

func (l *Layout) ifSized(n int64) (scalar.Number, error) {
	if l.Size == 0 {
		return scalar.Number{}, errUnknown
	}
	return scalar.Int(n), nil
}

func (p *parser) property(name, property string) (evaluator, error) {
	l := p.layout
	i, err := naming.Find("property", property, properties)
	if err != nil {
		return nil, err
	}
	array, err := l.array(name)
	if err != nil {
		return nil, err
	}
	property = properties[i]
	perRank := array.Shard && property != "cols" && property != "total_rows"
	if perRank {
		p.depends |= onRank
		p.shards = append(p.shards, array)
	}
	return func(scope Scope) (scalar.Number, error) {
		if err := l.shape(array); err != nil {
			return scalar.Number{}, err
		}
		rows, cols := Span{Rows: array.Shape.Rows()}, array.Shape.Cols()
		if perRank {
			if l.Size == 0 {
				return scalar.Number{}, errUnknown
			}
			rows = l.visibleRows(array, scope)
		}
		switch property {
		case "len":
			return scalar.Int(rows.Rows * cols), nil
		case "offset":
			return scalar.Int(rows.Offset), nil
		case "cols":
			return scalar.Int(cols), nil
		}
		return scalar.Int(rows.Rows), nil
	}, nil
}
