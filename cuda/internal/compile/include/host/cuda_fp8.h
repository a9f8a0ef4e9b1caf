#pragma once
#include <__muster/hide.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define __MUSTER_NARROW_8(T, ...)                                       \
  struct T {                                                            \
    using format = __muster::narrow<unsigned char, __VA_ARGS__, true>;  \
    unsigned char __x;                                                  \
    T() = default;                                                      \
    explicit T(double x) : __x(format::encode(x)) {}                    \
    explicit operator float() const { return format::decode(__x); }     \
    explicit operator double() const { return format::decode(__x); }    \
  };

__MUSTER_NARROW_8(__nv_fp8_e4m3, 3, 0x7e, false)
__MUSTER_NARROW_8(__nv_fp8_e5m2, 2, 0x7b, true)

#include <__muster/restore.h>
