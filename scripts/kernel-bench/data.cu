// Kernels that make data, and one that only reads it.

extern "C" __global__ void scatter(float *values, long long len) {
  unsigned long long i = (unsigned long long)blockDim.x * blockIdx.x + threadIdx.x, bits = i * 0x9e3779b97f4a7c15ull;
  if (i < len) values[i] = ((bits ^ bits >> 31) * 0xbf58476d1ce4e5b9ull >> 60);
}

extern "C" __global__ void add_up(const uint4 *values, long long len, unsigned long long *total) {
  unsigned long long sum = 0;
  for (long long i = (long long)blockDim.x * blockIdx.x + threadIdx.x; i < len / 4; i += gridDim.x * blockDim.x) {
    sum += values[i].x + values[i].y + values[i].z + values[i].w;
  }
  atomicAdd(total, sum);
}
