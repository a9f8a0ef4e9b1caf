// Compiles only if api.h agrees with the real cuda.h.
#include <cuda.h>

#include "api.h"

// CUDA 13 renames it; the symbol that we load keeps this signature in every driver.
#if CUDA_VERSION >= 13000
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *, CUevent, CUevent);
#endif

#define SAME_VALUE(name, value) _Static_assert(name == value, #name);
CONSTANTS(SAME_VALUE)

#define SAME_SIGNATURE(name, since, parameters, arguments) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(&name), CUresult(*) parameters), #name);
FUNCTIONS(SAME_SIGNATURE)

#define SAME_LAYOUT(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs) && _Alignof(ours) >= _Alignof(theirs), #theirs);
#define SAME_FIELD(ours, field, theirs, their_field)                                          \
  _Static_assert(offsetof(ours, field) == offsetof(theirs, their_field) &&                    \
                     sizeof(((ours *)0)->field) == sizeof(((theirs *)0)->their_field), #their_field);

SAME_LAYOUT(pool_properties, CUmemPoolProps)
SAME_FIELD(pool_properties, allocType, CUmemPoolProps, allocType)
SAME_FIELD(pool_properties, handleTypes, CUmemPoolProps, handleTypes)
SAME_FIELD(pool_properties, locationType, CUmemPoolProps, location.type)
SAME_FIELD(pool_properties, locationId, CUmemPoolProps, location.id)
SAME_FIELD(pool_properties, maxSize, CUmemPoolProps, maxSize)
SAME_LAYOUT(sm_resource, CUdevResource)
SAME_FIELD(sm_resource, kind, CUdevResource, type)
SAME_FIELD(sm_resource, smCount, CUdevResource, sm.smCount)
SAME_LAYOUT(device_uuid, CUuuid)
SAME_LAYOUT(ipc_handle, CUipcMemHandle)

SAME_LAYOUT(unsigned, CUresult)
SAME_LAYOUT(int, CUdevice)
SAME_LAYOUT(uintptr_t, CUdeviceptr)
SAME_LAYOUT(uintptr_t, CUcontext)
