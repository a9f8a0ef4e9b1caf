// Precedes every source that is compiled for CPUs, and declares the CUDA language.
// What it leaves out on purpose is listed in diagnostics.go.
#pragma once

#include <__muster/hide.h>
#include <__muster/abi.h>

#define __CUDACC__ 1
#define __MUSTER_EXPORT __attribute__((visibility("default")))

#ifdef __MUSTER_SURVEY
#define __global__ __attribute__((used, aligned(2048)))  // the marks that survey.go looks for
#define __constant__ __attribute__((aligned(1024)))
#else
#define __global__ __attribute__((always_inline))  // into the loop over a block's threads
#define __constant__
#endif
#define __device__
#define __host__
#define __managed__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__
#define __noinline__ __attribute__((noinline))
#define __align__(n) __attribute__((aligned(n)))
// Clang takes no template parameter in this attribute, and GCC crashes on a bare name, hence the sum.
#if defined(__MUSTER_SURVEY) && !defined(__clang__)
#define __launch_bounds__(...) __attribute__((patchable_function_entry(__muster::first(__VA_ARGS__) + 0, __muster::first(__VA_ARGS__) + 0)))
#else
#define __launch_bounds__(...)
#endif
#define __maxnreg__(n)
#define __builtin_assume(condition) ((void)0)
#if __cplusplus < 202002L
#define no_unique_address __muster_ignored  // as NVRTC ignores it, so that structs have the same size
#endif
#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)

#include <__muster/vector.h>

namespace __muster {
constexpr int first(int threads, int = 0, int = 0) { return threads; }
}

// The compiler knows that no pointer leads to a static variable whose address
// is never taken, so it keeps these in registers.
static thread_local uint3 threadIdx, blockIdx;
static thread_local dim3 blockDim, gridDim;
static thread_local bool __muster_alone;
static thread_local const muster_block *__muster_block;
constexpr int warpSize = 32;

extern "C" {
void *malloc(unsigned long) noexcept;
void free(void *) noexcept;
void *memcpy(void *, const void *, unsigned long) noexcept;
void *memset(void *, int, unsigned long) noexcept;
int vdprintf(int, const char *, __builtin_va_list);

// survey.go looks for this name among what a kernel refers to.
inline int __muster_barrier(int predicate) {
  uint3 thread = threadIdx;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  int votes = __muster_block->barrier(__muster_block, predicate);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  threadIdx = thread;
  return votes;
}
}

inline void *operator new(unsigned long, void *place) noexcept { return place; }

inline void __syncthreads() { __muster_barrier(0); }
inline int __syncthreads_count(int predicate) { return __muster_barrier(predicate); }
inline int __syncthreads_or(int predicate) { return __muster_barrier(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __muster_barrier(!predicate) == 0; }
inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

[[noreturn]] inline void __muster_fail(const char *cause) {
  __muster_block->fail(__muster_block, cause);
  __builtin_unreachable();
}
[[noreturn]] inline void __trap() { __muster_fail("__trap was called"); }

#define __MUSTER_QUOTE(text) #text
#define __MUSTER_LINE(line) __MUSTER_QUOTE(line)
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) \
  ((__VA_ARGS__) ? (void)0 : __muster_fail("assertion `" #__VA_ARGS__ "` failed at " __FILE__ ":" __MUSTER_LINE(__LINE__)))
#endif

// Unbuffered, so that what a kernel printed before it crashed is not lost.
__attribute__((format(printf, 1, 2))) inline int printf(const char *format, ...) {
  __builtin_va_list values;
  __builtin_va_start(values, format);
  int written = vdprintf(1, format, values);
  __builtin_va_end(values);
  return written;
}

#include <__muster/math.h>
#include <__muster/intrinsics.h>
#include <__muster/atomic.h>
#include <__muster/standard.h>

// All the extern __shared__ arrays are names for one.
#define __MUSTER_DYNAMIC_SHARED                                                                                              \
  extern "C" { __attribute__((used, aligned(4096))) thread_local char __muster_dynamic_shared[muster_dynamic_shared_room]; } \
  static char *__muster_find_dynamic_shared() { return __muster_dynamic_shared; }
#define __MUSTER_ALIAS_DYNAMIC_SHARED(symbol) __asm__(".set \"" symbol "\", __muster_dynamic_shared");

// Inline PTX would otherwise reach the host's assembler, whose complaints name no line.
#pragma GCC poison asm __asm __asm__

#include <__muster/restore.h>
