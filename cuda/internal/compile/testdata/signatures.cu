#include <cstdint>
#include <cuda_runtime.h>

#include "inc/real.h"

#define DEFINE_FILL(name, T) extern "C" __global__ void name(T *out, T value) { *out = value; }
DEFINE_FILL(from_macro, uint32_t)

struct Box { double low[3]; char tag; };
enum class Mode : unsigned char { fast, exact };

/* __global__ void commented(int) {} */
#if 0
__global__ void disabled(int) {}
#endif

extern "C" __global__ void none() {}
extern "C" __global__ void __launch_bounds__(128) pointers(const real *__restrict__ a, volatile int64_t *b, const void *c,
                                                          float4 *d, Box *e, const int (*f)[3], float **g) {}
__global__ void scalars(char a, bool b, short c, size_t d, long long e, const float f, Mode g, Box h, float2 i) {}
static __global__ void hidden(int *out) { *out = 1; }
namespace { __global__ void nameless(int *out) { *out = 2; } }
namespace outer { namespace inner { __global__ void nested(const Box *) {} } }

__global__ void twice(int *) {}
__global__ void twice(float *) {}
__global__ void max(const float *) {}

template <class T, int N> __global__ void scale(T *x, T by) { x[0] *= by * N; }
template __global__ void scale<float, 2>(float *, float);

__device__ int helper(int x) { return x; }
