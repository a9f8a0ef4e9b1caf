// Counts values by their remainder. A launch sees one chunk of the shard: rows and offset are the chunk's.
#include <assert.h>

__device__ long long thread() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

// draw makes squares, whose remainders are uneven and can be foretold.
__global__ void draw(unsigned *values, long long rows, long long offset) {
  unsigned root = offset + thread();
  if (thread() < rows) values[thread()] = root * root;
}

// tally counts in each block's shared memory first, which spares the bins most of the contention.
// Because values is const, its chunks are not written back.
__global__ void tally(const unsigned *values, long long rows, unsigned long long *bins, int size) {
  extern __shared__ unsigned local[];
  for (int bin = threadIdx.x; bin < size; bin += blockDim.x) local[bin] = 0;
  __syncthreads();
  for (long long row = thread(); row < rows; row += (long long)gridDim.x * blockDim.x) {
    atomicAdd(&local[values[row] % size], 1u);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < size; bin += blockDim.x) atomicAdd(&bins[bin], (unsigned long long)local[bin]);
}

// check fails the job unless every count is exact. The number of bins must be a power of two.
__global__ void check(const unsigned long long *bins, int size, long long count) {
  if (thread() >= size) return;
  unsigned long long expected = 0;
  for (int root = 0; root < size; root++) {
    if (root * root % size == thread()) expected += count / size + (root < count % size);
  }
  assert(bins[thread()] == expected);
}
