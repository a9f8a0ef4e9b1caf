#include "textflag.h"

#define TABLE ·avx2Kernels
#define WIDTH 32
#define V0 Y0
#define V1 Y1
#define V2 Y2
#define V3 Y3
#define V4 Y4
#define V5 Y5
#define V6 Y6
#define V9 Y9
#define V10 Y10
#define V11 Y11
#define V12 Y12
#define V13 Y13
#define H0 X0
#define H1 X1
#define H2 X2
#define H3 X3

// AVX2 can only add 64-bit integers.
#define QUADWORD(name, type, op, INSTRUCTION)
#define WORDS(v, h) VEXTRACTI128 $1, v, X4; VPACKUSDW X4, h, h
#define SINGLES(v, h) VCVTPD2PSY v, h

#include "kernel_amd64.h"
