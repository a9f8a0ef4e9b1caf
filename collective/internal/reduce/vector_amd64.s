#include "textflag.h"

// runKernel fills the registers that kernel_amd64.h describes.
TEXT ·runKernel(SB), NOSPLIT, $0-57
	MOVQ  kernel+0(FP), R12
	MOVQ  dst+8(FP), DI
	MOVQ  echo+16(FP), DX
	MOVQ  sources+24(FP), R8
	MOVQ  count+32(FP), R10
	MOVQ  size+40(FP), CX
	MOVSS scale+48(FP), X12
	MOVSS divisor+52(FP), X13
	MOVB  bypass+56(FP), R11
	LEAQ  (R10)(R10*2), R9
	LEAQ  (R8)(R9*8), R9
	JMP   R12
