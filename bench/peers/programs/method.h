// The method of `muster bench`, for the peers in C. Usage: PROGRAM OPERATION POOL SIZE:ITERATIONS...
// For each size, rank 0 prints "result SIZE OUT_OF_PLACE IN_PLACE", in microseconds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank, ranks;

static char *allocate(size_t bytes); // zeroed, and resident
static void call(const char *operation, float *dst, float *src, size_t count);
static void finish(void);
static void barrier(void);
static double average(double value);

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static double mean(const char *operation, char *dst, char *src, size_t pool, size_t size, long iterations) {
	barrier();
	double start = now();
	for (long i = 0; i < iterations; i++) {
		size_t offset = i % (pool / size) * size;
		call(operation, (float *)(dst + offset), (float *)(src + offset), size / sizeof(float));
	}
	finish();
	return (now() - start) / iterations;
}

static void measure(int argc, char **argv) {
	size_t least = atol(argv[2]), most = least;
	for (int i = 3; i < argc; i++)
		if ((size_t)atol(argv[i]) > most) most = atol(argv[i]);
	char *dst = allocate(most), *src = allocate(most);
	for (int i = 3; i < argc; i++) {
		size_t size = atol(argv[i]), pool = size > least ? size : least;
		long iterations = atol(strchr(argv[i], ':') + 1);
		double times[2];
		for (int in_place = 0; in_place < 2; in_place++) {
			mean(argv[1], dst, in_place ? dst : src, pool, size, iterations / 10 + 1);
			times[in_place] = average(mean(argv[1], dst, in_place ? dst : src, pool, size, iterations));
		}
		if (rank == 0) printf("result %zu %f %f\n", size, times[0], times[1]);
	}
}
