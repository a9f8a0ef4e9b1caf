#include "textflag.h"

#define TABLE ·avx512Kernels
#define WIDTH 64
#define V0 Z0
#define V1 Z1
#define V2 Z2
#define V3 Z3
#define V4 Z4
#define V5 Z5
#define V6 Z6
#define V9 Z9
#define V10 Z10
#define V11 Z11
#define V12 Z12
#define V13 Z13
#define H0 Y0
#define H1 Y1
#define H2 Y2
#define H3 Y3

#define QUADWORD(name, type, op, INSTRUCTION) INTEGER(name, type, op, INSTRUCTION)
#define WORDS(v, h) VPMOVDW v, h
#define SINGLES(v, h) VCVTPD2PS v, h

#include "kernel_amd64.h"
