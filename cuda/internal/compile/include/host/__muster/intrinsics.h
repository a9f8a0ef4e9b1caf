// CUDA's intrinsics. The fast, approximate ones are exact here.
#pragma once

namespace __muster {

template <class To, class From> inline To bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Converts as a GPU does, where a value out of range saturates.
template <class To> inline To saturate(double x) {
  constexpr bool is_signed = To(-1) < 0;
  constexpr To highest = To(~0ull >> (64 - 8 * sizeof(To) + is_signed)), lowest = is_signed ? -highest - 1 : 0;
  return x != x ? 0 : x >= (double)highest ? highest : x <= (double)lowest ? lowest : (To)x;
}

// Keeps a result from being fused into a multiply-add.
template <class T> inline T rounded(T x) {
  volatile T stored = x;
  return stored;
}

}  // namespace __muster

inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#define __MUSTER_TO_INTEGER(From, name, To)                                      \
  inline To __##From##2##name##_rn(From x) { return __muster::saturate<To>(rint(x)); }  \
  inline To __##From##2##name##_rz(From x) { return __muster::saturate<To>(x); }        \
  inline To __##From##2##name##_rd(From x) { return __muster::saturate<To>(floor(x)); } \
  inline To __##From##2##name##_ru(From x) { return __muster::saturate<To>(ceil(x)); }  \
  inline From __##name##2##From##_rn(To x) { return x; }

#define __MUSTER_ARITHMETIC(T, letter)                                                  \
  inline T __##letter##add_rn(T x, T y) { return __muster::rounded(x) + __muster::rounded(y); } \
  inline T __##letter##sub_rn(T x, T y) { return __muster::rounded(x) - __muster::rounded(y); } \
  inline T __##letter##mul_rn(T x, T y) { return __muster::rounded(x * y); }            \
  inline T __##letter##div_rn(T x, T y) { return x / y; }                               \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }                                    \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }                                 \
  __MUSTER_TO_INTEGER(T, int, int) __MUSTER_TO_INTEGER(T, uint, unsigned)               \
  __MUSTER_TO_INTEGER(T, ll, long long) __MUSTER_TO_INTEGER(T, ull, unsigned long long)

__MUSTER_ARITHMETIC(float, f)
__MUSTER_ARITHMETIC(double, d)

inline float __double2float_rn(double x) { return x; }
inline int __float_as_int(float x) { return __muster::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return __muster::bits<unsigned>(x); }
inline float __int_as_float(int x) { return __muster::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return __muster::bits<float>(x); }
inline long long __double_as_longlong(double x) { return __muster::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return __muster::bits<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }
inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline unsigned __sad(int x, int y, unsigned z) { return z + max(x, y) - min(x, y); }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return z + max(x, y) - min(x, y); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> (shift & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (((unsigned long long)high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

// Cache hints.
template <class T> inline T __ldg(const T *address) { return *address; }
template <class T> inline T __ldca(const T *address) { return *address; }
template <class T> inline T __ldcg(const T *address) { return *address; }
template <class T> inline T __ldcs(const T *address) { return *address; }
template <class T, class V> inline void __stcg(T *address, V value) { *address = value; }
template <class T, class V> inline void __stcs(T *address, V value) { *address = value; }
