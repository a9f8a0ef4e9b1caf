// libcuda's devices and contexts, and the checks that the other calls make.
#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include "hardware.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
__thread char last_refusal[256];

gpu gpus[MAX_GPUS];
int gpu_count;

static gpu *visible[MAX_GPUS];
static int visible_count = -1;  // until cuInit

static struct {
  object object;
  int retained;
} primary[MAX_GPUS];

__thread object *current_context;

// Like the driver, the libraries know nothing of a GPU whose device file a cgroup keeps from this process.
static bool is_filtered(int index) {
  const char *prefix = getenv("MUSTER_STANDIN_DEVICE_FILES");
  char path[4096];
  snprintf(path, sizeof path, "%s%d", prefix ?: "", index);
  return prefix && access(path, R_OK) && errno == EPERM;
}

__attribute__((constructor)) static void find_gpus(void) {
  char *list = strdup(getenv("MUSTER_STANDIN_GPUS") ?: ""), *rest = list;
  char *uuid;
  for (int i = 0; i < MAX_GPUS && (uuid = strsep(&rest, ",")) && *uuid; i++)
    if (!is_filtered(i)) snprintf(gpus[gpu_count++].uuid, sizeof gpus->uuid, "%s", uuid);
  free(list);
}

int refuse(const char *call, int code, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_refusal, sizeof last_refusal, format, values);
  va_end(values);
  fprintf(stderr, "stand-in: %s refused: %s\n", call, last_refusal);
  return code;
}

gpu *current_gpu(void) { return current_context->gpu; }

int check_context(const char *call) {
  if (visible_count < 0) return refuse(call, NOT_INITIALIZED, "cuInit was not called");
  if (!current_context || current_context->kind != CONTEXT) return refuse(call, INVALID_CONTEXT, "this thread has no context");
  return trait(current_gpu(), "lost") ? LAUNCH_FAILED : current_gpu()->fault;
}

int check_object(const char *call, const void *handle, kind kind, const char *name) {
  const object *o = handle;
  if ((uintptr_t)o < 4096 || o->kind != kind) return refuse(call, INVALID_HANDLE, "the %s is null, destroyed or something else", name);
  if (o->gpu == current_gpu()) return 0;
  return refuse(call, INVALID_CONTEXT, "the %s is of cuda:%d, and the context of cuda:%d", name, o->gpu->ordinal, current_gpu()->ordinal);
}

int check_ordinal(const char *call, int ordinal, gpu **found) {
  if (visible_count < 0) return refuse(call, NOT_INITIALIZED, "cuInit was not called");
  if (ordinal < 0 || ordinal >= visible_count) return INVALID_DEVICE;
  *found = visible[ordinal];
  return 0;
}

void *new_object(kind kind, size_t size) {
  object *o = calloc(1, size);
  *o = (object){kind, current_gpu()};
  return o;
}

static gpu *numbered(long n) {
  bool as_nvml = !strcmp(getenv("CUDA_DEVICE_ORDER") ?: "", "PCI_BUS_ID") && !getenv("MUSTER_STANDIN_ORDERS_DIFFER");
  return n >= 0 && n < gpu_count ? &gpus[(n + !as_nvml) % gpu_count] : NULL;
}

// Returns the GPU that an entry of CUDA_VISIBLE_DEVICES names, if it names just one.
static gpu *named(const char *name) {
  char *end;
  long n = strtol(name, &end, 10);
  if (end != name) return numbered(n);
  gpu *match = NULL;
  for (gpu *g = gpus; *name && g < gpus + gpu_count; g++) {
    if (strncmp(g->uuid, name, strlen(name))) continue;
    if (match) return NULL;
    match = g;
  }
  return match;
}

// As in CUDA, the mask ends at its first bad entry, and a repeated one is an error.
API int cuInit(unsigned flags) {
  LOCKED;
  if (visible_count >= 0) return 0;
  if (trait(NULL, "fabric")) return SYSTEM_NOT_READY;
  open_driver();  // for the life of the process
  char mask[1024], *rest = mask;
  bool masked = getenv("CUDA_VISIBLE_DEVICES");
  snprintf(mask, sizeof mask, "%s", getenv("CUDA_VISIBLE_DEVICES") ?: "");
  int count = 0, absent = 0;
  for (gpu *g; (g = masked ? named(strsep(&rest, ",") ?: "") : numbered(count + absent));) {
    if (trait(g, "lost") || trait(g, "mig")) {
      if (masked) break;
      absent++;
      continue;
    }
    for (int i = 0; i < count; i++)
      if (visible[i] == g) return INVALID_DEVICE;
    visible[count] = g;
    g->ordinal = count++;
  }
  if (count == 0) return NO_DEVICE;
  visible_count = count;
  return 0;
}

int cuda_version(void) { return atoi(getenv("MUSTER_STANDIN_CUDA_VERSION") ?: "13000"); }

API int cuDriverGetVersion(int *version) { return *version = cuda_version(), 0; }

API int cuGetErrorName(int code, const char **name) {
  static const char *const names[] = {
#define NAME(code) [code] = "CUDA_ERROR_" #code
      "CUDA_SUCCESS", NAME(INVALID_VALUE), NAME(OUT_OF_MEMORY), NAME(NOT_INITIALIZED), NAME(NO_DEVICE), NAME(INVALID_DEVICE),
      NAME(INVALID_IMAGE), NAME(INVALID_CONTEXT), NAME(ALREADY_MAPPED), NAME(INVALID_HANDLE), NAME(NOT_FOUND), NAME(NOT_READY), NAME(ILLEGAL_ADDRESS),
      NAME(LAUNCH_FAILED), NAME(SYSTEM_NOT_READY), NAME(CAPTURE_UNSUPPORTED)};
  *name = code >= 0 && code <= CAPTURE_UNSUPPORTED ? names[code] : NULL;
  return *name ? 0 : INVALID_VALUE;
}

API int cuGetErrorString(int code, const char **text) {
  if (code == ILLEGAL_ADDRESS) return *text = "an illegal memory access was encountered", 0;
  return cuGetErrorName(code, text);
}

API int cuDeviceGetCount(int *count) {
  DEVICE(g, 0);
  return *count = visible_count, 0;
}

API int cuDeviceGet(int *device, int ordinal) {
  DEVICE(g, ordinal);
  return *device = ordinal, 0;
}

API int cuDeviceGetName(char *name, int size, int device) {
  DEVICE(g, device);
  return snprintf(name, size, GPU_NAME), 0;
}

API int cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
  DEVICE(g, device);
  const char *digits = g->uuid + strlen("GPU");
  for (int i = 0; i < 16; i++, digits += 2) {
    digits += *digits == '-';
    sscanf(digits, "%2hhx", &uuid[i]);
  }
  return 0;
}

API int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  DEVICE(g, device);
  return *bytes = GPU_MEMORY, 0;
}

API int cuDeviceGetAttribute(int *value, int attribute, int device) {
  DEVICE(g, device);
  switch (attribute) {
    case 16: return *value = GPU_SMS, 0;
    case 75: return *value = 9, 0;  // compute capability
    case 76: return *value = 0, 0;
  }
  REFUSE(INVALID_VALUE, "attribute %d has no stand-in", attribute);
}

API int cuDevicePrimaryCtxRetain(object **context, int device) {
  DEVICE(g, device);
  primary[device].object = (object){CONTEXT, g};
  primary[device].retained++;
  return *context = &primary[device].object, 0;
}

API int cuDevicePrimaryCtxRelease_v2(int device) {
  DEVICE(g, device);
  if (primary[device].retained == 0) REFUSE(INVALID_CONTEXT, "the context is not retained");
  if (--primary[device].retained == 0) primary[device].object.kind = DESTROYED;
  return 0;
}

API int cuCtxSetCurrent(object *context) {
  LOCKED;
  if (context && context->kind != CONTEXT) REFUSE(INVALID_CONTEXT, "that is no live context");
  return current_context = context, 0;
}

API int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  ENTER;
  return *least = 0, *greatest = -5, 0;
}
