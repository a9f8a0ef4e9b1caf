// CUDA's vector types, with the sizes and alignments that they have on a GPU.
#pragma once

#define __MUSTER_VECTORS(name, T)                                                       \
  struct name##1 { T x; };                                                              \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                    \
  struct name##3 { T x, y, z; };                                                        \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };         \
  constexpr name##1 make_##name##1(T x) { return {x}; }                                 \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

__MUSTER_VECTORS(char, signed char)
__MUSTER_VECTORS(uchar, unsigned char)
__MUSTER_VECTORS(short, short)
__MUSTER_VECTORS(ushort, unsigned short)
__MUSTER_VECTORS(int, int)
__MUSTER_VECTORS(uint, unsigned)
__MUSTER_VECTORS(long, long)
__MUSTER_VECTORS(ulong, unsigned long)
__MUSTER_VECTORS(longlong, long long)
__MUSTER_VECTORS(ulonglong, unsigned long long)
__MUSTER_VECTORS(float, float)
__MUSTER_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
