package compile

import (
	"slices"
	"strconv"
	"strings"

	"github.com/muster-gpu/muster/internal/lazy"
)

// Variable describes a __device__, __constant__ or __managed__ variable that can change.
type Variable struct {
	Name   string // as in the source, such as "ns::table" or "k(int*)::calls"
	Symbol string // as the loader knows it
	Size   int
	Layout Layout // of one element
	Const  bool   // it is a const struct, of which only a mutable member can change
	Offset int64  // in a library for this host, from anchorSymbol
}

var (
	// privateScope matches the namespaces that NVRTC invents for static and anonymous names.
	privateScope = lazy.Regexp(`_INTERNAL_\w+::`)
	// notTheUsers matches what the compiler makes for itself, and the constants of the toolkit's
	// headers. NVRTC emits each of those as a variable, and one header can have a thousand.
	// A source may have variables of its own in a library's namespace, so only the library's parts of each are listed.
	notTheUsers = lazy.Regexp(`^([$.]|__(muster|unnamed|nv|cuda|cccl|const)|(cooperative_groups|cuda|std)::_|cub::CUB_|thrust::THRUST_|` +
		`cuda::(std|ptx)::|nv::target::|nvcuda::wmma::|(vtable|VTT|construction vtable|guard variable) for )`)
	// discriminator matches the suffix that tells apart a function's static variables of one name.
	discriminator = lazy.Regexp(`^(_ZZ.*?)(?:_(\d)|__(\d+)_)$`)
)

// AppendVariable adds the variable with a symbol to a list, unless it is not one that the source declared.
func AppendVariable(variables []Variable, symbol string, size int) []Variable {
	name := variableName(symbol)
	if size == 0 || notTheUsers().MatchString(name) {
		return variables
	}
	i, _ := slices.BinarySearchFunc(variables, name, func(v Variable, name string) int { return strings.Compare(v.Name, name) })
	return slices.Insert(variables, i, Variable{Name: name, Symbol: symbol, Size: size})
}

// variableName demangles a symbol. Variables are found by name, so where a function has
// several static ones called n, the second is "f()::n#2", which demangling alone would not show.
func variableName(symbol string) string {
	name := spell(symbol)
	if match := discriminator().FindStringSubmatch(symbol); match != nil && spell(match[1]) == name {
		index, _ := strconv.Atoi(match[2] + match[3])
		name += "#" + strconv.Itoa(index+2)
	}
	return privateScope().ReplaceAllString(name, "")
}

// local reports whether the variable is a static one inside a function, which no C++ outside it can name.
func (v Variable) local() bool { return strings.HasPrefix(v.Symbol, "_ZZ") }
