// NVML, which ignores CUDA_VISIBLE_DEVICES. MUSTER_STANDIN_BREAK makes it fail: "driver"
// when it starts, and a GPU's number when that GPU is opened.
#include "standin.h"

enum { NVML_INVALID_ARGUMENT = 2, NVML_NOT_SUPPORTED = 3, NVML_GPU_IS_LOST = 15, NVML_VERSION_MISMATCH = 18 };

typedef struct {
  unsigned long long total, free, used;
} memory_info;

static bool broken(const char *part) { return !strcmp(getenv("MUSTER_STANDIN_BREAK") ?: "", part); }

API const char *nvmlErrorString(int code) {
  return code == NVML_GPU_IS_LOST ? "GPU is lost" : code == NVML_VERSION_MISMATCH ? "Driver/library version mismatch" : "Invalid Argument";
}

API int nvmlInit_v2(void) { return broken("driver") ? NVML_VERSION_MISMATCH : 0; }
API int nvmlShutdown(void) { return 0; }
API int nvmlDeviceGetCount_v2(unsigned *count) { return *count = gpu_count, 0; }

API int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu **device) {
  char number[16];
  snprintf(number, sizeof number, "%u", index);
  if (index >= (unsigned)gpu_count) return NVML_INVALID_ARGUMENT;
  return *device = &gpus[index], broken(number) ? NVML_GPU_IS_LOST : 0;
}

API int nvmlDeviceGetUUID(gpu *device, char *uuid, unsigned size) { return snprintf(uuid, size, "%s", device->uuid), 0; }
API int nvmlDeviceGetName(gpu *device, char *name, unsigned size) { return snprintf(name, size, GPU_NAME), 0; }
API int nvmlDeviceGetMigMode(gpu *device, unsigned *current, unsigned *pending) { return NVML_NOT_SUPPORTED; }
API int nvmlDeviceGetMemoryInfo(gpu *device, memory_info *info) { return *info = (memory_info){GPU_MEMORY, GPU_MEMORY, 0}, 0; }
API int nvmlDeviceGetNumGpuCores(gpu *device, unsigned *cores) { return *cores = GPU_SMS * 128, 0; }
API int nvmlDeviceGetCudaComputeCapability(gpu *device, int *major, int *minor) { return *major = 9, *minor = 0, 0; }
