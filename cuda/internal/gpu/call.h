// For each function cuName of api.h, in_cuName(context, ...) makes the context current
// and calls it. Goroutines change threads between calls from Go, but never within one.
#pragma once
#include "api.h"

#define AS_INDEX(name, ...) index_##name,
enum { FUNCTIONS(AS_INDEX) function_count };

typedef struct {
  const char *name;
  int since;
  void *address;
} driver_symbol;

extern driver_symbol muster_cuda_symbols[function_count];

// A function that the driver lacks returns this plus the release that has it.
enum { result_too_old = 1 << 20 };

static inline CUresult enter(CUcontext context) {
  return context ? ((CUresult (*)(CUcontext))muster_cuda_symbols[index_cuCtxSetCurrent].address)(context) : 0;
}

#define SPREAD(...) __VA_ARGS__
#define AS_WRAPPER(name, since, parameters, arguments)                     \
  static inline CUresult in_##name(CUcontext context, SPREAD parameters) { \
    CUresult(*call) parameters = muster_cuda_symbols[index_##name].address; \
    if (!call) return result_too_old + since;                              \
    CUresult entered = enter(context);                                     \
    return entered ? entered : call arguments;                             \
  }
FUNCTIONS(AS_WRAPPER)
