// The part of the CUDA driver's ABI that gompi uses, so that building needs no toolkit.
// Included after the real cuda.h, it declares only gompi's own names, which a test then compares.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DRIVER_CONSTANTS(X)                        \
  X(CUDA_SUCCESS, 0)                               \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                   \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                 \
  X(CUDA_ERROR_DEINITIALIZED, 4)                   \
  X(CUDA_ERROR_NO_DEVICE, 100)                     \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)       \
  X(CUDA_ERROR_ILLEGAL_STATE, 401)                 \
  X(CUDA_ERROR_NOT_READY, 600)                     \
  X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)   \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)    \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)  \
  X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)          \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)           \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)            \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)        \
  X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)     \
  X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)           \
  X(CU_MEMORYTYPE_HOST, 1)                         \
  X(CU_MEMORYTYPE_DEVICE, 2)                       \
  X(CU_MEMHOSTREGISTER_PORTABLE, 1)                \
  X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)               \
  X(CU_IPC_HANDLE_SIZE, 64)                        \
  X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)         \
  X(CU_JIT_ERROR_LOG_BUFFER, 5)                    \
  X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)         \
  X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)    \
  X(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, 1)      \
  X(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, 2)         \
  X(CU_DEV_RESOURCE_TYPE_SM, 1)                    \
  X(CU_STREAM_NON_BLOCKING, 1)                     \
  X(CU_STREAM_WAIT_VALUE_GEQ, 0)                   \
  X(CU_STREAM_WRITE_VALUE_DEFAULT, 0)              \
  X(CU_EVENT_DISABLE_TIMING, 2)                    \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)              \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)            \
  X(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)       \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)              \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)             \
  X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)          \
  X(CU_GRAPH_USER_OBJECT_MOVE, 1)

#define DRIVER_CALLS(X)                                                                          \
  X(cuInit, unsigned)                                                                            \
  X(cuDriverGetVersion, int *)                                                                   \
  X(cuGetErrorName, CUresult, const char **)                                                     \
  X(cuGetErrorString, CUresult, const char **)                                                   \
  X(cuDeviceGetCount, int *)                                                                     \
  X(cuDeviceGet, CUdevice *, int)                                                                \
  X(cuDeviceGetName, char *, int, CUdevice)                                                      \
  X(cuDeviceGetUuid_v2, CUuuid *, CUdevice)                                                      \
  X(cuDeviceGetPCIBusId, char *, int, CUdevice)                                                  \
  X(cuDeviceTotalMem_v2, size_t *, CUdevice)                                                     \
  X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                   \
  X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                             \
  X(cuCtxGetCurrent, CUcontext *)                                                                \
  X(cuCtxPushCurrent_v2, CUcontext)                                                              \
  X(cuCtxPopCurrent_v2, CUcontext *)                                                             \
  X(cuCtxGetDevice, CUdevice *)                                                                  \
  X(cuCtxGetStreamPriorityRange, int *, int *)                                                   \
  X(cuCtxEnablePeerAccess, CUcontext, unsigned)                                                  \
  X(cuPointerGetAttributes, unsigned, CUpointer_attribute *, void **, CUdeviceptr)               \
  X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
  X(cuMemFree_v2, CUdeviceptr)                                                                   \
  X(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                               \
  X(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                           \
  X(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                                 \
  X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
  X(cuMemHostGetDevicePointer_v2, CUdeviceptr *, void *, unsigned)                               \
  X(cuMemHostUnregister, void *)                                                                 \
  X(cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr)                                            \
  X(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned)                              \
  X(cuIpcCloseMemHandle, CUdeviceptr)                                                            \
  X(cuModuleLoadDataEx, CUmodule *, const void *, unsigned, CUjit_option *, void **)             \
  X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                   \
  X(cuFuncGetAttribute, int *, CUfunction_attribute, CUfunction)                                 \
  X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, CUstream, void **, void **)                                                        \
  X(cuStreamCreateWithPriority, CUstream *, unsigned, int)                                       \
  X(cuStreamDestroy_v2, CUstream)                                                                \
  X(cuStreamSynchronize, CUstream)                                                               \
  X(cuStreamQuery, CUstream)                                                                     \
  X(cuStreamGetCtx, CUstream, CUcontext *)                                                       \
  X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                              \
  X(cuStreamWaitValue32_v2, CUstream, CUdeviceptr, uint32_t, unsigned)                           \
  X(cuStreamWriteValue32_v2, CUstream, CUdeviceptr, uint32_t, unsigned)                          \
  X(cuEventCreate, CUevent *, unsigned)                                                          \
  X(cuEventRecord, CUevent, CUstream)                                                            \
  X(cuEventDestroy_v2, CUevent)                                                                  \
  X(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)                                    \
  X(cuStreamGetCaptureInfo_v2, CUstream, CUstreamCaptureStatus *, uint64_t *, CUgraph *,         \
    const CUgraphNode **, size_t *)                                                              \
  X(cuUserObjectCreate, CUuserObject *, void *, CUhostFn, unsigned, unsigned)                    \
  X(cuUserObjectRelease, CUuserObject, unsigned)                                                 \
  X(cuGraphRetainUserObject, CUgraph, CUuserObject, unsigned, unsigned)

// This is the part of CUdevResource that gompi reads, with room for the rest to grow.
typedef struct {
  uint64_t head[12];
  unsigned multiprocessors;
  char rest[156];
} context_resource;

#ifndef CUDA_VERSION
#define DEFINE_CONSTANT(name, value) name = value,
enum { DRIVER_CONSTANTS(DEFINE_CONSTANT) };

typedef int CUresult, CUdevice, CUdevice_attribute, CUpointer_attribute, CUfunction_attribute,
    CUjit_option, CUstreamCaptureMode, CUstreamCaptureStatus;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUuserObject_st *CUuserObject;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char reserved[CU_IPC_HANDLE_SIZE]; } CUipcMemHandle;
typedef void (*CUhostFn)(void *);
#endif
