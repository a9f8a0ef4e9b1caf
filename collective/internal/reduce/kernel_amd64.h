// One loop serves every type, reduction and instruction set. The file that includes this
// names its whole vector registers V0 to V13, their lower halves H0 to H3, and their WIDTH.
//
//	DI, DX   dst, and echo or zero       CX, AX    bytes in all, and bytes done
//	R8, R9   the sources' slices, from and to      R10  how many there are
//	V0-V3    totals                      V4-V6     scratch
//	V12, V13 an average's scale and divisor        V9-V11  constants
//	R11      whether dst bypasses the cache

// A format reads elements into accumulators, packs those, and writes them.
#define READ(at, v) VMOVUPS at, v
#define KEEP(v, h)
#define WRITE(MOVE, v, h, at) MOVE v, at
#define WRITE_HALF(MOVE, v, h, at) MOVE h, at

#define READ_F16(at, v) VCVTPH2PS at, v
#define PACK_F16(v, h) VCVTPS2PH $0, v, h

#define READ_BF16(at, v) VPMOVZXWD at, v; VPSLLD $16, v, v

// Rounds to nearest, ties to even. A NaN made from bfloat16s has no low bits to carry.
#define PACK_BF16(v, h) \
	VPSRLD $16, v, V4; VANDPS V9, V4, V4; VPADDD V10, v, v; VPADDD V4, v, v; VPSRLD $16, v, v; WORDS(v, h)

#define READ_F16_AVG(at, v) READ_F16(at, v); VMULPS V12, v, v
#define PACK_F16_AVG(v, h) VDIVPS V13, v, v; PACK_F16(v, h)
#define READ_BF16_AVG(at, v) READ_BF16(at, v); VMULPS V12, v, v
#define PACK_BF16_AVG(v, h) VDIVPS V13, v, v; PACK_BF16(v, h)
#define READ_F32_AVG(at, v) VCVTPS2PD at, v
#define PACK_F32_AVG(v, h) VDIVPD V13, v, v; SINGLES(v, h)

// The processor's min and max return their second operand for a NaN or two zeros.
// Taking both orders and merging the bits lets a NaN win, and puts -0 below +0.
#define LEAST(MIN, x, y, total) MIN x, y, V5; MIN y, x, total; VORPS V5, total, total
#define GREATEST(MAX, x, y, total) \
	MAX x, y, V5; MAX y, x, total; VXORPS V5, total, V6; VANDPS V11, V6, V6; VORPS V5, total, total; VXORPS V6, total, total

#define FOLD(INSTRUCTION, total) INSTRUCTION V4, total, total
#define FOLD_MIN(INSTRUCTION, total) LEAST(INSTRUCTION, V4, total, total)
#define FOLD_MAX(INSTRUCTION, total) GREATEST(INSTRUCTION, V4, total, total)

#define SPREAD(value, x, v) MOVQ $value, BX; VMOVQ BX, x; VPBROADCASTQ x, v
#define NO_SETUP
#define SETUP_SINGLES \
	SPREAD(0x0000000100000001, X9, V9); SPREAD(0x00007fff00007fff, X10, V10); SPREAD(0x8000000080000000, X11, V11); \
	VBROADCASTSS X12, V12; VBROADCASTSS X13, V13
#define SETUP_DOUBLES \
	SPREAD(0x8000000000000000, X11, V11); VCVTSI2SDQ R10, X13, X13; VBROADCASTSD X13, V13

#define AT(base, index, step) (index*(step))(base)(AX*1)
#define STORE_ALL(STORE, MOVE, base, step) \
	STORE(MOVE, V0, H0, AT(base, 0, step)); STORE(MOVE, V1, H1, AT(base, 1, step)); \
	STORE(MOVE, V2, H2, AT(base, 2, step)); STORE(MOVE, V3, H3, AT(base, 3, step))

#define KERNEL(name, type, op, step, SETUP, LOAD, COMBINE, INSTRUCTION, PACK, STORE) \
DATA TABLE+((type*8+op)*8)(SB)/8, $name<>(SB); \
TEXT name<>(SB), NOSPLIT|NOFRAME, $0; \
	SETUP; \
	XORL AX, AX; \
first: \
	MOVQ (R8), SI; \
	LOAD(AT(SI, 0, step), V0); LOAD(AT(SI, 1, step), V1); LOAD(AT(SI, 2, step), V2); LOAD(AT(SI, 3, step), V3); \
	LEAQ 24(R8), BX; \
	CMPQ BX, R9; \
	JEQ  store; \
next: \
	MOVQ (BX), SI; \
	LOAD(AT(SI, 0, step), V4); COMBINE(INSTRUCTION, V0); \
	LOAD(AT(SI, 1, step), V4); COMBINE(INSTRUCTION, V1); \
	LOAD(AT(SI, 2, step), V4); COMBINE(INSTRUCTION, V2); \
	LOAD(AT(SI, 3, step), V4); COMBINE(INSTRUCTION, V3); \
	ADDQ $24, BX; \
	CMPQ BX, R9; \
	JNE  next; \
store: \
	PACK(V0, H0); PACK(V1, H1); PACK(V2, H2); PACK(V3, H3); \
	TESTB R11, R11; \
	JNZ  bypass; \
	STORE_ALL(STORE, VMOVUPS, DI, step); \
	JMP  echo; \
bypass: \
	STORE_ALL(STORE, VMOVNTPS, DI, step); \
echo: \
	TESTQ DX, DX; \
	JZ   stored; \
	STORE_ALL(STORE, VMOVUPS, DX, step); \
stored: \
	ADDQ $(4*(step)), AX; \
	CMPQ AX, CX; \
	JB   first; \
	SFENCE; \
	VZEROUPPER; \
	RET

#define INTEGER(name, type, op, INSTRUCTION) \
	KERNEL(name, type, op, WIDTH, NO_SETUP, READ, FOLD, INSTRUCTION, KEEP, WRITE)
#define FLOAT(name, type, op, SETUP, COMBINE, INSTRUCTION) \
	KERNEL(name, type, op, WIDTH, SETUP, READ, COMBINE, INSTRUCTION, KEEP, WRITE)
#define NARROW(name, type, op, LOAD, COMBINE, INSTRUCTION, PACK) \
	KERNEL(name, type, op, WIDTH/2, SETUP_SINGLES, LOAD, COMBINE, INSTRUCTION, PACK, WRITE_HALF)

// The numbers of dtype.Type and of Op. The assembler wants the table filled in order.
#define INT8 1
#define UINT8 2
#define INT32 3
#define UINT32 4
#define INT64 5
#define UINT64 6
#define F16 7
#define BF16 8
#define F32 9
#define F64 10
#define SUM 1
#define PROD 2
#define LOW 3
#define HIGH 4
#define AVG 5

INTEGER(sumInt8, INT8, SUM, VPADDB)
INTEGER(minInt8, INT8, LOW, VPMINSB)
INTEGER(maxInt8, INT8, HIGH, VPMAXSB)
INTEGER(sumUint8, UINT8, SUM, VPADDB)
INTEGER(minUint8, UINT8, LOW, VPMINUB)
INTEGER(maxUint8, UINT8, HIGH, VPMAXUB)
INTEGER(sumInt32, INT32, SUM, VPADDD)
INTEGER(prodInt32, INT32, PROD, VPMULLD)
INTEGER(minInt32, INT32, LOW, VPMINSD)
INTEGER(maxInt32, INT32, HIGH, VPMAXSD)
INTEGER(sumUint32, UINT32, SUM, VPADDD)
INTEGER(prodUint32, UINT32, PROD, VPMULLD)
INTEGER(minUint32, UINT32, LOW, VPMINUD)
INTEGER(maxUint32, UINT32, HIGH, VPMAXUD)
INTEGER(sumInt64, INT64, SUM, VPADDQ)
QUADWORD(prodInt64, INT64, PROD, VPMULLQ)
QUADWORD(minInt64, INT64, LOW, VPMINSQ)
QUADWORD(maxInt64, INT64, HIGH, VPMAXSQ)
INTEGER(sumUint64, UINT64, SUM, VPADDQ)
QUADWORD(prodUint64, UINT64, PROD, VPMULLQ)
QUADWORD(minUint64, UINT64, LOW, VPMINUQ)
QUADWORD(maxUint64, UINT64, HIGH, VPMAXUQ)

NARROW(sumF16, F16, SUM, READ_F16, FOLD, VADDPS, PACK_F16)
NARROW(prodF16, F16, PROD, READ_F16, FOLD, VMULPS, PACK_F16)
NARROW(minF16, F16, LOW, READ_F16, FOLD_MIN, VMINPS, PACK_F16)
NARROW(maxF16, F16, HIGH, READ_F16, FOLD_MAX, VMAXPS, PACK_F16)
NARROW(avgF16, F16, AVG, READ_F16_AVG, FOLD, VADDPS, PACK_F16_AVG)
NARROW(sumBF16, BF16, SUM, READ_BF16, FOLD, VADDPS, PACK_BF16)
NARROW(prodBF16, BF16, PROD, READ_BF16, FOLD, VMULPS, PACK_BF16)
NARROW(minBF16, BF16, LOW, READ_BF16, FOLD_MIN, VMINPS, PACK_BF16)
NARROW(maxBF16, BF16, HIGH, READ_BF16, FOLD_MAX, VMAXPS, PACK_BF16)
NARROW(avgBF16, BF16, AVG, READ_BF16_AVG, FOLD, VADDPS, PACK_BF16_AVG)

FLOAT(sumF32, F32, SUM, NO_SETUP, FOLD, VADDPS)
FLOAT(prodF32, F32, PROD, NO_SETUP, FOLD, VMULPS)
FLOAT(minF32, F32, LOW, NO_SETUP, FOLD_MIN, VMINPS)
FLOAT(maxF32, F32, HIGH, SETUP_SINGLES, FOLD_MAX, VMAXPS)
KERNEL(avgF32, F32, AVG, WIDTH/2, SETUP_DOUBLES, READ_F32_AVG, FOLD, VADDPD, PACK_F32_AVG, WRITE_HALF)
FLOAT(sumF64, F64, SUM, NO_SETUP, FOLD, VADDPD)
FLOAT(prodF64, F64, PROD, NO_SETUP, FOLD, VMULPD)
FLOAT(minF64, F64, LOW, NO_SETUP, FOLD_MIN, VMINPD)
FLOAT(maxF64, F64, HIGH, SETUP_DOUBLES, FOLD_MAX, VMAXPD)

GLOBL TABLE(SB), RODATA|NOPTR, $1024
