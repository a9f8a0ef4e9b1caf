// Kernels for the tests of what each rank keeps, and of what a job can pass.
struct Mixed {
  bool on;
  short small;
  double scale;
  float2 shift;
};

__constant__ float weights[4];
__constant__ Mixed settings;
__device__ int calls = 10;
__device__ int *kept;

__device__ long long thread() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

__global__ void count_calls(int *seen, int step) { *seen = calls += step; }

__global__ void keep(int *x) { kept = x; }

// total only reads unit, although it does not say so.
__global__ void total(const float *x, long long rows, float *unit, float *sum) {
  if (thread() < rows) atomicAdd(sum, x[thread()] * *unit);
}

__global__ void affine(float *to, const float *from, float factor, float shift) { *to = *from * factor + shift; }

__global__ void unpack(double *out, Mixed m, int3 v, const float *absent) {
  out[0] = m.on ? m.small * m.scale + m.shift.x * m.shift.y : -1;
  out[1] = v.x * 100 + v.y * 10 + v.z + (absent ? 1000 : 0);
  out[2] = weights[0] + weights[1] + weights[3] + settings.small;
}

__global__ void pair(float2) {}

// by_block sets one partial sum for each block, which is wrong if it is launched once for each chunk.
__global__ void by_block(const float *x, long long rows, float *sums) {
  float sum = 0;
  for (long long i = blockIdx.x; i < rows; i += gridDim.x) sum += x[i];
  sums[blockIdx.x] = sum;
}

__global__ void number(float *x, long long rows, long long offset) {
  if (thread() < rows) x[thread()] = offset + thread();
}

__global__ void shift_down(const float *from, float *to, long long rows) {
  if (thread() < rows) to[thread()] = from[thread() - 1];
}

__global__ void look_up(const float *all, const int *at, float *to, long long rows) {
  if (thread() < rows) to[thread()] = all[at[thread()]];
}

__global__ void pointers(float4 *, Mixed *, short *, float **) {}

__global__ void count_twice(int *seen) {
  { static int n; *seen = 100 * ++n; }
  { static int n; *seen += n += 2; }
}
