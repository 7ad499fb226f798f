//go:build cgo

// Operations in a device's context. Each leaves the thread as it found it.
#define BRIDGE_IMPLEMENTATION
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "bridge.h"

// While any thread captures a graph in global mode, calls that might synchronise are refused and
// spoil the capture, unless the calling thread is in relaxed mode. Enqueueing needs no such care.
enum purpose { ENQUEUE, MANAGE };

typedef struct {
  int pushed, relaxed;
  CUstreamCaptureMode mode;
} thread_state;

static outcome enter(thread_state *saved, CUcontext context, enum purpose purpose) {
  outcome out = {0};
  CUcontext current;
  if (!CALL(cuCtxGetCurrent, &current)) return out;
  if (current != context && !(saved->pushed = CALL(cuCtxPushCurrent_v2, context))) return out;
  saved->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (purpose == MANAGE) saved->relaxed = CALL(cuThreadExchangeStreamCaptureMode, &saved->mode);
  return out;
}

static void leave(thread_state *saved) {
  CUcontext popped;
  if (saved->relaxed) driver.cuThreadExchangeStreamCaptureMode(&saved->mode);
  if (saved->pushed) driver.cuCtxPopCurrent_v2(&popped);
}

// Makes context current until the function returns, and declares out for CALL.
#define ENTER(context, purpose)                               \
  thread_state saved __attribute__((cleanup(leave))) = {0};   \
  outcome out = enter(&saved, (CUcontext)(context), purpose); \
  if (out.code != CUDA_SUCCESS) return out

outcome device_alloc(uintptr_t context, size_t bytes) {
  ENTER(context, MANAGE);
  CUdeviceptr p;
  if (CALL(cuMemAlloc_v2, &p, bytes)) out.value = p;
  return out;
}

outcome device_free(uintptr_t context, uintptr_t p) {
  ENTER(context, MANAGE);
  CALL(cuMemFree_v2, p);
  return out;
}

outcome device_zero(uintptr_t context, uintptr_t stream, uintptr_t p, size_t bytes) {
  ENTER(context, MANAGE);
  if (CALL(cuMemsetD8Async, p, 0, bytes, (CUstream)stream)) CALL(cuStreamSynchronize, (CUstream)stream);
  return out;
}

outcome device_upload(uintptr_t context, uintptr_t stream, uintptr_t dst, char *src, size_t bytes) {
  ENTER(context, MANAGE);
  if (CALL(cuMemcpyHtoDAsync_v2, dst, src, bytes, (CUstream)stream))
    CALL(cuStreamSynchronize, (CUstream)stream);
  return out;
}

outcome device_download(uintptr_t context, uintptr_t stream, char *dst, uintptr_t src, size_t bytes) {
  ENTER(context, MANAGE);
  // A copy to pageable memory waits for its stream inside the driver, where it can hold up other
  // threads' calls. So the waiting is done first.
  if (CALL(cuStreamSynchronize, (CUstream)stream) &&
      CALL(cuMemcpyDtoHAsync_v2, dst, src, bytes, (CUstream)stream))
    CALL(cuStreamSynchronize, (CUstream)stream);
  return out;
}

outcome device_export(uintptr_t context, uintptr_t p, CUipcMemHandle *handle) {
  ENTER(context, MANAGE);
  CALL(cuIpcGetMemHandle, handle, p);
  return out;
}

outcome device_import(uintptr_t context, CUipcMemHandle *handle) {
  ENTER(context, MANAGE);
  CUdeviceptr p;
  if (CALL(cuIpcOpenMemHandle_v2, &p, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)) out.value = p;
  return out;
}

outcome device_unimport(uintptr_t context, uintptr_t p) {
  ENTER(context, MANAGE);
  CALL(cuIpcCloseMemHandle, p);
  return out;
}

outcome device_enable_peer(uintptr_t context, uintptr_t peer) {
  ENTER(context, MANAGE);
  CALL(cuCtxEnablePeerAccess, (CUcontext)peer, 0);
  return out.code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? (outcome){0} : out;
}

outcome device_register(uintptr_t context, char *memory, size_t bytes) {
  ENTER(context, MANAGE);
  CUdeviceptr p;
  if (!CALL(cuMemHostRegister_v2, memory, bytes, CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE))
    return out;
  if (CALL(cuMemHostGetDevicePointer_v2, &p, memory, 0))
    out.value = p;
  else
    CALL(cuMemHostUnregister, memory);
  return out;
}

outcome device_unregister(uintptr_t context, char *memory) {
  ENTER(context, MANAGE);
  CALL(cuMemHostUnregister, memory);
  return out;
}

outcome device_load_module(uintptr_t context, char *ptx, char *log, size_t log_bytes) {
  ENTER(context, MANAGE);
  CUmodule module;
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)log_bytes};
  if (CALL(cuModuleLoadDataEx, &module, ptx, 2, options, values)) out.value = (uintptr_t)module;
  return out;
}

outcome device_load_function(uintptr_t context, uintptr_t module, char *name) {
  ENTER(context, MANAGE);
  CUfunction function;
  int threads;
  if (!CALL(cuModuleGetFunction, &function, (CUmodule)module, name)) return out;
  out.value = (uintptr_t)function;
  if (driver.cuFuncLoad) CALL(cuFuncLoad, function);
  // Drivers without cuFuncLoad load a function in order to answer this.
  CALL(cuFuncGetAttribute, &threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
  return out;
}

outcome device_launch(uintptr_t context, uintptr_t stream, uintptr_t function, unsigned blocks,
                      unsigned threads, char *params, size_t bytes) {
  ENTER(context, ENQUEUE);
  void *whole[] = {params};
  void *part[] = {(void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, params, (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, &bytes, NULL};
  CALL(cuLaunchKernel, (CUfunction)function, blocks, 1, 1, threads, 1, 1, 0, (CUstream)stream, bytes ? NULL : whole,
       bytes ? part : NULL);
  return out;
}

outcome device_new_stream(uintptr_t context) {
  ENTER(context, MANAGE);
  CUstream stream;
  int lowest, highest;
  if (CALL(cuCtxGetStreamPriorityRange, &lowest, &highest) &&
      CALL(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, highest))
    out.value = (uintptr_t)stream;
  return out;
}

outcome device_destroy_stream(uintptr_t context, uintptr_t stream) {
  ENTER(context, MANAGE);
  CALL(cuStreamDestroy_v2, (CUstream)stream);
  return out;
}

outcome device_synchronize(uintptr_t context, uintptr_t stream) {
  ENTER(context, MANAGE);
  CALL(cuStreamSynchronize, (CUstream)stream);
  return out;
}

static outcome context_ordinal(CUcontext context) {
  ENTER(context, ENQUEUE);
  CUdevice device;
  if (CALL(cuCtxGetDevice, &device)) out.value = device;
  return out;
}

outcome device_stream_place(uintptr_t context, uintptr_t stream) {
  ENTER(context, MANAGE);
  CUcontext owner;
  if (!CALL(cuStreamGetCtx, (CUstream)stream, &owner)) return out;
  out = context_ordinal(owner);
  // A green context has only some of its device's multiprocessors.
  if (owner != (CUcontext)context && driver.cuCtxGetDevResource) {
    context_resource resource = {0};
    if (driver.cuCtxGetDevResource(owner, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
      out.value |= (uint64_t)resource.multiprocessors << 32;
  }
  return out;
}

// device_failure is called in the background, so it must be kept out of a driver that exit() is
// tearing down. A handler that was registered after the driver's own runs before it.
static atomic_int exiting, querying;

static void stop_querying(void) {
  exiting = 1;
  for (int milliseconds = 0; querying && milliseconds < 100; milliseconds++) usleep(1000);
}

static void register_stop(void) { atexit(stop_querying); }

static outcome query(uintptr_t context, uintptr_t stream) {
  ENTER(context, MANAGE);
  CALL(cuStreamQuery, (CUstream)stream);
  return out;
}

outcome device_failure(uintptr_t context, uintptr_t stream) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_stop);
  querying++;
  outcome out = exiting ? (outcome){0} : query(context, stream);
  querying--;
  return out.code == CUDA_ERROR_NOT_READY || out.code == CUDA_ERROR_DEINITIALIZED ? (outcome){0} : out;
}

outcome device_new_event(uintptr_t context) {
  ENTER(context, MANAGE);
  CUevent event;
  if (CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) out.value = (uintptr_t)event;
  return out;
}

outcome device_destroy_event(uintptr_t context, uintptr_t event) {
  ENTER(context, MANAGE);
  CALL(cuEventDestroy_v2, (CUevent)event);
  return out;
}

outcome device_record(uintptr_t context, uintptr_t stream, uintptr_t event) {
  ENTER(context, ENQUEUE);
  CALL(cuEventRecord, (CUevent)event, (CUstream)stream);
  return out;
}

outcome device_wait_event(uintptr_t context, uintptr_t stream, uintptr_t event) {
  ENTER(context, ENQUEUE);
  CALL(cuStreamWaitEvent, (CUstream)stream, (CUevent)event, 0);
  return out;
}

outcome device_wait_value(uintptr_t context, uintptr_t stream, uintptr_t address, uint32_t value) {
  ENTER(context, ENQUEUE);
  CALL(cuStreamWaitValue32_v2, (CUstream)stream, address, value, CU_STREAM_WAIT_VALUE_GEQ);
  return out;
}

outcome device_write_value(uintptr_t context, uintptr_t stream, uintptr_t address, uint32_t value) {
  ENTER(context, ENQUEUE);
  CALL(cuStreamWriteValue32_v2, (CUstream)stream, address, value, CU_STREAM_WRITE_VALUE_DEFAULT);
  return out;
}

uintptr_t references_new(void) {
  atomic_long *count = malloc(sizeof *count);
  if (!count) abort();  // as the Go runtime does when memory runs out
  atomic_init(count, 1);
  return (uintptr_t)count;
}

long references_count(uintptr_t references) { return *(atomic_long *)references; }

static void drop(void *count) {
  if (atomic_fetch_sub((atomic_long *)count, 1) == 1) free(count);
}

void references_drop(uintptr_t references) { drop((void *)references); }

// Gives the ID of the stream's capture, plus one so that zero can mean none.
static outcome find_capture(CUstream stream, CUgraph *graph) {
  outcome out = {0};
  CUstreamCaptureStatus status;
  uint64_t id = 0;
  if (!CALL(cuStreamGetCaptureInfo_v2, stream, &status, &id, graph, NULL, NULL)) return out;
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) out.value = id + 1;
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    note(&out, "cuStreamGetCaptureInfo_v2", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return out;
}

outcome device_capturing(uintptr_t context, uintptr_t stream) {
  ENTER(context, ENQUEUE);
  return find_capture((CUstream)stream, NULL);
}

outcome device_keep_for_graph(uintptr_t context, uintptr_t stream, uintptr_t references) {
  ENTER(context, MANAGE);
  CUgraph graph;
  CUuserObject object;
  out = find_capture((CUstream)stream, &graph);
  if (!out.value) note(&out, "cuGraphRetainUserObject", CUDA_ERROR_ILLEGAL_STATE);
  if (out.code != CUDA_SUCCESS ||
      !CALL(cuUserObjectCreate, &object, (void *)references, drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
    return out;
  atomic_fetch_add((atomic_long *)references, 1);
  if (!CALL(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE))
    CALL(cuUserObjectRelease, object, 1);
  return out;
}
