package compile

import (
	"bytes"
	"debug/elf"
	"fmt"
	"strings"
)

// kernelAlignment marks kernels in the first pass: the prelude turns __global__ into this
// alignment, the one mark that every compiler keeps on static and template functions alike.
const kernelAlignment = 2048

// findings are what the unoptimised object file of the first pass tells about a source.
type findings struct {
	kernels       []Kernel
	needs         map[string]needs // by kernel symbol
	dynamicShared []string         // symbols of the extern __shared__ arrays
	byGCC         bool
}

// needs are what a kernel, or anything that it refers to, asks of a launch.
type needs struct {
	barriers bool
	atomics  bool
	globals  bool // __device__ variables, which launches on other streams may update meanwhile
}

// survey reads an object file in which each function and variable has its own section.
func survey(object []byte) (*findings, error) {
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
	found := &findings{needs: map[string]needs{}}
	if comment := file.Section(".comment"); comment != nil {
		maker, _ := comment.Data()
		found.byGCC = bytes.Contains(maker, []byte("GCC"))
	}
	for _, symbol := range symbols {
		switch kind := elf.ST_TYPE(symbol.Info); {
		case kind == elf.STT_TLS && symbol.Section == elf.SHN_UNDEF:
			found.dynamicShared = append(found.dynamicShared, symbol.Name)
		case kind == elf.STT_FUNC && sectionOf(file, symbol).Addralign == kernelAlignment && !strings.Contains(symbol.Name, "."):
			found.kernels = append(found.kernels, Kernel{Symbol: symbol.Name})
			found.needs[symbol.Name] = needsOf(file, refers, symbol)
		}
	}
	nameKernels(found.kernels)
	return found, nil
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
		if !seen[symbol.Section] {
			seen[symbol.Section] = true
			queue = append(queue, refers[symbol.Section]...)
		}
	}
	return n
}

// entrySymbol names the muster_kernel, of abi.h, through which a kernel is launched.
func entrySymbol(kernelSymbol string) string { return "__muster_entry_" + kernelSymbol }

// entries returns the C++ that makes the kernels launchable.
func (f *findings) entries() string {
	var b strings.Builder
	b.WriteString("#include <__muster/entry.h>\n")
	for _, k := range f.kernels {
		n := f.needs[k.Symbol]
		fmt.Fprintf(&b, "extern \"C\" { __MUSTER_EXPORT muster_kernel %s = __muster::entry<%s, %t, %t>(%t); }\n",
			entrySymbol(k.Symbol), k.address(), n.barriers, n.atomics, n.globals)
	}
	if len(f.dynamicShared) > 0 {
		b.WriteString("__MUSTER_DYNAMIC_SHARED\n")
	}
	for _, symbol := range f.dynamicShared {
		fmt.Fprintf(&b, "__MUSTER_ALIAS_DYNAMIC_SHARED(%q)\n", symbol)
	}
	return b.String()
}

// elfVariable returns the initial value of a variable that a shared library exports.
func elfVariable(library []byte, name string) ([]byte, error) {
	file, err := elf.NewFile(bytes.NewReader(library))
	if err != nil {
		return nil, err
	}
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	for _, symbol := range symbols {
		if section := sectionOf(file, symbol); symbol.Name == name && section.Type == elf.SHT_PROGBITS {
			data := make([]byte, symbol.Size)
			_, err := file.Sections[symbol.Section].ReadAt(data, int64(symbol.Value-section.Addr))
			return data, err
		}
	}
	return nil, fmt.Errorf("the library has no variable %s", name)
}
