// Kernels that only a GPU runs. The benchmarks and their C peer load the same ones.

extern "C" __global__ void nothing(float *data, const float *other, int n) {}

extern "C" __global__ void twice(float *data, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) data[i] *= 2;
}

// Lingers, so that its blocks spread over every SM that they may use.
extern "C" __global__ void census(int *seen) {
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  seen[sm] = 1;
  for (long long start = clock64(); clock64() - start < 20000;) {
  }
}

// One chain of dependent arithmetic: its time is latency alone.
extern "C" __global__ void chain(float *out, int steps) {
  float x = threadIdx.x;
  for (int i = 0; i < steps; i++) x = x * 0.999f + 0.5f;
  if (x < 0) *out = x;
}

// One chain of dependent loads.
extern "C" __global__ void chase(const int *zeros, int *out, int steps, int stride) {
  int at = 0;
  for (int i = 0; i < steps; i++) at += __ldcg(zeros + at) + stride;
  *out = at;
}
