package fused

import (
	"fmt"
	"math"
	"strings"

	"github.com/muster-gpu/muster/collective/internal/reduce"
	"github.com/muster-gpu/muster/dtype"
)

const (
	entry       = "muster_reduce"
	vectorBytes = 16
)

// shape is what one kernel is specialised for.
type shape struct {
	elem             dtype.Type
	op               reduce.Op
	outputs, sources int
}

// program is PTX being written. Each result gets a new register, and the driver allocates them.
type program struct {
	shape
	text      strings.Builder
	registers int
}

func (s shape) argumentBytes() int { return 8 * (s.outputs + s.sources + 2) }

// source returns the PTX of a kernel whose one argument holds the outputs, the sources, the number
// of whole vectors, and the number of elements. What the vectors leave over goes one by one.
func (s shape) source() string {
	p := &program{shape: s}
	var pointers []string
	for offset := 0; offset < s.argumentBytes(); offset += 8 {
		pointers = append(pointers, p.do(64, "ld.param.u64", fmt.Sprintf("[argument+%d]", offset)))
	}
	vectors, count := pointers[len(pointers)-2], pointers[len(pointers)-1]
	threads := p.do(32, "mov.u32", "%ntid.x")
	thread := p.do(64, "mad.wide.u32", p.do(32, "mov.u32", "%ctaid.x"), threads, p.do(64, "cvt.u64.u32", p.do(32, "mov.u32", "%tid.x")))
	stride := p.do(64, "mul.wide.u32", p.do(32, "mov.u32", "%nctaid.x"), threads)

	lanes := vectorBytes / s.elem.Size()
	p.loop("vector", p.do(64, "mov.u64", thread), vectors, stride, pointers, lanes)
	p.loop("element", p.do(64, "mad.lo.u64", vectors, fmt.Sprint(lanes), thread), count, stride, pointers, 1)

	return fmt.Sprintf(".version 6.3\n.target sm_70\n.address_size 64\n.visible .entry %s(.param .align 8 .b8 argument[%d])\n{\n"+
		".reg .pred %%p<%[3]d>;\n.reg .b16 %%h<%[3]d>;\n.reg .b32 %%w<%[3]d>;\n.reg .b64 %%d<%[3]d>;\n%[4]sret;\n}\n",
		entry, s.argumentBytes(), p.registers, p.text.String())
}

func (p *program) emit(format string, operands ...any) {
	fmt.Fprintf(&p.text, format+"\n", operands...)
}

func (p *program) register(bits int) string {
	p.registers++
	return fmt.Sprintf("%%%s%d", map[int]string{1: "p", 16: "h", 32: "w", 64: "d"}[bits], p.registers-1)
}

// do emits an instruction and returns the register of its result.
func (p *program) do(bits int, instruction string, operands ...string) string {
	result := p.register(bits)
	p.emit("%s %s, %s;", instruction, result, strings.Join(operands, ", "))
	return result
}

// loop reduces lanes elements at a time, for each index up to end.
func (p *program) loop(name, index, end, stride string, pointers []string, lanes int) {
	size := lanes * p.elem.Size()
	access := map[int]string{1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[size]
	p.emit("next_%s:", name)
	p.emit("@%s bra done_%s;", p.do(1, "setp.ge.u64", index, end), name)
	address := func(pointer string) string { return p.do(64, "mad.lo.u64", index, fmt.Sprint(size), pointer) }

	values := make([][]string, lanes)
	for _, pointer := range pointers[p.outputs:][:p.sources] {
		words := make([]string, (size+3)/4)
		for i := range words {
			words[i] = p.register(32)
		}
		p.emit("ld.global.%s %s, [%s];", access, list(words), address(pointer))
		for lane := range values {
			values[lane] = append(values[lane], p.unpack(words, lane))
		}
	}
	var words []string
	for lane := range values {
		words = p.pack(words, lane, p.combine(values[lane]))
	}
	for _, pointer := range pointers[:p.outputs] {
		p.emit("st.global.%s [%s], %s;", access, address(pointer), list(words))
	}
	p.emit("add.u64 %s, %[1]s, %s;\nbra next_%s;\ndone_%[3]s:", index, stride, name)
}

func list(registers []string) string {
	if len(registers) == 1 {
		return registers[0]
	}
	return "{" + strings.Join(registers, ", ") + "}"
}

// width is the bits of the register that holds an element.
func (p *program) width() int { return max(32, 8*p.elem.Size()) }

// arithmetic is the PTX type in which elements are combined.
func (p *program) arithmetic() string {
	switch {
	case p.elem.IsFloat():
		return fmt.Sprintf(".f%d", p.width())
	case p.elem == dtype.Int8 || p.elem == dtype.Int32 || p.elem == dtype.Int64:
		return fmt.Sprintf(".s%d", p.width())
	}
	return fmt.Sprintf(".u%d", p.width())
}

// unpack widens one element of words into a register.
func (p *program) unpack(words []string, lane int) string {
	offset := lane * p.elem.Size()
	word, bit := words[offset/4], fmt.Sprint(offset%4*8)
	switch {
	case p.elem == dtype.Float16:
		return p.do(32, "cvt.f32.f16", p.do(16, "cvt.u16.u32", p.do(32, "shr.u32", word, bit)))
	case p.elem == dtype.BFloat16:
		return p.do(32, "shl.b32", p.do(32, "shr.u32", word, bit), "16")
	case p.elem.Size() == 1:
		return p.do(32, "bfe"+p.arithmetic(), word, bit, "8")
	case p.elem.Size() == 8:
		return p.do(64, "mov.b64", list(words[offset/4:][:2]))
	}
	return word
}

// pack narrows value, and adds it to words as their next element.
func (p *program) pack(words []string, lane int, value string) []string {
	switch {
	case p.elem == dtype.Float16:
		value = p.do(32, "cvt.u32.u16", p.do(16, "cvt.rn.f16.f32", value))
	case p.elem == dtype.BFloat16:
		// The instruction for this needs a newer GPU.
		bias := p.do(32, "add.u32", p.do(32, "bfe.u32", value, "16", "1"), "0x7fff")
		rounded := p.do(32, "shr.u32", p.do(32, "add.u32", value, bias), "16")
		value = p.do(32, "selp.b32", "0x7fc0", rounded, p.do(1, "setp.nan.f32", value, value))
	case p.elem.Size() == 8:
		halves := []string{p.register(32), p.register(32)}
		p.emit("mov.b64 %s, %s;", list(halves), value)
		return append(words, halves...)
	}
	offset := lane * p.elem.Size()
	if offset%4 == 0 {
		return append(words, value)
	}
	words[offset/4] = p.do(32, "bfi.b32", value, words[offset/4], fmt.Sprint(offset%4*8), fmt.Sprint(8*p.elem.Size()))
	return words
}

// combine gives the same bits as package reduce.
func (p *program) combine(values []string) string {
	bits, in, float := p.width(), p.arithmetic(), p.elem.IsFloat()
	switch {
	case p.op == reduce.Avg && float:
		return p.averageFloats(values)
	case p.op == reduce.Avg:
		return p.averageIntegers(values)
	case p.op == reduce.Sum && float:
		return p.fold(bits, "add.rn"+in, values)
	case p.op == reduce.Sum:
		return p.fold(bits, "add"+in, values)
	case p.op == reduce.Prod && float:
		return p.fold(bits, "mul.rn"+in, values)
	case p.op == reduce.Prod:
		return p.fold(bits, "mul.lo"+in, values)
	}
	total := values[0]
	for _, value := range values[1:] {
		extreme := p.do(bits, p.op.String()+in, total, value)
		if float { // The instruction drops a NaN, and a sum keeps it.
			extreme = p.do(bits, "selp"+in, p.do(bits, "add.rn"+in, total, value), extreme, p.do(1, "setp.nan"+in, total, value))
		}
		total = extreme
	}
	return total
}

func (p *program) fold(bits int, instruction string, values []string) string {
	total := values[0]
	for _, value := range values[1:] {
		total = p.do(bits, instruction, total, value)
	}
	return total
}

func (p *program) each(bits int, instruction string, values []string, more ...string) (results []string) {
	for _, value := range values {
		results = append(results, p.do(bits, instruction, append([]string{value}, more...)...))
	}
	return results
}

func (p *program) averageFloats(values []string) string {
	mean := func(bits int, values []string, scale float64) string {
		in, literal := ".rn.f64", func(x float64) string { return fmt.Sprintf("0d%016X", math.Float64bits(x)) }
		if bits == 32 {
			in, literal = ".rn.f32", func(x float64) string { return fmt.Sprintf("0f%08X", math.Float32bits(float32(x))) }
		}
		total := p.fold(bits, "add"+in, p.each(bits, "mul"+in, values, literal(scale)))
		return p.do(bits, "div"+in, total, literal(float64(len(values))*scale))
	}
	switch headroom := reduce.Headroom(len(values)); p.elem {
	case dtype.Float32:
		return p.do(32, "cvt.rn.f32.f64", mean(64, p.each(64, "cvt.f64.f32", values), 1))
	case dtype.Float64:
		plain := mean(64, values, 1)
		return p.do(64, "selp.f64", plain, mean(64, values, headroom), p.do(1, "testp.finite.f64", plain))
	default:
		return mean(32, values, headroom)
	}
}

// averageIntegers adds up quotients and remainders apart, neither of which can overflow.
func (p *program) averageIntegers(values []string) string {
	bits, in, count := p.width(), p.arithmetic(), fmt.Sprint(len(values))
	divide := func(values []string) (quotient, remainder string) {
		quotient = p.fold(bits, "add"+in, p.each(bits, "div"+in, values, count))
		return quotient, p.do(bits, "sub"+in, p.fold(bits, "add"+in, values), p.do(bits, "mul.lo"+in, quotient, count))
	}
	quotient, remainder := divide(values)
	carry, remainder := divide([]string{remainder})
	quotient = p.do(bits, "add"+in, quotient, carry)
	if in[1] == 'u' {
		return quotient
	}
	// A remainder of the other sign takes the quotient one step toward zero.
	down := p.do(1, "setp.lt.and"+in, remainder, "0", p.do(1, "setp.gt"+in, quotient, "0"))
	up := p.do(1, "setp.gt.and"+in, remainder, "0", p.do(1, "setp.lt"+in, quotient, "0"))
	return p.do(bits, "add"+in, quotient, p.do(bits, "selp"+in, "-1", p.do(bits, "selp"+in, "1", "0", up), down))
}
