// Draws labels from a known logistic model, and recovers its weights from them.
#include <assert.h>

__device__ long long thread() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

__device__ float true_weight(int column) { return column % 2 ? -0.5f * column : 1 + 0.5f * column; }

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// uniform lies in [0, 1) and depends only on its seed.
__device__ float uniform(unsigned long long seed) {
  for (int round = 0; round < 3; round++) seed = (seed ^ seed >> 29) * 0xd1342543de82ef95ull + 1;
  return (seed >> 40) / float(1 << 24);
}

__global__ void sample(float *features, unsigned char *labels, long long rows, int cols, long long offset) {
  long long row = thread(), seed = (offset + row) * (cols + 1);
  if (row >= rows) return;
  float score = 0;
  for (int c = 0; c < cols; c++) {
    features[row * cols + c] = 2 * uniform(seed + c) - 1;
    score += features[row * cols + c] * true_weight(c);
  }
  labels[row] = uniform(seed + cols) < sigmoid(score);
}

// accumulate adds this rank's rows to the gradient of the log loss.
__global__ void accumulate(const float *features, const unsigned char *labels, long long rows, int cols,
                           const float *weights, double *gradient) {
  if (thread() >= rows) return;
  const float *x = features + thread() * cols;
  float score = 0;
  for (int c = 0; c < cols; c++) score += x[c] * weights[c];
  double miss = sigmoid(score) - labels[thread()];
  for (int c = 0; c < cols; c++) atomicAdd(&gradient[c], miss * x[c]);
}

__global__ void descend(float *weights, int cols, const double *gradient, double samples, float rate,
                        float *norm, int *passes) {
  if (thread() > 0) return;
  double squares = 0;
  for (int c = 0; c < cols; c++) {
    double slope = gradient[c] / samples;
    weights[c] -= rate * slope;
    squares += slope * slope;
  }
  *norm = sqrt(squares);
  ++*passes;
}

// check fails the job unless each weight is within sampling error of the truth.
__global__ void check(const float *weights, int cols, double samples) {
  if (thread() < cols) assert(fabsf(weights[thread()] - true_weight(thread())) < 25 / sqrt(samples));
}
