//go:build cgo

// Finding the driver, and the questions that need no context.
#define _GNU_SOURCE
#define BRIDGE_IMPLEMENTATION
#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bridge.h"

static const char library_name[] = "libcuda.so.1";

struct driver driver;
static atomic_int bound;
static const char *missing_call;

// Threads that race here store the same values. A driver too old for gompi's kernels is bound all
// the same, since it still knows which memory the host must not touch.
static void bind_calls(void *library) {
  const char *missing = NULL;
#define BIND(name, ...) \
  if (!(driver.name = dlsym(library, #name)) && !missing) missing = #name;
  DRIVER_CALLS(BIND)
  driver.cuFuncLoad = dlsym(library, "cuFuncLoad");
  driver.cuCtxGetDevResource = dlsym(library, "cuCtxGetDevResource");
  missing_call = missing;
  bound = driver.cuPointerGetAttributes != NULL;
}

char *driver_load(void) {
  if (!bound) {
    void *library = dlopen(library_name, RTLD_NOW);
    if (!library) return strdup(dlerror());
    bind_calls(library);
  }
  if (!missing_call) return NULL;
  char why[160];
  snprintf(why, sizeof why, "%s is too old to have %s", library_name, missing_call);
  return strdup(why);
}

static int read_loads(struct dl_phdr_info *info, size_t size, void *loads) {
  (void)size;
  *(unsigned long long *)loads = info->dlpi_adds;
  return 1;
}

// Reports whether anyone in this process has loaded the driver. Asking the loader takes
// microseconds, so it is asked again only after some library was loaded.
static int present(void) {
  static atomic_ullong absent_at;
  if (bound) return 1;
  unsigned long long loads = 0;
  dl_iterate_phdr(read_loads, &loads);
  if (loads == absent_at) return 0;
  void *library = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
  if (library) bind_calls(library);
  if (bound) return 1;
  dlerror();
  absent_at = loads;
  return 0;
}

int driver_is_device_memory(uintptr_t p) {
  if (!p || !present()) return 0;
  unsigned type = 0, managed = 0;
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void *answers[] = {&type, &managed};
  return driver.cuPointerGetAttributes(2, asked, answers, p) == CUDA_SUCCESS &&
         (type == CU_MEMORYTYPE_DEVICE || managed);
}

location driver_locate(uintptr_t p) {
  location at = {0};
  if (!p || !present()) return at;
  unsigned type = 0, managed = 0;
  CUpointer_attribute asked[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void *answers[] = {&type, &managed, &at.ordinal, &at.start, &at.size};
  CUresult code = driver.cuPointerGetAttributes(5, asked, answers, p);
  if (code != CUDA_ERROR_NOT_INITIALIZED && code != CUDA_ERROR_NO_DEVICE &&
      note(&at.outcome, "cuPointerGetAttributes", code))
    at.on_device = type == CU_MEMORYTYPE_DEVICE || managed;
  at.managed = managed != 0;
  return at;
}

int driver_current_ordinal(void) {
  CUcontext context = NULL;
  CUdevice device;  // a device's handle is its ordinal
  if (present() && driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context &&
      driver.cuCtxGetDevice(&device) == CUDA_SUCCESS)
    return device;
  return -1;
}

const char *driver_error_name(CUresult code) {
  const char *name = NULL;
  return driver.cuGetErrorName(code, &name) == CUDA_SUCCESS ? name : NULL;
}

const char *driver_error_text(CUresult code) {
  const char *text = NULL;
  return driver.cuGetErrorString(code, &text) == CUDA_SUCCESS ? text : NULL;
}

outcome driver_version(void) {
  outcome out = {0};
  int version;
  if (CALL(cuDriverGetVersion, &version)) out.value = version;
  return out;
}

outcome driver_count(void) {
  outcome out = {0};
  int count;
  if (CALL(cuInit, 0) && CALL(cuDeviceGetCount, &count)) out.value = count;
  return out.code == CUDA_ERROR_NO_DEVICE ? (outcome){0} : out;
}

outcome driver_describe(int ordinal, device_info *info) {
  outcome out = {0};
  CUdevice device;
  if (!CALL(cuDeviceGet, &device, ordinal)) return out;
  CALL(cuDeviceGetUuid_v2, &info->uuid, device);
  CALL(cuDeviceGetName, info->name, sizeof info->name - 1, device);
  CALL(cuDeviceTotalMem_v2, &info->memory, device);
  CALL(cuDeviceGetAttribute, &info->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  // Older drivers do not know this attribute. Assuming no MPS is always correct, only slower.
  if (driver.cuDeviceGetAttribute(&info->mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device)) info->mps = 0;
  if (driver.cuDeviceGetPCIBusId(info->pci, sizeof info->pci - 1, device)) info->pci[0] = 0;
  // No attribute tells of these settings. Go's copy of the environment would miss what Python has set since.
  const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  info->few_queues = queues && atoi(queues) > 0 && atoi(queues) < 8;
  const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
  info->launch_blocking = blocking && atoi(blocking) != 0;
  return out;
}

outcome driver_retain_context(int ordinal) {
  outcome out = {0};
  CUdevice device;
  CUcontext context;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!CALL(cuDeviceGet, &device, ordinal)) return out;
  int relaxed = driver.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
  if (CALL(cuDevicePrimaryCtxRetain, &context, device)) out.value = (uintptr_t)context;
  if (relaxed) driver.cuThreadExchangeStreamCaptureMode(&mode);
  return out;
}
