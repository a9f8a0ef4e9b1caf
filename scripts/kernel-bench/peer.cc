// The peer on a CPU: prints the seconds of one iteration of large.yaml as a plain loop. Usage: peer ROWS COLS K
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int, char **argv) {
  const long long rows = atoll(argv[1]);
  const int cols = atoi(argv[2]), k = atoi(argv[3]), iterations = 5;
  std::vector<float> points(rows * cols);
  for (unsigned long long i = 0, bits = 0; i < points.size(); i++, bits += 0x9e3779b97f4a7c15ull) {
    points[i] = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9ull >> 60;
  }
  std::vector<float> centroids(points.begin(), points.begin() + k * cols);
  std::vector<int> labels(rows);

  auto began = std::chrono::steady_clock::now();
  for (int pass = 0; pass < iterations; pass++) {
    std::vector<float> sums(k * cols), counts(k);
    for (long long row = 0; row < rows; row++) {
      const float *point = &points[row * cols];
      float best = 3e38f;
      for (int j = 0; j < k; j++) {
        float total = 0;
        for (int i = 0; i < cols; i++) total += (point[i] - centroids[j * cols + i]) * (point[i] - centroids[j * cols + i]);
        if (total < best) best = total, labels[row] = j;
      }
      for (int i = 0; i < cols; i++) sums[labels[row] * cols + i] += point[i];
      counts[labels[row]]++;
    }
    for (int cell = 0; cell < k * cols; cell++) {
      if (counts[cell / cols] != 0) centroids[cell] = sums[cell] / counts[cell / cols];
    }
  }
  printf("%g\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / iterations);
  return labels[rows - 1] >= k;
}
