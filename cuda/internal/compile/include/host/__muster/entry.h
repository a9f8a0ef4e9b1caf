// Wraps a kernel in the function that grid.c calls.
#pragma once

namespace __muster {

// A copy of an argument, made without asking its type for a constructor.
template <class T> union argument {
  explicit argument(const void *bytes) { __builtin_memcpy((void *)&value, bytes, sizeof(T)); }
  ~argument() {}
  T value;
};

// may_throw picks a kernel from among its overloads, and says whether it was declared without noexcept.
template <class Kernel> struct may_throw;
template <class... A> struct may_throw<void (*)(A...)> {
  static constexpr bool is(void (*)(A...)) { return true; }
  static constexpr bool is(void (*)(A...) noexcept) { return false; }
};

inline void enter(const muster_block *block) {
  __muster_block = block;
  __muster_alone = block->alone;
  gridDim = dim3(block->grid_size.x, block->grid_size.y, block->grid_size.z);
  blockDim = dim3(block->size.x, block->size.y, block->size.z);
  blockIdx = {block->index.x, block->index.y, block->index.z};
}

template <auto Kernel, class Indices, class = decltype(Kernel)> struct wrapper;

template <int... I> struct indices {};
template <int N, int... I> struct count_to : count_to<N - 1, N - 1, I...> {};
template <int... I> struct count_to<0, I...> {
  using type = indices<I...>;
};

// Kernels run in functions that are not inlined, so that no call of alone() moves ahead of enter().
template <auto Kernel, int... I, class... A> struct wrapper<Kernel, indices<I...>, void (*)(A...)> {
  static constexpr unsigned arg_sizes[] = {sizeof(A)..., 0};

  __attribute__((always_inline)) static void each_thread(muster_dim size, A... args) {
    for (unsigned z = 0; z < size.z; z++)
      for (unsigned y = 0; y < size.y; y++)
        for (unsigned x = 0; x < size.x; x++) {
          threadIdx = {x, y, z};
          Kernel(args...);
        }
  }

  // The branches are alike, but in each the compiler knows which kind of atomics to keep.
  template <bool Atomics> __noinline__ static void specialise(muster_dim size, A... args) {
    if (Atomics && alone()) each_thread(size, args...);
    else each_thread(size, args...);
  }

  template <bool Atomics> static void run_block(const muster_block *block) {
    enter(block);
    specialise<Atomics>(block->size, argument<A>(block->args[I]).value...);
  }

  __noinline__ static void one_thread(A... args) { Kernel(args...); }

  static void run_thread(const muster_block *block, muster_dim thread) {
    enter(block);
    threadIdx = {thread.x, thread.y, thread.z};
    one_thread(argument<A>(block->args[I]).value...);
  }
};

template <class... A> constexpr int arity(void (*)(A...)) { return sizeof...(A); }

template <class... A> constexpr bool takes_reference(void (*)(A...)) { return (((parameter<A>::word & 255) == 3) || ...); }

template <auto Kernel, bool Barriers, bool Atomics> constexpr muster_kernel entry(bool uses_globals, unsigned static_shared, char *(*dynamic_shared)()) {
  using wrapped = wrapper<Kernel, typename count_to<arity(Kernel)>::type>;
  bool faster_alone = Atomics && !uses_globals;
  if constexpr (takes_reference(Kernel)) return {};  // The signature shows it, and the source is refused.
  else if constexpr (Barriers) return {nullptr, wrapped::run_thread, static_shared, faster_alone, wrapped::arg_sizes, dynamic_shared};
  else return {wrapped::template run_block<Atomics>, nullptr, static_shared, faster_alone, wrapped::arg_sizes, dynamic_shared};
}

}  // namespace __muster
