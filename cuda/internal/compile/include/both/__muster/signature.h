// Has the compiler describe a kernel's parameters, in the table that readSignatures decodes.
#pragma once

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace __muster {

// Only kernels return void, which sets one apart from a built-in function of the same name.
template <class... A> constexpr auto kernel(void (*function)(A...)) -> void (*)(A...) { return function; }

// The numbers are those of package dtype. A vector type has the dtype of its lanes, and may need
// more alignment than they do.
template <int Dtype, bool Number, int Align = 0> struct known {
  static constexpr unsigned long long dtype = Dtype, align = Align;
  static constexpr bool number = Number;
};
template <class T, bool = __is_enum(T)> struct element : known<0, false> {};

// GCC keeps a plain enum with no negative value in an unsigned, and NVRTC in an int. Only such an enum is promoted from unsigned to int.
template <class T, class Underlying = __underlying_type(T), class Promoted = int> struct stored_as { using type = Underlying; };
template <class T> struct stored_as<T, unsigned, decltype(+T())> { using type = int; };
template <class T> struct element<T, true> : element<typename stored_as<T>::type> {};
template <class T, size_t N> struct element<T[N], false> : element<T> {};

#define __MUSTER_NUMBER(T, dtype) template <> struct element<T> : known<dtype, true> {};
#define __MUSTER_LANES(T, dtype, align) template <> struct element<T> : known<dtype, false, align> {};
#define __MUSTER_FAMILY(T, vector, dtype) \
  __MUSTER_NUMBER(T, dtype) __MUSTER_LANES(vector##1, dtype, 0) __MUSTER_LANES(vector##2, dtype, 2 * sizeof(T)) \
  __MUSTER_LANES(vector##3, dtype, 0) __MUSTER_LANES(vector##4, dtype, (sizeof(T) < 4 ? 4 * sizeof(T) : 16))

__MUSTER_FAMILY(signed char, char, 1)
__MUSTER_NUMBER(char, 1)
__MUSTER_FAMILY(unsigned char, uchar, 2)
__MUSTER_NUMBER(bool, 2)
__MUSTER_FAMILY(int, int, 3)
__MUSTER_FAMILY(unsigned, uint, 4)
__MUSTER_LANES(dim3, 4, 0)
__MUSTER_FAMILY(long, long, 5)
__MUSTER_FAMILY(long long, longlong, 5)
__MUSTER_FAMILY(unsigned long, ulong, 6)
__MUSTER_FAMILY(unsigned long long, ulonglong, 6)
__MUSTER_NUMBER(__half, 7)
__MUSTER_LANES(__half2, 7, 4)
__MUSTER_NUMBER(__nv_bfloat16, 8)
__MUSTER_LANES(__nv_bfloat162, 8, 4)
__MUSTER_FAMILY(float, float, 9)
__MUSTER_FAMILY(double, double, 10)
__MUSTER_NUMBER(__nv_fp8_e4m3, 11)
__MUSTER_NUMBER(__nv_fp8_e5m2, 12)

// A parameter is one word: kind, dtype, const, alignment, and four bytes of size.
template <class T> struct parameter {
  static constexpr unsigned long long word = (element<T>::number ? 1 | element<T>::dtype << 8 : __is_class(T) ? 4 : 0) | sizeof(T) << 32;
};
template <class T> struct parameter<T *> {
  static constexpr unsigned long long word = 2 | element<T>::dtype << 8 | element<T>::align << 24 | sizeof(T *) << 32;
};
template <class T> struct parameter<const T *> {
  static constexpr unsigned long long word = parameter<T *>::word | 1 << 16;
};
template <class T> struct parameter<T &> { static constexpr unsigned long long word = 3; };
template <class T> struct parameter<T &&> : parameter<T &> {};
template <class T> struct parameter<volatile T *> : parameter<T *> {};
template <class T> struct parameter<const volatile T *> : parameter<const T *> {};

template <class Kernel> struct signature;
template <class... A> struct signature<void (*)(A...)> {
  unsigned long long words[sizeof...(A) + 1] = {parameter<A>::word..., ~0ull};
};

}  // namespace __muster
