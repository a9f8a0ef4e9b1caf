// serialCells in kernel.go computes the same in Go.

__device__ long long thread_row() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

__global__ void number(unsigned *cells, long long rows, long long offset) {
  long long row = thread_row();
  if (row < rows) cells[row] = offset + row;
}

// mix scrambles each cell with its two neighbours, so that one wrong bit anywhere shows in the result.
__global__ void mix(const unsigned *cells, unsigned *next, long long rows) {
  long long row = thread_row();
  if (row >= rows) return;
  unsigned mixed = (cells[row - 1] * 3 + cells[row] * 5 + cells[row + 1] * 7 + 1) * 2654435761u;
  next[row] = mixed ^ mixed >> 15;
}

__global__ void add(const unsigned *cells, long long rows, unsigned *total) {
  long long row = thread_row();
  if (row < rows) atomicAdd(total, cells[row]);
}
