//go:build cgo

#include "call.h"

#define AS_SYMBOL(name, since, ...) {#name, since, 0},
driver_symbol muster_cuda_symbols[function_count] = {FUNCTIONS(AS_SYMBOL)};
