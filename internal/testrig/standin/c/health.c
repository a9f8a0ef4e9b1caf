// Versions, and what NVML knows of a GPU's condition. With MUSTER_STANDIN_BREAK set to "health" the first GPU
// has every fault, and with "container" none of its condition is supported. MUSTER_STANDIN_DRIVER sets the version.
#include "hardware.h"

enum { NOT_SUPPORTED = 3, THERMAL_SLOWDOWN = 64 | 8, POWER_CAP = 4 };

static bool is(const char *state) { return !strcmp(getenv("MUSTER_STANDIN_BREAK") ?: "", state); }
static bool unhealthy(gpu *device) { return device == gpus && is("health"); }

// An answer that is not supported leaves rubbish behind, which nobody may read.
#define ANSWER(place, value) (*(place) = is("container") ? 255 : (value), is("container") ? NOT_SUPPORTED : 0)

API int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0, 0; }
API int nvmlSystemGetCudaDriverVersion(int *version) { return *version = 13000, 0; }

API int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  return snprintf(version, size, "%s", getenv("MUSTER_STANDIN_DRIVER") ?: "580.1"), 0;
}

API int nvmlDeviceGetTotalEccErrors(gpu *device, int type, int counter, unsigned long long *count) {
  const int uncorrected = 1, since_boot = 0;
  return ANSWER(count, type != uncorrected || counter != since_boot ? 99 : unhealthy(device) ? 3 : trait(device, "ecc"));
}

API int nvmlDeviceGetRemappedRows(gpu *device, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  *corrected = *uncorrected = 1, *pending = unhealthy(device);
  return ANSWER(failed, unhealthy(device));
}

API int nvmlDeviceGetCurrentClocksThrottleReasons(gpu *device, unsigned long long *reasons) {
  return ANSWER(reasons, unhealthy(device) ? THERMAL_SLOWDOWN : POWER_CAP);
}

API int nvmlDeviceGetCurrPcieLinkWidth(gpu *device, unsigned *lanes) { return ANSWER(lanes, unhealthy(device) ? 4 : 16); }
API int nvmlDeviceGetMaxPcieLinkWidth(gpu *device, unsigned *lanes) { return ANSWER(lanes, 16); }
API int nvmlDeviceGetComputeMode(gpu *device, int *mode) { return ANSWER(mode, trait(device, "mode")); }
