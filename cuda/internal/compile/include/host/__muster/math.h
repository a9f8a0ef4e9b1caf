// CUDA's maths library, on top of the host's.
#pragma once

// These are the overloads that NVRTC has. Those for integers and mixed precisions are in standard.h.
#define __MUSTER_MATH_1(R, Rf, name)                                                \
  extern "C" R name(double) noexcept;                                               \
  extern "C" Rf name##f(float) noexcept;                                            \
  inline Rf name(float x) { return name##f(x); }
#define __MUSTER_UNARY(name) __MUSTER_MATH_1(double, float, name)
#define __MUSTER_BINARY(name)                                                       \
  extern "C" double name(double, double) noexcept;                                  \
  extern "C" float name##f(float, float) noexcept;                                  \
  inline float name(float x, float y) { return name##f(x, y); }
#define __MUSTER_WITH(name, Second, SecondF)                                        \
  extern "C" double name(double, Second) noexcept;                                  \
  extern "C" float name##f(float, SecondF) noexcept;                                \
  inline float name(float x, SecondF y) { return name##f(x, y); }

__MUSTER_UNARY(sqrt) __MUSTER_UNARY(cbrt) __MUSTER_UNARY(fabs)
__MUSTER_UNARY(exp) __MUSTER_UNARY(exp2) __MUSTER_UNARY(exp10) __MUSTER_UNARY(expm1)
__MUSTER_UNARY(log) __MUSTER_UNARY(log2) __MUSTER_UNARY(log10) __MUSTER_UNARY(log1p) __MUSTER_UNARY(logb)
__MUSTER_UNARY(sin) __MUSTER_UNARY(cos) __MUSTER_UNARY(tan) __MUSTER_UNARY(asin) __MUSTER_UNARY(acos) __MUSTER_UNARY(atan)
__MUSTER_UNARY(sinh) __MUSTER_UNARY(cosh) __MUSTER_UNARY(tanh) __MUSTER_UNARY(asinh) __MUSTER_UNARY(acosh) __MUSTER_UNARY(atanh)
__MUSTER_UNARY(erf) __MUSTER_UNARY(erfc) __MUSTER_UNARY(tgamma) __MUSTER_UNARY(lgamma)
__MUSTER_UNARY(j0) __MUSTER_UNARY(j1) __MUSTER_UNARY(y0) __MUSTER_UNARY(y1)
__MUSTER_UNARY(floor) __MUSTER_UNARY(ceil) __MUSTER_UNARY(trunc) __MUSTER_UNARY(round) __MUSTER_UNARY(rint) __MUSTER_UNARY(nearbyint)
__MUSTER_MATH_1(int, int, ilogb) __MUSTER_MATH_1(long, long, lrint) __MUSTER_MATH_1(long, long, lround)
__MUSTER_MATH_1(long long, long long, llrint) __MUSTER_MATH_1(long long, long long, llround)
__MUSTER_BINARY(pow) __MUSTER_BINARY(atan2) __MUSTER_BINARY(hypot) __MUSTER_BINARY(fmod) __MUSTER_BINARY(remainder)
__MUSTER_BINARY(fdim) __MUSTER_BINARY(copysign) __MUSTER_BINARY(nextafter)
__MUSTER_WITH(ldexp, int, int) __MUSTER_WITH(scalbn, int, int) __MUSTER_WITH(frexp, int *, int *) __MUSTER_WITH(modf, double *, float *)

extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
void sincos(double, double *, double *) noexcept;
void sincosf(float, float *, float *) noexcept;
double nan(const char *) noexcept;
float nanf(const char *) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
inline float pow(float x, int n) { return powf(x, n); }
inline double pow(double x, int n) { return pow(x, (double)n); }
inline long abs(long x) { return labs(x); }
inline long long abs(long long x) { return llabs(x); }

namespace __muster {

constexpr double pi = 3.141592653589793, sqrt2 = 1.4142135623730951;

// Reduces the argument first, so that whole numbers give exactly zero.
inline double sinpi(double x) {
  x = remainder(x, 2.0);
  return sin(pi * (fabs(x) > 0.5 ? copysign(1.0, x) - x : x));
}

// Newton's method on log erfc, which is concave, so that it converges from any start.
inline double erfcinv(double y) {
  if (y > 1) return -erfcinv(2 - y);
  if (!(y > 0)) return y == 0 ? __builtin_huge_val() : __builtin_nan("");
  double x = sqrt(-log(y));
  for (int i = 0; i < 8; i++) x += log(erfc(x) / y) * erfc(x) * sqrt(pi) / 2 / exp(-x * x);
  return x;
}

inline double erfinv(double y) {
  double x = copysign(erfcinv(1 - fabs(y)), y);
  return fabs(y) < 0.5 ? x - (erf(x) - y) * sqrt(pi) / 2 * exp(x * x) : x;  // 1 - y lost a small y's digits
}

}  // namespace __muster

// What CUDA adds to C's library.
#define __MUSTER_DERIVED(name, value)                         \
  inline double name(double x) { return value; }              \
  inline float name##f(float x) { return name((double)x); }   \
  inline float name(float x) { return name##f(x); }

__MUSTER_DERIVED(rsqrt, 1 / sqrt(x))
__MUSTER_DERIVED(rcbrt, 1 / cbrt(x))
__MUSTER_DERIVED(sinpi, __muster::sinpi(x))
__MUSTER_DERIVED(cospi, __muster::sinpi(0.5 - fabs(remainder(x, 2.0))))
__MUSTER_DERIVED(erfinv, __muster::erfinv(x))
__MUSTER_DERIVED(erfcinv, __muster::erfcinv(x))
__MUSTER_DERIVED(normcdf, erfc(-x / __muster::sqrt2) / 2)
__MUSTER_DERIVED(normcdfinv, -__muster::sqrt2 * erfcinv(2 * x))

#define __MUSTER_PER_PRECISION(T, f)                                                    \
  inline T abs(T x) { return fabs(x); }                                                 \
  inline bool isnan(T x) { return __builtin_isnan(x); }                                 \
  inline bool isinf(T x) { return __builtin_isinf(x); }                                 \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }                           \
  inline bool signbit(T x) { return __builtin_signbit(x); }                             \
  inline T rhypot##f(T x, T y) { return 1 / hypot(x, y); }                              \
  inline T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                   \
  inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }    \
  inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                 \
  inline void sincospi##f(T x, T *sine, T *cosine) { *sine = sinpi(x), *cosine = cospi(x); }

__MUSTER_PER_PRECISION(float, f)
__MUSTER_PER_PRECISION(double, )

namespace __muster {

// As on a GPU, -0 is less than +0.
template <class T> inline bool less(T a, T b) {
  if constexpr (T(0.5) == 0) return a < b;
  else return (a < b) | ((a == b) & (signbit(a) > signbit(b)));
}

}  // namespace __muster

// Where one operand is NaN, these return the other.
#define __MUSTER_MIN_MAX(R, A, B)                                                       \
  inline R min(A a, B b) { return __muster::less<R>(b, a) | (a != a) ? (R)b : (R)a; }   \
  inline R max(A a, B b) { return __muster::less<R>(a, b) | (a != a) ? (R)b : (R)a; }
#define __MUSTER_MIN_MAX_PAIR(Narrow, Wide)                                   \
  __MUSTER_MIN_MAX(Narrow, Narrow, Narrow) __MUSTER_MIN_MAX(Wide, Wide, Wide) \
  __MUSTER_MIN_MAX(Wide, Narrow, Wide) __MUSTER_MIN_MAX(Wide, Wide, Narrow)

__MUSTER_MIN_MAX_PAIR(int, unsigned)
__MUSTER_MIN_MAX_PAIR(long, unsigned long)
__MUSTER_MIN_MAX_PAIR(long long, unsigned long long)
__MUSTER_MIN_MAX_PAIR(float, double)

#define __MUSTER_FLOAT_EXTREME(name)                                       \
  inline float f##name##f(float x, float y) { return name(x, y); }         \
  inline float f##name(float x, float y) { return name(x, y); }            \
  inline double f##name(double x, double y) { return name(x, y); }

__MUSTER_FLOAT_EXTREME(min)
__MUSTER_FLOAT_EXTREME(max)

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
