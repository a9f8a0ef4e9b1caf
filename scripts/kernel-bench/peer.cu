// The peers on a GPU. `peer kmeans` prints the seconds of one iteration of large.yaml, and
// `peer upload` the bytes a second of copies from pinned memory.
#include <chrono>
#include <cstdio>
#include <cstring>

#include "data.cu"
#include "kmeans.cu"

template <typename T>
static T *allocate(size_t len) {
  T *memory = nullptr;
  cudaMalloc(&memory, len * sizeof(T));
  return memory;
}

template <typename Work>
static double seconds_each(int times, Work work) {
  cudaDeviceSynchronize();
  auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < times; i++) work();
  cudaDeviceSynchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / times;
}

static double kmeans() {
  const long long rows = 1 << 24;
  float *points = allocate<float>(rows * 64), *centroids = allocate<float>(640);
  float *sums = allocate<float>(640), *counts = allocate<float>(10);
  int *labels = allocate<int>(rows);
  scatter<<<rows * 64 / 256, 256>>>(points, rows * 64);
  scatter<<<3, 256>>>(centroids, 640);
  return seconds_each(5, [&] {
    cudaMemsetAsync(sums, 0, 640 * sizeof(float));
    cudaMemsetAsync(counts, 0, 10 * sizeof(float));
    assign<<<rows / 256, 256>>>(points, rows, 64, centroids, 10, labels, sums, counts);
    update<<<3, 256>>>(centroids, 10, 64, sums, counts);
  });
}

static double upload() {
  const size_t bytes = 1 << 30;
  char *host = nullptr, *device = allocate<char>(bytes);
  cudaMallocHost(&host, bytes);
  auto copy = [&] { cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice); };
  copy();
  return bytes / seconds_each(16, copy);
}

int main(int, char **argv) {
  printf("%g\n", strcmp(argv[1], "kmeans") == 0 ? kmeans() : upload());
  return cudaGetLastError();
}
