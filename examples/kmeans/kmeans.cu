// k-means in the plane, on points scattered around the corners of a square.
#include <assert.h>

__device__ long long thread() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

__device__ float2 corner(int i) { return make_float2(i & 1 ? 5 : -5, i & 2 ? 5 : -5); }

// noise lies in [-2, 2) and depends only on its seed, so the points are the same however they are split.
__device__ float noise(unsigned long long seed) {
  seed = (seed + 1) * 0x9e3779b97f4a7c15ull;
  seed = (seed ^ seed >> 31) * 0xbf58476d1ce4e5b9ull;
  return (seed >> 40) / float(1 << 22) - 2;
}

__global__ void scatter(float2 *points, long long rows, long long offset) {
  if (thread() >= rows) return;
  long long row = offset + thread();
  float2 home = corner(row % 4);
  points[thread()] = make_float2(home.x + noise(2 * row), home.y + noise(2 * row + 1));
}

// guess starts the centroids close together and askew, so that they have a way to go.
__global__ void guess(float2 *centroids, int k) {
  if (thread() >= k) return;
  float2 home = corner(thread());
  centroids[thread()] = make_float2((home.x + 0.7f * home.y) / 10, (home.y - 0.7f * home.x) / 10);
}

// tally adds each point of this rank to the totals of its nearest centroid.
__global__ void tally(const float2 *points, long long rows, const float2 *centroids, int k,
                      double *sums, int *members) {
  if (thread() >= rows) return;
  float2 point = points[thread()];
  int nearest = 0;
  float least = 0;
  for (int i = 0; i < k; i++) {
    float dx = point.x - centroids[i].x, dy = point.y - centroids[i].y;
    if (i == 0 || dx * dx + dy * dy < least) nearest = i, least = dx * dx + dy * dy;
  }
  atomicAdd(&sums[2 * nearest], (double)point.x);
  atomicAdd(&sums[2 * nearest + 1], (double)point.y);
  atomicAdd(&members[nearest], 1);
}

// recentre runs after the allreduce, so it sees the totals of every rank.
__global__ void recentre(float2 *centroids, int k, const double *sums, const int *members) {
  long long i = thread();
  if (i >= k || members[i] == 0) return;
  centroids[i] = make_float2(sums[2 * i] / members[i], sums[2 * i + 1] / members[i]);
}

// check fails the job unless each centroid is as near its corner as the noise allows.
__global__ void check(const float2 *centroids, int k, double count, float *error) {
  if (thread() > 0) return;
  for (int i = 0; i < k; i++) {
    *error = fmaxf(*error, hypotf(centroids[i].x - corner(i).x, centroids[i].y - corner(i).y));
  }
  assert(*error < 6 / sqrt(count / k));
}
