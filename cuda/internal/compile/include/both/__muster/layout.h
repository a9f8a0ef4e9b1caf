// Has the compiler say where the numbers of a type lie, in the records that readLayouts decodes.
//
// C++ cannot list a struct's members, but it can initialise them: a flat list in braces reaches every number
// of nested structs and arrays in order. Each number is given bytes that name its type. The struct's own bytes
// then show the type at each offset, and are zero where there is padding.
#pragma once

namespace __muster {

// A number's code is its dtype, or one of three more for the types that have none.
template <class T> struct code { enum { value = element<T>::dtype, number = element<T>::number }; };
template <> struct code<short> { enum { value = 13, number = true }; };
template <> struct code<unsigned short> { enum { value = 14, number = true }; };
template <> struct code<bool> { enum { value = 15, number = true }; };

template <bool> struct only_if {};
template <> struct only_if<true> { using type = int; };
template <size_t N> struct raw_bytes { unsigned char at[N]; };

struct marker {
  template <class T, typename only_if<bool(code<T>::number)>::type = 0> constexpr operator T() const {
    raw_bytes<sizeof(T)> bytes = {};
    for (auto &byte : bytes.at) byte = code<T>::value == 15 ? 1 : 0x80 | code<T>::value;  // a bool can only be 0 or 1
    return __builtin_bit_cast(T, bytes);
  }
  // A class with a template constructor would take a marker as if it were one number. With this as a second way, it takes none.
  template <class T, typename only_if<__is_class(T) && !code<T>::number>::type = 0, typename only_if<!__is_aggregate(T)>::type = 0> operator T() = delete;
};
template <class T> struct holder { T held; };

template <int... I> struct series {
  template <int Odd> struct doubled { using type = series<I..., I...>; };
};
template <class Series> struct one_more;
template <int... I> struct one_more<series<I...>> { using type = series<I..., 0>; };

// repeat<N>::type has N zeros, with which to expand an expression N times.
template <int N, bool Odd = N % 2> struct repeat { using type = typename repeat<N / 2>::type::template doubled<0>::type; };
template <int N> struct repeat<N, true> : one_more<typename repeat<N - 1>::type> {};
template <> struct repeat<0, false> { using type = series<>; };

// accepts says whether a T can be initialised from a marker for each I, and goes_on whether it has a member after those.
template <class T, class Series, class = void> struct accepts { enum { value = false }; };
template <class T, int... I> struct accepts<T, series<I...>, decltype(void(holder<T>{(void(I), marker{})...}))> { enum { value = true }; };
template <class T, class Series, class = void> struct goes_on { enum { value = false }; };
template <class T, int... I> struct goes_on<T, series<I...>, decltype(void(holder<T>{(void(I), marker{})..., {}}))> { enum { value = true }; };

// markers counts the numbers that a T starts with, by bisection.
template <class T, int Low, int High> constexpr int markers() {
  constexpr int middle = (Low + High + 1) / 2;
  if constexpr (Low == High) return Low;
  else if constexpr (bool(accepts<T, typename repeat<middle>::type>::value)) return markers<T, middle, High>();
  else return markers<T, Low, middle - 1>();
}

// Markers reach only the first member of a union. A constant expression cannot make one from bytes, which gives it away.
template <class T, class = int> struct hides_members { enum { value = true }; };
template <class T> struct hides_members<T, typename only_if<(void(__builtin_bit_cast(T, raw_bytes<sizeof(T)>{})), true)>::type> { enum { value = false }; };

// field_count is 0 unless T is a struct of nothing but numbers, and of at most 1,024.
// A sample with a destructor would need code to run at the start, for which a source is refused.
template <class T> constexpr int field_count() {
  if constexpr (!__is_class(T) || code<T>::value != 0 || alignof(T) > 64) return 0;
  else if constexpr (!__is_aggregate(T) || !__has_trivial_destructor(T)) return 0;
  else if constexpr (bool(hides_members<T>::value)) return 0;
  else {
    constexpr int count = markers<T, 0, (sizeof(T) < 1024 ? sizeof(T) : 1024)>();
    return goes_on<T, typename repeat<count>::type>::value ? 0 : count;
  }
}

// bare is the type of one element, without qualifiers. Its flags are 1 for const, and 2 for a pointer.
template <class T> struct bare { using type = T; enum { flags = 0 }; };
template <class T> struct bare<T *> { using type = T *; enum { flags = 2 }; };
template <class T> struct bare<T *__restrict__> : bare<T *> {};
template <class T> struct bare<const T> : bare<T> { enum { flags = bare<T>::flags | 1 }; };
template <class T> struct bare<volatile T> : bare<T> {};
template <class T> struct bare<const volatile T> : bare<const T> {};
template <class T> struct innermost : bare<T> {};
template <class T> struct innermost<T &> : bare<void *const> {};
template <class T, size_t N> struct innermost<T[N]> : innermost<T> {};

// row has the bytes of T[0] if T is an array of arrays, and else 0.
template <class T> struct row { enum : size_t { size = 0 }; };
template <class T, size_t N, size_t M> struct row<T[N][M]> { enum : size_t { size = sizeof(T[M]) }; };

// A record is a header of 64 bytes. For a struct, a marked sample follows, up to the next multiple of 64.
template <class T, int Flags, unsigned Row, class = typename repeat<field_count<T>()>::type> struct record;
template <class T, int Flags, unsigned Row> struct alignas(64) record<T, Flags, Row, series<>> {
  unsigned header[16] = {sizeof(T), Flags, code<T>::value, 0, alignof(T), Row};
};
template <class T, int Flags, unsigned Row, int... I> struct alignas(64) record<T, Flags, Row, series<I...>> {
  unsigned header[16] = {sizeof(T), Flags, 0, sizeof...(I), alignof(T), Row};
  holder<T> sample = {(void(I), marker{})...};
};

template <class... A> struct records { alignas(64) unsigned char end[64] = {}; };
template <class A, class... Rest> struct records<A, Rest...> {
  record<typename innermost<A>::type, innermost<A>::flags, unsigned(row<A>::size)> first = {};
  records<Rest...> rest = {};
};

// The record of a pointer parameter is that of what it points to. Its flags are 4 if that has no size, like void.
struct sizeless;
template <> struct bare<sizeless> { using type = char; enum { flags = 4 }; };
template <class T, class = size_t> struct sized { using type = sizeless; };
template <class T> struct sized<T, decltype(sizeof(T))> { using type = T; };
template <class T> struct described { using type = T; };
template <class T> struct described<T *> : sized<T> {};
template <class T, size_t M> struct described<T (*)[M]> { using type = T[1][M]; };

template <class... A> records<typename described<A>::type...> parameter_records(void (*)(A...));

}  // namespace __muster
