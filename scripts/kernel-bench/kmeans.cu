// Lloyd's algorithm for any number of columns, written plainly: one thread for each row, and atomic totals.

__device__ float squared_distance(const float *a, const float *b, int cols) {
  float total = 0;
  for (int i = 0; i < cols; i++) total += (a[i] - b[i]) * (a[i] - b[i]);
  return total;
}

extern "C" __global__ void assign(const float *points, long long rows, int cols, const float *centroids, int k,
                                  int *labels, float *sums, float *counts) {
  long long mine = (long long)blockDim.x * blockIdx.x + threadIdx.x;
  if (mine >= rows) return;
  points += mine * cols;
  int label = 0;
  float best = 3e38f;
  for (int j = 0; j < k; j++) {
    float candidate = squared_distance(points, centroids + j * cols, cols);
    if (candidate < best) best = candidate, label = j;
  }
  for (int i = 0; i < cols; i++) atomicAdd(sums + label * cols + i, points[i]);
  atomicAdd(counts + label, 1.0f);
  labels[mine] = label;
}

extern "C" __global__ void update(float *centroids, int k, int cols, const float *sums, const float *counts) {
  int cell = blockDim.x * blockIdx.x + threadIdx.x, cluster = cell / cols;
  if (cluster < k && counts[cluster] != 0) centroids[cell] = sums[cell] / counts[cluster];
}
