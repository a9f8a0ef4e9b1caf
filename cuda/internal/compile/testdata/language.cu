// Each kernel exercises one part of the CUDA language. language_test.go says what it must write.
#include <cmath>
#include <stdint.h>

#define TEST(name) extern "C" __global__ void name(const double *in, double *out)

__device__ unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ __noinline__ unsigned thread_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ __forceinline__ unsigned block_in_grid() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
__device__ unsigned thread_in_grid() { return block_in_grid() * block_threads() + thread_in_block(); }

TEST(indices) { out[thread_in_grid()] += thread_in_grid() + 1; }

TEST(indices_across_barrier) {
  unsigned before = thread_in_grid();
  __syncthreads();
  out[thread_in_grid()] += before + 1;
}

template <class T, int N> __device__ T block_sum(T value) {
  __shared__ T partial[N];
  partial[threadIdx.x] = value;
  __syncthreads();
#pragma unroll
  for (int half = N / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    __syncthreads();
  }
  return partial[0];
}

TEST(static_shared) { out[thread_in_grid()] = block_sum<double, 1024>(in[thread_in_grid()]); }

extern __shared__ __align__(16) unsigned char pool[];

template <class T> __device__ T *shared_as() {
  extern __shared__ double typed[];
  return (T *)typed;
}

TEST(dynamic_shared) {
  ((double *)pool)[threadIdx.x] = in[thread_in_grid()];
  __syncthreads();
  out[thread_in_grid()] = shared_as<double>()[blockDim.x - 1 - threadIdx.x];
}

TEST(transpose) {
  static __shared__ double tile[16][17];
  tile[threadIdx.y][threadIdx.x] = in[thread_in_grid()];
  __syncthreads();
  out[thread_in_grid()] = tile[threadIdx.x][threadIdx.y];
}

TEST(early_exit) {
  __shared__ double values[32];
  if (threadIdx.x >= 32) return;
  values[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = values[31 - threadIdx.x];
}

TEST(votes) {
  int t = threadIdx.x;
  double results[] = {(double)__syncthreads_count(t % 3 == 0), (double)!!__syncthreads_or(t == 50), (double)!!__syncthreads_or(0),
                      (double)!!__syncthreads_and(t != 50), (double)!!__syncthreads_and(1)};
  if (t < 5) out[t] = results[t];
}

__device__ __noinline__ double descend(const double *in, int depth) {
  volatile double local[8];
  for (int i = 0; i < 8; i++) local[i] = in[threadIdx.x] * i;
  __syncthreads();
  double below = depth ? descend(in, depth - 1) : 0;
  __syncthreads();
  return below + local[depth];
}

TEST(locals_survive_barriers) { out[threadIdx.x] = descend(in, 3); }

struct Step {
  __device__ virtual void run() const = 0;
};
struct Wait : Step {
  __device__ void run() const override { __syncthreads(); }
};
__device__ __noinline__ void perform(const Step &step) { step.run(); }

TEST(barrier_behind_virtual_call) {
  __shared__ double values[32];
  values[threadIdx.x] = in[threadIdx.x];
  perform(Wait());
  out[threadIdx.x] = values[31 - threadIdx.x];
}

__device__ struct Totals {
  int add, sub, low, high, bits_or, bits_xor, locked;
  unsigned inc, dec, bits_and, swapped, swaps;
  unsigned long long wide;
  float single;
} totals = {0, 0, 1 << 30, 0, 0, 0, 0, 0, 0, ~0u};
__device__ unsigned blocks_done;

TEST(atomics) {
  int i = thread_in_grid();
  atomicAdd(&totals.add, 2);
  atomicSub(&totals.sub, 1);
  atomicMin(&totals.low, i - 5);
  atomicMax(&totals.high, i);
  atomicOr(&totals.bits_or, 1 << i % 20);
  atomicXor(&totals.bits_xor, i + 1);
  atomicInc(&totals.inc, 99);
  atomicDec(&totals.dec, 99);
  atomicAnd(&totals.bits_and, ~(1u << i % 20));
  atomicAdd(&totals.swaps, atomicExch(&totals.swapped, 3));
  atomicAdd(&totals.wide, 1ull << 33);
  atomicAdd(&totals.single, 0.5f);
  for (int seen = 0, old; (old = atomicCAS(&totals.locked, seen, seen + 3)) != seen;) seen = old;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0 && atomicAdd(&blocks_done, 1) == gridDim.x - 1) {
    volatile Totals &t = totals;
    out[0] = t.add, out[1] = t.sub, out[2] = t.low, out[3] = t.high, out[4] = t.bits_or, out[5] = t.bits_xor, out[6] = t.inc;
    out[7] = t.dec, out[8] = t.bits_and, out[9] = t.swaps, out[10] = t.wide, out[11] = t.single, out[12] = t.locked;
  }
}

TEST(histogram) { atomicAdd(&out[thread_in_grid() % 4], 1.0); }

__constant__ float weights[4] = {1, 2, 3, 4};

__device__ float4 operator*(float4 v, float by) { return make_float4(v.x * by, v.y * by, v.z * by, v.w * by); }

TEST(vectors) {
  double2 pair = __ldg((const double2 *)in + 1);
  float4 v = make_float4(weights[0], weights[1], weights[2], weights[3]) * 2;
  dim3 size = blockDim;
  auto sum = [=] { return v.x + v.y + v.z + v.w; };
  out[0] = pair.x - in[2] + pair.y - in[3], out[1] = sum(), out[2] = size.x + dim3(5).z;
  out[3] = sizeof(float3), out[4] = alignof(float4), out[5] = alignof(uchar4), out[6] = alignof(short2), out[7] = sizeof(double3);
}
