// The loops of bench_test.go, in C. It loads the cubin named by its argument, and for
// each loop named on its input runs one round and prints nanoseconds per operation.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { batch = 500, batches = 20, block_bytes = 64 << 20, lanes = 3, chunks = 96, chunk_bytes = 8 << 20 };

#define CHECK(call)                                            \
  do {                                                         \
    CUresult result = (call);                                  \
    if (result != CUDA_SUCCESS) {                              \
      fprintf(stderr, "%s: CUDA error %d\n", #call, result);   \
      exit(1);                                                 \
    }                                                          \
  } while (0)

static CUstream streams[lanes];
static CUdeviceptr on_device[lanes];
static void *input, *outputs[lanes];
static CUfunction nothing, twice;
static CUmemoryPool pool;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

static void launch(void) {
  int n = 1;
  void *args[] = {&on_device[0], &on_device[1], &n};
  CHECK(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, streams[0], args, NULL));
}

static void allocate(void) {
  CUdeviceptr p;
  CHECK(cuMemAllocFromPoolAsync(&p, block_bytes, pool, streams[0]));
  CHECK(cuMemFreeAsync(p, streams[0]));
}

static void allocate_in_use(void) {
  CUdeviceptr p;
  int n = 1;
  void *args[] = {&p, &on_device[1], &n};
  CHECK(cuMemAllocFromPoolAsync(&p, block_bytes, pool, streams[0]));
  CHECK(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, streams[0], args, NULL));
  CHECK(cuMemFreeAsync(p, streams[0]));
}

static double enqueue_time(void (*operation)(void)) {
  double total = 0;
  for (int b = 0; b < batches; b++) {
    double start = now();
    for (int i = 0; i < batch; i++) operation();
    total += now() - start;
    CHECK(cuStreamSynchronize(streams[0]));
  }
  return total / (batch * batches);
}

static double pipeline(void) {
  int n = chunk_bytes / sizeof(float);
  double start = now();
  for (int i = 0; i < chunks; i++) {
    int lane = i % lanes;
    void *args[] = {&on_device[lane], &n};
    CHECK(cuMemcpyHtoDAsync(on_device[lane], (char *)input + (size_t)i * chunk_bytes, chunk_bytes, streams[lane]));
    CHECK(cuLaunchKernel(twice, n / 256, 1, 1, 256, 1, 1, 0, streams[lane], args, NULL));
    CHECK(cuMemcpyDtoHAsync(outputs[lane], on_device[lane], chunk_bytes, streams[lane]));
  }
  for (int lane = 0; lane < lanes; lane++) CHECK(cuStreamSynchronize(streams[lane]));
  return (now() - start) / chunks;
}

int main(int argc, char **argv) {
  CUdevice device;
  CUcontext context;
  CUmodule module;
  cuuint64_t keep = -1;
  if (argc != 2) return 2;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, 0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoad(&module, argv[1]));
  CHECK(cuModuleGetFunction(&nothing, module, "nothing"));
  CHECK(cuModuleGetFunction(&twice, module, "twice"));
  CHECK(cuDeviceGetDefaultMemPool(&pool, device));
  CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
  CHECK(cuMemHostAlloc(&input, (size_t)chunks * chunk_bytes, 0));
  for (int lane = 0; lane < lanes; lane++) {
    CHECK(cuStreamCreate(&streams[lane], CU_STREAM_NON_BLOCKING));
    CHECK(cuMemAlloc(&on_device[lane], chunk_bytes));
    CHECK(cuMemHostAlloc(&outputs[lane], chunk_bytes, 0));
  }

  for (char loop[32]; scanf("%31s", loop) == 1; fflush(stdout)) {
    if (!strcmp(loop, "launch")) printf("%f\n", enqueue_time(launch));
    else if (!strcmp(loop, "allocate")) printf("%f\n", enqueue_time(allocate));
    else if (!strcmp(loop, "allocate-in-use")) printf("%f\n", enqueue_time(allocate_in_use));
    else if (!strcmp(loop, "pipeline")) printf("%f\n", pipeline());
    else return 2;
  }
  return 0;
}
