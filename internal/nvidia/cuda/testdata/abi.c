// Compiles, after the real cuda.h, only if abi.h agrees with it.
#include "../abi.h"

#if CUDA_VERSION >= 13000
// CUDA 13's drivers keep this call, but its header declares only the next version.
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                                   const CUgraphNode **, size_t *);
#endif

#define SAME_VALUE(name, value) _Static_assert(name == value, #name);
DRIVER_CONSTANTS(SAME_VALUE)

#define SAME_TYPE(name, ...) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), CUresult(__VA_ARGS__)), #name);
DRIVER_CALLS(SAME_TYPE)

_Static_assert(offsetof(CUdevResource, sm.smCount) == offsetof(context_resource, multiprocessors), "smCount");
_Static_assert(sizeof(CUdevResource) <= sizeof(context_resource), "CUdevResource");
_Static_assert(sizeof(CUuuid) == 16 && sizeof(CUipcMemHandle) == 64 && sizeof(CUdeviceptr) == 8, "layouts");
