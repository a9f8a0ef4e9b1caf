package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/muster-gpu/muster/cuda/internal/compile"
)

// A register is 64 bits, which each instruction views as its own type.
const ptxPrelude = `#include <cuda_fp16.h>
typedef signed char s8; typedef short s16; typedef int s32; typedef long long s64;
typedef unsigned char u8, b8; typedef unsigned short u16, b16; typedef unsigned u32, b32; typedef unsigned long long u64, b64;
typedef __half f16; typedef float f32; typedef double f64; typedef bool pred;
template <int N> struct param { char bytes[N]; };
template <class T> T as(u64 r) { return __muster::bits<T>(r); }
template <class T> u64 raw(T x) { u64 r = 0; memcpy(&r, &x, sizeof x); return r; }
template <class T> auto wide(T x) { if constexpr (T(-1) < 0) return (s64)x; else return (u64)x; }
template <class T> T field(T x, int at, int n) { return T(x << (8 * sizeof x - at - n)) >> (8 * sizeof x - n); }
inline u32 insert(u32 x, u32 into, int at, int n) { u32 mask = ((1ull << n) - 1) << at; return into & ~mask | x << at & mask; }
`

// results gives each instruction's value, where A to D are its operands and T its type.
var results = map[string]string{
	"mov": "A", "cvta.to.global": "A", "neg": "T(-A)", "and": "T(A & B)", "or": "T(A | B)", "xor": "T(A ^ B)",
	"add": "T(A + B)", "sub": "T(A - B)", "mul": "T(A * B)", "div": "T(A / B)", "rem": "T(A % B)", "mad": "T(A * B + C)",
	"mul.wide": "wide(A) * B", "mad.wide": "wide(A) * B + #C", "min": "T(min(A, B))", "max": "T(max(A, B))",
	"shl": "T(A << #B)", "shr": "T(A >> #B)", "bfe": "field(A, #B, #C)", "bfi": "insert(A, B, C, D)", "selp": "(#C ? A : B)",
	"setp.eq": "A == B", "setp.ne": "A != B", "setp.lt": "A < B", "setp.le": "A <= B", "setp.gt": "A > B", "setp.ge": "A >= B",
	"setp.lt.and": "A < B && #C", "setp.gt.and": "A > B && #C", "setp.nan": "isnan(A) || isnan(B)", "testp.finite": "isfinite(A)",
}

var (
	ptxKernel      = regexp.MustCompile(`(?s)\.entry\s+(\w+)\s*\(([^)]*)\)\s*\{(.*?)\n\}`)
	ptxParamName   = regexp.MustCompile(`(\w+)\s*(?:\[\d+\])?\s*(?:,|$)`)
	ptxInstruction = regexp.MustCompile(`(?s)^\s*((?:[\w$]+:\s*)*)(?:@(!?%\w+)\s+)?([\w.]*)\s*(.*)$`)
	ptxOperand     = regexp.MustCompile(`\{[^}]*\}|[^,\s]+`)
	ptxRegister    = regexp.MustCompile(`%\w+`)
	ptxFloat       = regexp.MustCompile(`\b0[fd]([0-9A-F]{8,16})\b`)
	placeholder    = regexp.MustCompile(`#?\b[A-DT]\b`)
	ptxSpecial     = strings.NewReplacer("%tid.", "threadIdx.", "%ntid.", "blockDim.", "%ctaid.", "blockIdx.", "%nctaid.", "gridDim.")
)

// translate turns plain PTX, of arithmetic, branches and global memory, into CUDA C++.
func translate(ptx string) (compile.Source, error) {
	kernels, err := compile.PTXKernels([]byte(ptx))
	if err != nil {
		return compile.Source{}, err
	}
	params := map[string][]compile.Param{}
	for _, kernel := range kernels {
		params[kernel.Symbol] = kernel.Params
	}
	text := ptxPrelude
	for _, kernel := range ptxKernel.FindAllStringSubmatch(ptx, -1) {
		var declared []string
		for i, name := range ptxParamName.FindAllStringSubmatch(kernel[2], -1) {
			declared = append(declared, fmt.Sprintf("param<%d> %s", params[kernel[1]][i].Size, name[1]))
		}
		body, err := translateBody(kernel[3])
		if err != nil {
			return compile.Source{}, err
		}
		text += fmt.Sprintf("extern \"C\" __global__ void %s(%s) {\n%s}\n", kernel[1], strings.Join(declared, ", "), body)
	}
	return compile.Source{Text: text, Options: []string{"--fmad=false"}}, nil
}

func translateBody(body string) (string, error) {
	var declarations, statements strings.Builder
	declared := map[string]bool{}
	body = ptxRegister.ReplaceAllStringFunc(ptxSpecial.Replace(ptxFloat.ReplaceAllString(body, "0x$1")), func(register string) string {
		if !declared[register] {
			declared[register] = true
			fmt.Fprintf(&declarations, "u64 r_%s = 0;\n", register[1:])
		}
		return register
	})
	variables := strings.NewReplacer("%", "r_", "[", "", "]", "")
	for instruction := range strings.SplitSeq(body, ";") {
		parts := ptxInstruction.FindStringSubmatch(instruction)
		labels, guard, opcode := parts[1], variables.Replace(parts[2]), parts[3]
		statement, ok := translateInstruction(opcode, ptxOperand.FindAllString(variables.Replace(parts[4]), -1))
		if !ok {
			return "", fmt.Errorf("PTX instruction %s has no stand-in", opcode)
		}
		fmt.Fprintf(&statements, "%s if (%s) { %s; }\n", labels, cmp.Or(guard, "true"), statement)
	}
	return declarations.String() + statements.String(), nil
}

func translateInstruction(opcode string, operands []string) (string, bool) {
	words := strings.Split(strings.NewReplacer(".rn.", ".", ".lo.", ".").Replace(opcode), ".")
	name, kind := strings.Join(words[:len(words)-1], "."), words[len(words)-1]
	lanes := func(operand string) []string { return strings.Split(strings.Trim(operand, "{}"), ",") }
	eachLane := func(format, operand, address string) (statements string) {
		for i, lane := range lanes(operand) {
			statements += fmt.Sprintf(format, lane, fmt.Sprintf("((%s *)(%s))[%d]", kind, address, i))
		}
		return statements
	}
	switch {
	case opcode == "" || opcode == ".reg":
		return "", true
	case opcode == "ret":
		return "return", true
	case opcode == "bra":
		return "goto " + operands[0], true
	case name == "ld.param":
		return eachLane("%s = raw(%s);", operands[0], "(char *)&"+operands[1]), true
	case strings.HasPrefix(name, "ld.global"):
		return eachLane("%s = raw(%s);", operands[0], operands[1]), true
	case strings.HasPrefix(name, "st.global"):
		return eachLane("%[2]s = as<"+kind+">(%[1]s);", operands[1], operands[0]), true
	case opcode == "mov.b64" && len(lanes(operands[0])) == 2:
		return fmt.Sprintf("%s = (u32)%s, %s = %[2]s >> 32", lanes(operands[0])[0], operands[1], lanes(operands[0])[1]), true
	case opcode == "mov.b64" && len(lanes(operands[1])) == 2:
		return fmt.Sprintf("%s = %s | %s << 32", operands[0], lanes(operands[1])[0], lanes(operands[1])[1]), true
	case words[0] == "cvt" && len(words) == 3:
		return fmt.Sprintf("%s = raw((%s)as<%s>(%s))", operands[0], words[1], kind, operands[1]), true
	}
	result, ok := results[name]
	if !ok {
		return "", false
	}
	return operands[0] + " = raw(" + placeholder.ReplaceAllStringFunc(result, func(letter string) string {
		switch {
		case letter == "T":
			return kind
		case letter[0] == '#': // an operand that has a type of its own
			return operands[1+letter[1]-'A']
		}
		return fmt.Sprintf("as<%s>(%s)", kind, operands[1+letter[0]-'A'])
	}) + ")", true
}
