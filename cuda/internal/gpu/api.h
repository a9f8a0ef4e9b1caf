// The part of the CUDA driver's API that this package uses, declared here so that
// it builds with no toolkit. testdata/check.c compares it all with the real cuda.h.
#pragma once
#include <stddef.h>
#include <stdint.h>

// X(name, value)
#define CONSTANTS(X)                                    \
  X(CUDA_SUCCESS, 0)                                    \
  X(CUDA_ERROR_INVALID_VALUE, 1)                        \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                        \
  X(CUDA_ERROR_ECC_UNCORRECTABLE, 214)                  \
  X(CUDA_ERROR_NVLINK_UNCORRECTABLE, 220)               \
  X(CUDA_ERROR_CONTAINED, 226)                          \
  X(CUDA_ERROR_NOT_FOUND, 500)                          \
  X(CUDA_ERROR_NOT_READY, 600)                          \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                    \
  X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                     \
  X(CUDA_ERROR_ASSERT, 710)                             \
  X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714)               \
  X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715)                \
  X(CUDA_ERROR_MISALIGNED_ADDRESS, 716)                 \
  X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717)              \
  X(CUDA_ERROR_INVALID_PC, 718)                         \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)                      \
  X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721)                 \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                      \
  X(CUDA_ERROR_EXTERNAL_DEVICE, 911)                    \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)       \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)   \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)   \
  X(CU_STREAM_NON_BLOCKING, 1)                          \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                  \
  X(CU_EVENT_DISABLE_TIMING, 2)                         \
  X(CU_MEMHOSTALLOC_PORTABLE, 1)                        \
  X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                   \
  X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                     \
  X(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 3) \
  X(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 4)               \
  X(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 5)            \
  X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                  \
  X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10) \
  X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)              \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(CU_JIT_ERROR_LOG_BUFFER, 5)                         \
  X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)              \
  X(CU_DEV_RESOURCE_TYPE_SM, 1)                         \
  X(CU_GREEN_CTX_DEFAULT_STREAM, 1)

typedef struct {
  unsigned allocType, handleTypes, locationType;
  int locationId;
  uintptr_t win32SecurityAttributes;
  size_t maxSize;
  unsigned char reserved[56];
} pool_properties;

typedef struct {
  unsigned kind;
  unsigned char internal[92];
  unsigned smCount;
  uint32_t more;
  uint64_t rest[5];
} sm_resource;

typedef struct {
  char bytes[16];
} device_uuid;

typedef struct {
  char bytes[64];
} ipc_handle;

#ifndef CUDA_VERSION
#define AS_ENUMERATOR(name, value) name = value,
enum { CONSTANTS(AS_ENUMERATOR) };

// Handles are integers here, so that Go's collector never mistakes one for its own pointer.
typedef uintptr_t CUcontext, CUstream, CUevent, CUmodule, CUfunction, CUmemoryPool, CUgraph, CUgraphExec,
    CUgreenCtx, CUdevResourceDesc, CUdeviceptr;
typedef unsigned CUresult;
typedef int CUdevice;
typedef pool_properties CUmemPoolProps;
typedef sm_resource CUdevResource;
typedef device_uuid CUuuid;
typedef ipc_handle CUipcMemHandle;
#endif

// X(symbol, since, (parameters), (arguments)). Symbols are the versioned ones, whose
// signatures never change. Those since 0 are required; for the others, since names
// the release of CUDA that their absence asks for.
#define FUNCTIONS(X)                                                                                              \
  X(cuInit, 0, (unsigned flags), (flags))                                                                         \
  X(cuDriverGetVersion, 0, (int *out), (out))                                                                     \
  X(cuGetErrorName, 0, (CUresult r, const char **out), (r, out))                                                  \
  X(cuGetErrorString, 0, (CUresult r, const char **out), (r, out))                                                \
  X(cuDeviceGetCount, 0, (int *out), (out))                                                                       \
  X(cuDeviceGet, 0, (CUdevice *out, int ordinal), (out, ordinal))                                                 \
  X(cuDeviceGetName, 0, (char *out, int size, CUdevice d), (out, size, d))                                        \
  X(cuDeviceGetUuid_v2, 0, (CUuuid *out, CUdevice d), (out, d))                                                   \
  X(cuDeviceTotalMem_v2, 0, (size_t *out, CUdevice d), (out, d))                                                  \
  X(cuDeviceGetAttribute, 0, (int *out, unsigned attribute, CUdevice d), (out, attribute, d))                     \
  X(cuDevicePrimaryCtxRetain, 0, (CUcontext *out, CUdevice d), (out, d))                                          \
  X(cuDevicePrimaryCtxRelease_v2, 0, (CUdevice d), (d))                                                           \
  X(cuCtxSetCurrent, 0, (CUcontext c), (c))                                                                       \
  X(cuCtxGetStreamPriorityRange, 0, (int *least, int *most), (least, most))                                       \
  X(cuMemGetInfo_v2, 0, (size_t *available, size_t *total), (available, total))                                   \
  X(cuMemPoolCreate, 0, (CUmemoryPool *out, const CUmemPoolProps *p), (out, p))                                   \
  X(cuMemPoolSetAttribute, 0, (CUmemoryPool p, unsigned attribute, void *value), (p, attribute, value))           \
  X(cuMemPoolGetAttribute, 0, (CUmemoryPool p, unsigned attribute, void *value), (p, attribute, value))           \
  X(cuMemPoolTrimTo, 0, (CUmemoryPool p, size_t keep), (p, keep))                                                 \
  X(cuMemPoolDestroy, 0, (CUmemoryPool p), (p))                                                                   \
  X(cuMemAllocFromPoolAsync, 0, (CUdeviceptr *out, size_t n, CUmemoryPool p, CUstream s), (out, n, p, s))         \
  X(cuMemFreeAsync, 0, (CUdeviceptr a, CUstream s), (a, s))                                                       \
  X(cuMemAlloc_v2, 0, (CUdeviceptr *out, size_t n), (out, n))                                                     \
  X(cuMemFree_v2, 0, (CUdeviceptr a), (a))                                                                        \
  X(cuMemGetAddressRange_v2, 0, (CUdeviceptr *base, size_t *n, CUdeviceptr a), (base, n, a))                      \
  X(cuPointerGetAttribute, 0, (void *out, unsigned attribute, CUdeviceptr a), (out, attribute, a))                \
  X(cuIpcGetMemHandle, 0, (CUipcMemHandle *out, CUdeviceptr a), (out, a))                                         \
  X(cuIpcOpenMemHandle_v2, 0, (CUdeviceptr *out, CUipcMemHandle h, unsigned flags), (out, h, flags))              \
  X(cuIpcCloseMemHandle, 0, (CUdeviceptr a), (a))                                                                 \
  X(cuMemHostAlloc, 0, (void **out, size_t n, unsigned flags), (out, n, flags))                                   \
  X(cuMemFreeHost, 0, (void *a), (a))                                                                             \
  X(cuMemcpyAsync, 0, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s), (to, from, n, s))                 \
  X(cuMemcpyHtoDAsync_v2, 0, (CUdeviceptr to, const void *from, size_t n, CUstream s), (to, from, n, s))          \
  X(cuMemcpyDtoHAsync_v2, 0, (void *to, CUdeviceptr from, size_t n, CUstream s), (to, from, n, s))                \
  X(cuMemsetD8Async, 0, (CUdeviceptr to, unsigned char v, size_t n, CUstream s), (to, v, n, s))                   \
  X(cuMemsetD16Async, 0, (CUdeviceptr to, unsigned short v, size_t n, CUstream s), (to, v, n, s))                 \
  X(cuMemsetD32Async, 0, (CUdeviceptr to, unsigned v, size_t n, CUstream s), (to, v, n, s))                       \
  X(cuStreamCreateWithPriority, 0, (CUstream *out, unsigned flags, int priority), (out, flags, priority))         \
  X(cuStreamDestroy_v2, 0, (CUstream s), (s))                                                                     \
  X(cuStreamQuery, 0, (CUstream s), (s))                                                                          \
  X(cuStreamSynchronize, 0, (CUstream s), (s))                                                                    \
  X(cuStreamWaitEvent, 0, (CUstream s, CUevent e, unsigned flags), (s, e, flags))                                 \
  X(cuEventCreate, 0, (CUevent *out, unsigned flags), (out, flags))                                               \
  X(cuEventDestroy_v2, 0, (CUevent e), (e))                                                                       \
  X(cuEventRecord, 0, (CUevent e, CUstream s), (e, s))                                                            \
  X(cuEventQuery, 0, (CUevent e), (e))                                                                            \
  X(cuEventElapsedTime, 0, (float *ms, CUevent start, CUevent end), (ms, start, end))                             \
  X(cuModuleLoadDataEx, 0, (CUmodule *out, const void *image, unsigned n, unsigned *keys, void **values),         \
    (out, image, n, keys, values))                                                                                \
  X(cuModuleUnload, 0, (CUmodule m), (m))                                                                         \
  X(cuModuleGetFunction, 0, (CUfunction *out, CUmodule m, const char *name), (out, m, name))                      \
  X(cuModuleGetGlobal_v2, 0, (CUdeviceptr *out, size_t *n, CUmodule m, const char *name), (out, n, m, name))      \
  X(cuLaunchKernel, 0,                                                                                            \
    (CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
     CUstream s, void **args, void **extra),                                                                      \
    (f, gx, gy, gz, bx, by, bz, shared, s, args, extra))                                                          \
  X(cuFuncSetAttribute, 9000, (CUfunction f, unsigned attribute, int value), (f, attribute, value))               \
  X(cuStreamGetCtx, 9020, (CUstream s, CUcontext *out), (s, out))                                                 \
  X(cuStreamBeginCapture_v2, 10010, (CUstream s, unsigned mode), (s, mode))                                       \
  X(cuStreamEndCapture, 10010, (CUstream s, CUgraph *out), (s, out))                                              \
  X(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *out, CUgraph g, unsigned long long flags), (out, g, flags)) \
  X(cuGraphLaunch, 10010, (CUgraphExec g, CUstream s), (g, s))                                                    \
  X(cuGraphDestroy, 10010, (CUgraph g), (g))                                                                      \
  X(cuGraphExecDestroy, 10010, (CUgraphExec g), (g))                                                              \
  X(cuFuncGetParamInfo, 12040, (CUfunction f, size_t i, size_t *offset, size_t *size), (f, i, offset, size))      \
  X(cuDeviceGetDevResource, 12040, (CUdevice d, CUdevResource *out, unsigned kind), (d, out, kind))               \
  X(cuDevSmResourceSplitByCount, 12040,                                                                           \
    (CUdevResource *out, unsigned *n, const CUdevResource *all, CUdevResource *rest, unsigned flags,              \
     unsigned least),                                                                                             \
    (out, n, all, rest, flags, least))                                                                            \
  X(cuDevResourceGenerateDesc, 12040, (CUdevResourceDesc *out, CUdevResource *groups, unsigned n),                \
    (out, groups, n))                                                                                             \
  X(cuGreenCtxCreate, 12040, (CUgreenCtx *out, CUdevResourceDesc desc, CUdevice d, unsigned flags),               \
    (out, desc, d, flags))                                                                                        \
  X(cuCtxFromGreenCtx, 12040, (CUcontext *out, CUgreenCtx g), (out, g))                                           \
  X(cuGreenCtxDestroy, 12040, (CUgreenCtx g), (g))
