// Measures MPI's allreduce or broadcast.
#include <mpi.h>

#include "method.h"

static char *allocate(size_t bytes) { return memset(aligned_alloc(4096, bytes), 0, bytes); }

static void call(const char *operation, float *dst, float *src, size_t count) {
	if (operation[0] == 'b')
		MPI_Bcast(dst, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
	else
		MPI_Allreduce(src == dst ? MPI_IN_PLACE : src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void finish(void) {}

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static double average(double value) {
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	return value / ranks;
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	measure(argc, argv);
	fflush(stdout);
	return MPI_Finalize();
}
