/* The few calls of the CUDA driver that the stand-in makes itself. */
#include <dlfcn.h>
#include <pthread.h>

#include "stand_in.h"

enum { MEMORY_TYPE = 2, IS_MANAGED = 8, DEVICE_ORDINAL = 9 }; /* of CUpointer_attribute */
enum { DEVICE_MEMORY = 2, RELAXED_CAPTURE = 2 };

#define DRIVER_FUNCTIONS(X)                                        \
  X(cuInit, unsigned)                                              \
  X(cuGetErrorName, int, const char **)                            \
  X(cuDeviceGet, int *, int)                                       \
  X(cuDevicePrimaryCtxRetain, void **, int)                        \
  X(cuCtxGetCurrent, void **)                                      \
  X(cuCtxGetDevice, int *)                                         \
  X(cuCtxPushCurrent_v2, void *)                                   \
  X(cuCtxPopCurrent_v2, void **)                                   \
  X(cuThreadExchangeStreamCaptureMode, int *)                      \
  X(cuPointerGetAttributes, unsigned, int *, void **, const void *) \
  X(cuMemAlloc_v2, void **, size_t)                                \
  X(cuMemFree_v2, void *)                                          \
  X(cuMemcpyAsync, void *, const void *, size_t, cudaStream_t)     \
  X(cuEventRecord, cudaEvent_t, cudaStream_t)

static struct {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_FUNCTIONS(DECLARE)
  bool found;
} driver;

static void bind_driver(void) {
  void *handle = dlopen("libcuda.so.1", RTLD_NOW);
  driver.found = handle;
#define BIND(name, ...) driver.found = driver.found && (driver.name = dlsym(handle, #name));
  DRIVER_FUNCTIONS(BIND)
}

static ncclResult_t check(const char *function, int code) {
  const char *name = NULL;
  if (!code) return ncclSuccess;
  driver.cuGetErrorName(code, &name);
  return fail(ncclUnhandledCudaError, "%s failed with %s (%d)", function, name ? name : "an unknown error", code);
}

#define CALL(function, ...) check(#function, driver.function(__VA_ARGS__))

static ncclResult_t load_driver(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, bind_driver);
  if (!driver.found) return fail(ncclUnhandledCudaError, "there is no CUDA driver (libcuda.so.1), or it is too old");
  return CALL(cuInit, 0);
}

/* The context is never released, as in CUDA's runtime. */
ncclResult_t open_device(int ordinal, struct device *device) {
  int handle;
  TRY(load_driver());
  if (driver.cuDeviceGet(&handle, ordinal)) return fail(ncclInvalidArgument, "there is no CUDA device %d", ordinal);
  device->ordinal = ordinal;
  return CALL(cuDevicePrimaryCtxRetain, &device->context, handle);
}

/* A thread that has set no device has device 0. */
ncclResult_t open_current_device(struct device *device) {
  void *context;
  int ordinal = 0;
  TRY(load_driver());
  TRY(CALL(cuCtxGetCurrent, &context));
  if (context) TRY(CALL(cuCtxGetDevice, &ordinal));
  return open_device(ordinal, device);
}

bool is_device_memory(const void *address) {
  unsigned type = 0, managed = 0;
  driver.cuPointerGetAttributes(2, (int[]){MEMORY_TYPE, IS_MANAGED}, (void *[]){&type, &managed}, address);
  return type == DEVICE_MEMORY || managed;
}

/* Makes a call in the device's context, and in a mode in which it spoils no capture of a graph. */
#define RETURN_CALL_ON(device, ...)                    \
  void *context;                                       \
  int mode = RELAXED_CAPTURE;                          \
  TRY(CALL(cuCtxPushCurrent_v2, (device).context));    \
  driver.cuThreadExchangeStreamCaptureMode(&mode);     \
  const ncclResult_t result = CALL(__VA_ARGS__);       \
  driver.cuThreadExchangeStreamCaptureMode(&mode);     \
  driver.cuCtxPopCurrent_v2(&context);                 \
  return result

ncclResult_t device_allocate(struct device device, size_t bytes, void **address) {
  RETURN_CALL_ON(device, cuMemAlloc_v2, address, bytes);
}

ncclResult_t device_free(void *address) {
  int ordinal = 0;
  struct device device;
  TRY(load_driver());
  if (!is_device_memory(address)) return fail(ncclInvalidArgument, "cannot free %p, which is not device memory", address);
  TRY(CALL(cuPointerGetAttributes, 1, (int[]){DEVICE_ORDINAL}, (void *[]){&ordinal}, address));
  TRY(open_device(ordinal, &device));
  RETURN_CALL_ON(device, cuMemFree_v2, address);
}

ncclResult_t device_copy(struct device device, void *to, const void *from, size_t bytes, cudaStream_t stream) {
  RETURN_CALL_ON(device, cuMemcpyAsync, to, from, bytes, stream);
}

ncclResult_t device_record(struct device device, cudaEvent_t event, cudaStream_t stream) {
  RETURN_CALL_ON(device, cuEventRecord, event, stream);
}
