// What Go calls. Each function is one whole operation, because a goroutine may be on another
// thread, with another current context, at its next call. Handles cross as integers.
#pragma once

#include "abi.h"

#pragma GCC visibility push(hidden)

// The first driver call that failed, or else the operation's value, if it has one.
typedef struct {
  const char *call;
  CUresult code;
  uint64_t value;
} outcome;

typedef struct {
  CUuuid uuid;
  char name[256], pci[32];
  int multiprocessors, mps, few_queues, launch_blocking;
  size_t memory;
} device_info;

typedef struct {
  outcome outcome;
  int on_device, managed, ordinal;
  CUdeviceptr start;
  size_t size;
} location;

// These never load or initialise the driver.
int driver_is_device_memory(uintptr_t p);
location driver_locate(uintptr_t p);
int driver_current_ordinal(void);

// Returns NULL, or why the driver cannot be loaded in a string that the caller frees.
char *driver_load(void);
const char *driver_error_name(CUresult code);
const char *driver_error_text(CUresult code);
outcome driver_version(void);
outcome driver_count(void);
outcome driver_describe(int ordinal, device_info *info);
outcome driver_retain_context(int ordinal);

outcome device_alloc(uintptr_t context, size_t bytes);
outcome device_free(uintptr_t context, uintptr_t p);
outcome device_zero(uintptr_t context, uintptr_t stream, uintptr_t p, size_t bytes);
outcome device_upload(uintptr_t context, uintptr_t stream, uintptr_t dst, char *src, size_t bytes);
outcome device_download(uintptr_t context, uintptr_t stream, char *dst, uintptr_t src, size_t bytes);
outcome device_export(uintptr_t context, uintptr_t p, CUipcMemHandle *handle);
outcome device_import(uintptr_t context, CUipcMemHandle *handle);
outcome device_unimport(uintptr_t context, uintptr_t p);
outcome device_enable_peer(uintptr_t context, uintptr_t peer);
outcome device_register(uintptr_t context, char *memory, size_t bytes);
outcome device_unregister(uintptr_t context, char *memory);

outcome device_load_module(uintptr_t context, char *ptx, char *log, size_t log_bytes);
outcome device_load_function(uintptr_t context, uintptr_t module, char *name);
outcome device_launch(uintptr_t context, uintptr_t stream, uintptr_t function, unsigned blocks,
                      unsigned threads, char *params, size_t bytes);

outcome device_new_stream(uintptr_t context);
outcome device_destroy_stream(uintptr_t context, uintptr_t stream);
outcome device_synchronize(uintptr_t context, uintptr_t stream);
// The value holds the ordinal, and above its 32 bits the multiprocessors, or 0 if it may use all.
outcome device_stream_place(uintptr_t context, uintptr_t stream);
outcome device_failure(uintptr_t context, uintptr_t stream);
outcome device_new_event(uintptr_t context);
outcome device_destroy_event(uintptr_t context, uintptr_t event);
outcome device_record(uintptr_t context, uintptr_t stream, uintptr_t event);
outcome device_wait_event(uintptr_t context, uintptr_t stream, uintptr_t event);
outcome device_wait_value(uintptr_t context, uintptr_t stream, uintptr_t address, uint32_t value);
outcome device_write_value(uintptr_t context, uintptr_t stream, uintptr_t address, uint32_t value);

// A count of references in C memory, which the last one frees.
uintptr_t references_new(void);
long references_count(uintptr_t references);
void references_drop(uintptr_t references);
outcome device_capturing(uintptr_t context, uintptr_t stream);
outcome device_keep_for_graph(uintptr_t context, uintptr_t stream, uintptr_t references);

#ifdef BRIDGE_IMPLEMENTATION
#define DECLARE_POINTER(name, ...) CUresult (*name)(__VA_ARGS__);
extern struct driver {
  DRIVER_CALLS(DECLARE_POINTER)
  // These two are NULL before CUDA 12.4.
  CUresult (*cuFuncLoad)(CUfunction);
  CUresult (*cuCtxGetDevResource)(CUcontext, context_resource *, int);
} driver;

static inline int note(outcome *out, const char *call, CUresult code) {
  if (code != CUDA_SUCCESS && out->code == CUDA_SUCCESS) *out = (outcome){call, code, 0};
  return code == CUDA_SUCCESS;
}

// Makes a driver call, notes the first failure in the variable out, and is true on success.
#define CALL(name, ...) note(&out, #name, driver.name(__VA_ARGS__))
#endif

#pragma GCC visibility pop
