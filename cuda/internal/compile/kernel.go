package compile

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/internal/lazy"
)

// Kernel describes one __global__ function.
type Kernel struct {
	Name   string // as in the source, such as "ns::scale<float>"; an overload's includes its parameters
	Symbol string // as the loader knows it
	Params []Param
	// Layouts has one for each parameter, or none if they are not known. A pointer's is that of what it points to.
	Layouts []Layout
	// MaxThreads is the largest block that its __launch_bounds__ allow, or 0 if it has none.
	MaxThreads int
	// Shared is its bytes of static shared memory. It is known only for CPUs.
	Shared int
}

// Kind says how a parameter is passed.
type Kind uint8

// The kinds of parameter.
const (
	Other     Kind = iota // only its size is known: a short, or any parameter of PTX
	Scalar                // a number; bool counts as uint8, and an enum as its underlying type
	Pointer               // an address
	reference             // a C++ reference, for which the source is refused
	Aggregate             // a vector or a struct, by value
)

// Param describes a kernel's parameter.
type Param struct {
	Kind  Kind
	Type  dtype.Type // of the scalar or the elements pointed to (float32 for float4); 0 if there is none
	Const bool       // the elements pointed to are const
	Align uint8      // bytes that the address must be a multiple of, where that is more than one element's
	Size  int        // bytes of the parameter itself
}

func (p Param) String() string {
	switch p.Kind {
	case Scalar:
		return p.Type.String()
	case Pointer:
		element := "void"
		if p.Type.Valid() {
			element = p.Type.String()
		}
		if p.Const {
			element = "const " + element
		}
		return element + "*"
	default:
		return fmt.Sprintf("%d bytes", p.Size)
	}
}

// KernelName returns the name that the source gives to the kernel with a symbol.
func KernelName(symbol string) string { return spell(symbol, demangle.NoParams) }

// spell demangles a symbol into C++ that is valid at the end of its source.
func spell(symbol string, options ...demangle.Option) string {
	return strings.ReplaceAll(demangle.Filter(symbol, options...), "(anonymous namespace)::", "")
}

// parameterList returns the "(float*, int)" of a mangled symbol, and "" for a plain one.
func parameterList(symbol string) string {
	return strings.TrimPrefix(strings.TrimPrefix(spell(symbol), "void "), KernelName(symbol))
}

// nameKernels fills in each kernel's name from its symbol, and orders them by it.
func nameKernels(kernels []Kernel) {
	uses := map[string]int{}
	for i, k := range kernels {
		kernels[i].Name = KernelName(k.Symbol)
		uses[kernels[i].Name]++
	}
	for i, k := range kernels {
		if uses[k.Name] > 1 {
			kernels[i].Name += parameterList(k.Symbol)
		}
	}
	slices.SortFunc(kernels, func(a, b Kernel) int { return strings.Compare(a.Name, b.Name) })
}

// restrictKeyword matches the demangler's spelling of __restrict__, which is C's.
var restrictKeyword = lazy.Regexp(`\* restrict\b`)

// address returns a C++ expression for the kernel, which picks it from among any overloads.
func (k Kernel) address() string {
	if list := parameterList(k.Symbol); list != "" {
		return fmt.Sprintf("static_cast<void (*)%s>(&::%s)", restrictKeyword().ReplaceAllString(list, "* __restrict__"), KernelName(k.Symbol))
	}
	return fmt.Sprintf("__muster::kernel(&::%s)", k.Symbol)
}

// Appendix starts whatever is appended to a source, and keeps it out of the user's line numbers.
const Appendix = "\n\n#line 1 \"" + appendixName + "\"\n"

const appendixName = "<muster>"

// signaturePrefix, and then a kernel's symbol, names the table that describes its parameters.
const signaturePrefix = "__muster_signature_"

// signatureProbe starts the appendix of the second pass. It defines a table, laid out by signature.h, for each kernel.
func signatureProbe(image *Image) string {
	var b strings.Builder
	b.WriteString(Appendix + "#include <__muster/hide.h>\n" + hideNames(image) + "#include <__muster/signature.h>\n")
	for _, k := range image.Kernels {
		fmt.Fprintf(&b, "extern \"C\" { __MUSTER_EXPORT __muster::signature<decltype(%s)> %s = {}; }\n",
			k.address(), signaturePrefix+k.Symbol)
	}
	return b.String()
}

// readSignatures fills in the kernels' parameters from the tables that signatureProbe defined.
func readSignatures(kernels []Kernel, tables map[string][]byte) error {
	const word = 8
	for i := range kernels {
		data, ok := tables[signaturePrefix+kernels[i].Symbol]
		if !ok {
			return fmt.Errorf("the compiler wrote no signature for %s", kernels[i].Name)
		}
		kernels[i].Params = nil
		for ; len(data) >= 2*word; data = data[word:] { // the last word only keeps the table from being empty
			kernels[i].Params = append(kernels[i].Params, Param{
				Kind: Kind(data[0]), Type: dtype.Type(data[1]), Const: data[2] != 0, Align: data[3],
				Size: int(binary.LittleEndian.Uint32(data[4:])),
			})
		}
	}
	return nil
}
