// The work of kmeans.cu as a plain loop. Usage: kmeans ROWS COLUMNS CLUSTERS < points
// The first points are the centres. It prints the nanoseconds of its second pass, the sum
// of the labels and the first cluster's size and first total.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__attribute__((noinline)) void assign(const float *points, int rows, int columns, const float *centres, int clusters,
                                      int *labels, float *sums, float *sizes) {
  for (size_t row = 0; row < rows; row++) {
    const float *point = points + row * columns;
    int best = 0;
    float closest = INFINITY;
    for (int c = 0; c < clusters; c++) {
      const float *centre = centres + c * columns;
      float d = 0;
      for (int i = 0; i < columns; i++) d += (point[i] - centre[i]) * (point[i] - centre[i]);
      if (d < closest) closest = d, best = c;
    }
    labels[row] = best;
    sizes[best] += 1;
    for (int i = 0; i < columns; i++) sums[best * columns + i] += point[i];
  }
}

static long long now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  int rows = atoi(argv[1]), columns = atoi(argv[2]), clusters = atoi(argv[3]);
  float *points = calloc(rows, columns * sizeof(float));
  float *sums = calloc(clusters, columns * sizeof(float)), *sizes = calloc(clusters, sizeof(float));
  int *labels = calloc(rows, sizeof(int));
  if (fread(points, columns * sizeof(float), rows, stdin) != rows) return 1;
  long long start = 0, total = 0;
  for (int pass = 0; pass < 2; pass++) {
    start = now();
    assign(points, rows, columns, points, clusters, labels, sums, sizes);
  }
  long long elapsed = now() - start;
  for (int row = 0; row < rows; row++) total += labels[row];
  printf("%lld %lld %.0f %.0f\n", elapsed, total, sizes[0], sums[0]);
}
