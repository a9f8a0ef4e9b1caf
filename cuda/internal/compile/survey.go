package compile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"strings"

	"github.com/muster-gpu/muster/internal/lazy"
)

// kernelAlignment marks kernels in the first pass: the prelude turns __global__ into this
// alignment, the one mark that every compiler keeps on static and template functions alike.
const kernelAlignment = 2048

// constantAlignment marks __constant__ variables in the same way.
const constantAlignment = 1024

// objectInfo are what the unoptimised object file of the first pass tells about a source.
type objectInfo struct {
	kernels       []Kernel
	variables     []Variable
	needs         map[string]needs // by kernel symbol
	dynamicShared []string         // symbols of the extern __shared__ arrays
	filledShared  []string         // names of the __shared__ variables that have initial values
	constantBytes int
	byGCC         bool
}

// needs are what a kernel, or anything that it refers to, asks of a launch.
type needs struct {
	barriers      bool
	atomics       bool
	globals       bool // __device__ variables, which launches on other streams may update meanwhile
	dynamicShared bool
	staticShared  int // bytes
}

// survey reads an object file in which each function and variable has its own section.
func survey(object []byte) (*objectInfo, error) {
	file, err := elf.NewFile(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	symbols, err := file.Symbols()
	if err != nil {
		return nil, err
	}
	refers, err := references(file, symbols)
	if err != nil {
		return nil, err
	}
	found := &objectInfo{needs: map[string]needs{}}
	if comment := file.Section(".comment"); comment != nil {
		maker, _ := comment.Data()
		found.byGCC = bytes.Contains(maker, []byte("GCC"))
	}
	for _, symbol := range symbols {
		kind, section := elf.ST_TYPE(symbol.Info), sectionOf(file, symbol)
		if kind == elf.STT_OBJECT && section.Addralign == constantAlignment {
			found.constantBytes += int(symbol.Size)
		}
		switch {
		case isStaticShared(symbol) && section.Type == elf.SHT_PROGBITS:
			scopes := strings.Split(spell(symbol.Name), "::")
			found.filledShared = append(found.filledShared, scopes[len(scopes)-1])
		case kind == elf.STT_TLS && symbol.Section == elf.SHN_UNDEF:
			found.dynamicShared = append(found.dynamicShared, symbol.Name)
		case isVariable(file, symbol):
			found.variables = AppendVariable(found.variables, symbol.Name, int(symbol.Size))
		case kind == elf.STT_FUNC && section.Addralign == kernelAlignment && !strings.Contains(symbol.Name, "."):
			n := needsOf(file, refers, symbol)
			found.needs[symbol.Name] = n
			found.kernels = append(found.kernels, Kernel{Symbol: symbol.Name, MaxThreads: launchBound(file, symbol), Shared: n.staticShared})
		}
	}
	nameKernels(found.kernels)
	return found, nil
}

// launchBound counts the no-ops before a kernel in its section. The prelude turns __launch_bounds__(n) into n of
// them, because that attribute, unlike the name of a section, takes any constant expression and works in a template.
func launchBound(file *elf.File, kernel elf.Symbol) int {
	if file.Machine == elf.EM_AARCH64 {
		return int(kernel.Value) / 4
	}
	return int(kernel.Value)
}

// ownThreadLocal matches the thread-local variables of the prelude, and the compiler's guards.
var ownThreadLocal = lazy.Regexp(`^_ZL\d(threadIdx|blockIdx|blockDim|gridDim)$|__muster|^_ZGV|^__tls_guard`)

func isStaticShared(symbol elf.Symbol) bool {
	return elf.ST_TYPE(symbol.Info) == elf.STT_TLS && symbol.Section != elf.SHN_UNDEF && !ownThreadLocal().MatchString(symbol.Name)
}

// sectionOf returns an empty header for a symbol that is in no section.
func sectionOf(file *elf.File, symbol elf.Symbol) elf.SectionHeader {
	if int(symbol.Section) >= len(file.Sections) {
		return elf.SectionHeader{}
	}
	return file.Sections[symbol.Section].SectionHeader
}

// references returns the symbols that each section refers to.
func references(file *elf.File, symbols []elf.Symbol) (map[elf.SectionIndex][]elf.Symbol, error) {
	const relocationSize = 24
	refers := map[elf.SectionIndex][]elf.Symbol{}
	for _, section := range file.Sections {
		if section.Type != elf.SHT_RELA { //nolint:misspell // ELF's name
			continue
		}
		data, err := section.Data()
		if err != nil {
			return nil, err
		}
		from := elf.SectionIndex(section.Info)
		for ; len(data) >= relocationSize; data = data[relocationSize:] {
			if index := int(elf.R_SYM64(file.ByteOrder.Uint64(data[8:]))); index > 0 && index <= len(symbols) {
				refers[from] = append(refers[from], symbols[index-1])
			}
		}
	}
	return refers, nil
}

func needsOf(file *elf.File, refers map[elf.SectionIndex][]elf.Symbol, kernel elf.Symbol) needs {
	var n needs
	seen := map[elf.SectionIndex]bool{}
	for queue := []elf.Symbol{kernel}; len(queue) > 0; queue = queue[1:] {
		symbol := queue[0]
		n.barriers = n.barriers || symbol.Name == "__muster_barrier"
		n.atomics = n.atomics || strings.HasSuffix(symbol.Name, "__muster_alone")
		n.globals = n.globals || sectionOf(file, symbol).Flags&(elf.SHF_WRITE|elf.SHF_TLS) == elf.SHF_WRITE
		n.dynamicShared = n.dynamicShared || elf.ST_TYPE(symbol.Info) == elf.STT_TLS && symbol.Section == elf.SHN_UNDEF
		if !seen[symbol.Section] {
			if isStaticShared(symbol) {
				n.staticShared += int(symbol.Size)
			}
			seen[symbol.Section] = true
			queue = append(queue, refers[symbol.Section]...)
		}
	}
	return n
}

// entrySymbol names the muster_kernel, of abi.h, through which a kernel is launched.
func entrySymbol(kernelSymbol string) string { return "__muster_entry_" + kernelSymbol }

// entries returns the C++ that makes the kernels launchable.
func (f *objectInfo) entries() string {
	var b strings.Builder
	b.WriteString("#include <__muster/entry.h>\n")
	fmt.Fprintf(&b, "extern \"C\" { __MUSTER_EXPORT char %s; }\n", anchorSymbol)
	if len(f.dynamicShared) > 0 {
		b.WriteString("__MUSTER_DYNAMIC_SHARED\n")
	}
	for _, k := range f.kernels {
		n := f.needs[k.Symbol]
		shared := "nullptr"
		if n.dynamicShared {
			shared = "__muster_find_dynamic_shared"
		}
		fmt.Fprintf(&b, "static_assert(__muster::may_throw<decltype(%s)>::is(&::%s), \"a GPU does not allow noexcept on a kernel\");\n", k.address(), KernelName(k.Symbol))
		fmt.Fprintf(&b, "extern \"C\" { __MUSTER_EXPORT muster_kernel %s = __muster::entry<%s, %t, %t>(%t, %d, %s); }\n",
			entrySymbol(k.Symbol), k.address(), n.barriers, n.atomics, n.globals, n.staticShared, shared)
	}
	for _, symbol := range f.dynamicShared {
		fmt.Fprintf(&b, "__MUSTER_ALIAS_DYNAMIC_SHARED(%q)\n", symbol)
	}
	return b.String()
}

// addressProbes export the address of each variable. Otherwise the optimiser would
// take a static one that no kernel writes for a constant, and a caller could not set it.
func (f *objectInfo) addressProbes() []string {
	var probes []string
	for i, v := range f.variables {
		if !v.local() {
			probes = append(probes, fmt.Sprintf(`extern "C" { __MUSTER_EXPORT auto *__muster_address_%d = __builtin_addressof(::%s); }`, i, v.Name))
		}
	}
	return probes
}
