// What kernels use of the C library's headers and of CUDA's runtime headers.
#pragma once

typedef unsigned long size_t;
typedef unsigned int uint;
typedef unsigned short ushort;

#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-INT_MAX - 1)
#define INT_MAX 2147483647
#define UINT_MAX 4294967295U
#define LONG_MIN (-LONG_MAX - 1)
#define LONG_MAX 9223372036854775807L
#define ULONG_MAX 18446744073709551615UL
#define LLONG_MIN (-LLONG_MAX - 1)
#define LLONG_MAX 9223372036854775807LL
#define ULLONG_MAX 18446744073709551615ULL
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define SIZE_MAX ULONG_MAX
#define INT64_C(n) n##LL
#define UINT64_C(n) n##ULL
#define UINT32_C(n) n##U

#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define FLT_EPSILON 0x1p-23f
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_EPSILON 0x1p-52
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define NAN __builtin_bit_cast(float, 0x7fffffff)

#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)
#define M_1_PI 0.3183098861837907
#define M_2_PI (2 * M_1_PI)
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 (M_SQRT2 / 2)
#define CUDART_PI M_PI
#define CUDART_PI_F ((float)M_PI)
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F INFINITY
#define CUDART_NAN ((double)NAN)
#define CUDART_NAN_F NAN

// NVRTC has each function of <cmath> for float and for double, and finds sqrt(n) or pow(x, 2.0) with a float x ambiguous.
// Such calls become calls of doubles, as under nvcc. The templates are variadic so that any other template is preferred.
namespace __muster {
enum { is_integer = 1, is_float = 2, is_double = 4, is_other = 8 };
template <class T, class = void> struct number_kind { enum { value = is_other }; };
template <class T> struct number_kind<T, decltype(void(T() % 1))> { enum { value = __is_class(T) ? is_other : is_integer }; };
template <> struct number_kind<float> { enum { value = is_float }; };
template <> struct number_kind<double> { enum { value = is_double }; };

template <int Kinds> struct promoted {};
template <> struct promoted<is_integer> { using type = double; };
template <> struct promoted<is_float | is_double> { using type = double; };
template <class... T> struct kinds { enum { value = 0 }; };
template <class T, class... Rest> struct kinds<T, Rest...> { enum { value = (int)number_kind<T>::value | (int)kinds<Rest...>::value }; };

// An exponent that is not promoted to int fits pow(x, int) no better than pow(x, float).
template <class N> struct wide_exponent : promoted<number_kind<N>::value> {};
template <> struct wide_exponent<int> {};
}

#define __MUSTER_PROMOTING(R, name) \
  template <class... T, class D = typename __muster::promoted<__muster::kinds<T...>::value>::type> inline R name(T... x) { return name((D)x...); }
#define __MUSTER_REAL(a, b, c) __MUSTER_PROMOTING(double, a) __MUSTER_PROMOTING(double, b) __MUSTER_PROMOTING(double, c)

__MUSTER_REAL(sqrt, cbrt, fabs) __MUSTER_REAL(exp, exp2, exp10) __MUSTER_REAL(log, log2, log10) __MUSTER_REAL(expm1, log1p, logb)
__MUSTER_REAL(sin, cos, tan) __MUSTER_REAL(asin, acos, atan) __MUSTER_REAL(sinh, cosh, tanh) __MUSTER_REAL(asinh, acosh, atanh)
__MUSTER_REAL(erf, erfc, tgamma) __MUSTER_REAL(lgamma, j0, j1) __MUSTER_REAL(y0, y1, pow) __MUSTER_REAL(floor, ceil, trunc)
__MUSTER_REAL(round, rint, nearbyint) __MUSTER_REAL(atan2, hypot, fmod) __MUSTER_REAL(remainder, copysign, nextafter) __MUSTER_REAL(fdim, fmin, fmax)
__MUSTER_PROMOTING(int, ilogb) __MUSTER_PROMOTING(long, lrint) __MUSTER_PROMOTING(long, lround)
__MUSTER_PROMOTING(long long, llrint) __MUSTER_PROMOTING(long long, llround)

template <class N, class D = typename __muster::wide_exponent<decltype(+N())>::type> inline D pow(double x, N n) { return pow(x, (D)n); }
template <class N, class D = typename __muster::wide_exponent<decltype(+N())>::type> inline D pow(float x, N n) { return pow((D)x, (D)n); }

// NVRTC also has copysign for a float with a double, so an integer there would fit two of them.
#define __MUSTER_COPYSIGN(F) \
  template <class N, class = typename __muster::promoted<__muster::number_kind<N>::value>::type> inline F copysign(N n, F x) { return copysign((F)n, x); } \
  template <class N, class = typename __muster::promoted<__muster::number_kind<N>::value>::type> inline F copysign(F x, N n) { return copysign(x, (F)n); }
__MUSTER_COPYSIGN(float) __MUSTER_COPYSIGN(double)

namespace std {
using ::size_t;
using ::abs; using ::fabs; using ::fmin; using ::fmax; using ::fmod; using ::fma; using ::copysign;
using ::floor; using ::ceil; using ::round; using ::trunc; using ::rint; using ::isnan; using ::isinf; using ::isfinite;
using ::sqrt; using ::cbrt; using ::hypot; using ::pow; using ::exp; using ::exp2; using ::expm1; using ::erf; using ::erfc;
using ::log; using ::log2; using ::log10; using ::log1p; using ::sin; using ::cos; using ::tan;
using ::asin; using ::acos; using ::atan; using ::atan2; using ::sinh; using ::cosh; using ::tanh;
}
