// Floating-point types narrower than float. Arithmetic is done in float and rounded back,
// which gives the correctly rounded result, as float has over twice their digits.
#pragma once

namespace __muster {

// A format has a sign, an exponent and a fraction. Largest holds the bits of its largest finite value.
template <class Bits, int Fraction, unsigned Largest, bool HasInfinity, bool Saturates> struct narrow {
  static constexpr unsigned sign = 1u << (8 * sizeof(Bits) - 1);
  static constexpr int bias = (sign >> Fraction) / 2 - 1;

  static Bits encode(double x) {
    if (x != x) return sign - 1;
    int exponent = max((int)(bits<unsigned long long>(x) >> 52 & 0x7ff) - 1023, 1 - bias);
    unsigned magnitude = Largest + 1;
    if (exponent <= bias + 1) magnitude = ((exponent + bias - 1) << Fraction) + (unsigned)rint(fabs(x) * power(Fraction - exponent));
    return min(magnitude, Largest + !Saturates) | (signbit(x) ? sign : 0);
  }

  static float decode(Bits value) {
    unsigned magnitude = value & (sign - 1);
    int exponent = max((int)(magnitude >> Fraction), 1);
    float x = (magnitude - ((exponent - 1) << Fraction)) * power(exponent - bias - Fraction);
    if (magnitude > Largest) x = HasInfinity && magnitude == Largest + 1 ? INFINITY : NAN;
    return value & sign ? -x : x;
  }

  static double power(int exponent) { return bits<double>((unsigned long long)(exponent + 1023) << 52); }
};

}  // namespace __muster

#define __MUSTER_NARROW_OPERATOR(T, op)                                \
  inline T operator op(T a, T b) { return (float)a op (float)b; }      \
  inline T &operator op##=(T &a, T b) { return a = a op b; }

// The types and functions that cuda_fp16.h and cuda_bf16.h have in common.
#define __MUSTER_NARROW_16(T, Pair, name, pair, ...)                                             \
  struct T {                                                                                     \
    using format = __muster::narrow<unsigned short, __VA_ARGS__, true, false>;                   \
    unsigned short __x;                                                                          \
    T() = default;                                                                               \
    T(double x) : __x(format::encode(x)) {}                                                      \
    operator float() const { return format::decode(__x); }                                       \
  };                                                                                             \
  struct alignas(4) Pair { T x, y; };                                                            \
  __MUSTER_NARROW_OPERATOR(T, +) __MUSTER_NARROW_OPERATOR(T, -)                                  \
  __MUSTER_NARROW_OPERATOR(T, *) __MUSTER_NARROW_OPERATOR(T, /)                                  \
  inline T operator-(T a) { return -(float)a; }                                                  \
  inline T __float2##name(float x) { return x; }                                                 \
  inline T __float2##name##_rn(float x) { return x; }                                            \
  inline T __double2##name(double x) { return x; }                                               \
  inline T __int2##name##_rn(int x) { return x; }                                                \
  inline float __##name##2float(T x) { return x; }                                               \
  inline unsigned short __##name##_as_ushort(T x) { return x.__x; }                              \
  inline T __ushort_as_##name(unsigned short x) { return __muster::bits<T>(x); }                 \
  inline T __hadd(T a, T b) { return a + b; }                                                    \
  inline T __hsub(T a, T b) { return a - b; }                                                    \
  inline T __hmul(T a, T b) { return a * b; }                                                    \
  inline T __hdiv(T a, T b) { return a / b; }                                                    \
  inline T __hfma(T a, T b, T c) { return fma((double)a, (double)b, (double)c); }                \
  inline T __hneg(T a) { return -a; }                                                            \
  inline T __habs(T a) { return fabsf(a); }                                                      \
  inline T __hmin(T a, T b) { return fminf(a, b); }                                              \
  inline T __hmax(T a, T b) { return fmaxf(a, b); }                                              \
  inline bool __heq(T a, T b) { return a == b; }                                                 \
  inline bool __hlt(T a, T b) { return a < b; }                                                  \
  inline bool __hle(T a, T b) { return a <= b; }                                                 \
  inline bool __hgt(T a, T b) { return a > b; }                                                  \
  inline bool __hge(T a, T b) { return a >= b; }                                                 \
  inline bool __hisnan(T a) { return a != a; }                                                   \
  inline T hsqrt(T a) { return sqrtf(a); }                                                       \
  inline T hexp(T a) { return expf(a); }                                                         \
  inline T hlog(T a) { return logf(a); }                                                         \
  inline Pair make_##pair(T x, T y) { return {x, y}; }                                           \
  inline Pair __floats2##pair##_rn(float x, float y) { return {x, y}; }                          \
  inline Pair __float2##pair##_rn(float x) { return {x, x}; }                                    \
  inline Pair __float22##pair##_rn(float2 v) { return {v.x, v.y}; }                              \
  inline float2 __##pair##2float2(Pair v) { return {v.x, v.y}; }                                 \
  inline float __low2float(Pair v) { return v.x; }                                               \
  inline float __high2float(Pair v) { return v.y; }                                              \
  inline Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }                       \
  inline Pair operator-(Pair a, Pair b) { return {a.x - b.x, a.y - b.y}; }                       \
  inline Pair operator*(Pair a, Pair b) { return {a.x * b.x, a.y * b.y}; }                       \
  inline Pair __hadd2(Pair a, Pair b) { return a + b; }                                          \
  inline Pair __hsub2(Pair a, Pair b) { return a - b; }                                          \
  inline Pair __hmul2(Pair a, Pair b) { return a * b; }                                          \
  inline Pair __hfma2(Pair a, Pair b, Pair c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
