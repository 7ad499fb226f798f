// Initialisation, devices, contexts and errors.
#include <pthread.h>
#include <stdarg.h>

#include "driver.h"

namespace {

Context *const contexts = new Context[gpu_count]{};
int visible_count;
thread_local std::vector<Context *> context_stack;

Context *current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

int find_gpu(const std::string &name) {
  for (int gpu = 0; gpu < gpu_count; gpu++) {
    char uuid[41];
    gpu_uuid_text(gpu, uuid);
    if (name == std::to_string(gpu) || (name.size() > 4 && std::string(uuid).rfind(name, 0) == 0)) return gpu;
  }
  return -1;
}

// As in CUDA, the list ends at its first invalid entry.
void find_visible_devices() {
  const char *variable = getenv("CUDA_VISIBLE_DEVICES");
  std::string list = variable ? variable : "0,1,2,3";
  for (size_t start = 0, end; start < list.size() && visible_count < gpu_count; start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    int gpu = find_gpu(list.substr(start, end - start));
    if (gpu < 0) break;
    contexts[visible_count].ordinal = visible_count;
    contexts[visible_count++].gpu = gpu;
  }
  initialized = visible_count > 0;
  pthread_atfork(nullptr, nullptr, [] { initialized = false; });
}

CUresult check_initialized() { return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult check_device(CUdevice device) {
  TRY(check_initialized());
  return device >= 0 && device < visible_count ? CUresult{CUDA_SUCCESS} : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

void die(const char *format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "simulated CUDA driver: %s\n", message);
  abort();
}

Call::Call(const char *name) : name(name), context(current_context()) {
  if (!initialized) die("%s before cuInit, or in a forked child", name);
  if (!context) die("%s with no current context", name);
  lock = Lock(driver_mutex);
}

void Call::require_owner(const Context *owner, const char *what) const {
  if (owner != context)
    die("%s on %s of device %d in the context of device %d", name, what, owner->ordinal, context->ordinal);
}

CUresult cuInit(unsigned) {
  static std::once_flag once;
  std::call_once(once, find_visible_devices);
  return visible_count ? check_initialized() : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 12040;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define MATCH_ERROR(constant, value) \
  if (code == value && !strncmp(*name = #constant, "CUDA_", 5)) return CUDA_SUCCESS;
  DRIVER_CONSTANTS(MATCH_ERROR)
  OTHER_ERRORS(MATCH_ERROR)
  *name = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char **text) {
  *text = "simulated";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = visible_count;
  return check_initialized();
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  snprintf(name, length, "%s", gpu_name);
  return check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  TRY(check_device(device));
  gpu_uuid(contexts[device].gpu, uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
  TRY(check_device(device));
  snprintf(id, length, "FFFF:%02X:00.0", contexts[device].gpu);  // No real host has this domain.
  return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxGetDevResource(CUcontext context, context_resource *resource, int type) {
  resource->multiprocessors = context->multiprocessors ? context->multiprocessors : gpu_multiprocessors;
  return type == CU_DEV_RESOURCE_TYPE_SM ? CUresult{CUDA_SUCCESS} : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  *bytes = gpu_memory;
  return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = gpu_multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: *value = has_mps(); break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  TRY(check_device(device));
  Lock lock(driver_mutex);
  *context = &contexts[device];
  contexts[device].active = true;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  TRY(check_device(device));
  Lock lock(driver_mutex);
  *flags = 0;
  *active = contexts[device].active;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current_context();
  return check_initialized();
}

EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
  if (!context_stack.empty()) context_stack.pop_back();
  if (context) context_stack.push_back(context);
  return check_initialized();
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  TRY(check_initialized());
  if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = current_context()->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  Call call(__func__);
  TRY(forbid_during_capture());
  if (peer == call.context || !has_peer_access(peer->gpu, call.context->gpu)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  drain(call, call.context);
  drain(call, peer);
  return call.context->peers[peer->ordinal].exchange(true) ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
}
