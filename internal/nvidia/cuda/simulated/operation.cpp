// Copies, fills, and waits for and writes of values. Addresses are checked when the operation runs.
#include <unistd.h>

#include <algorithm>

#include "driver.h"

namespace {

CUresult enqueue_on(const char *name, CUstream handle, Operation operation) {
  Call call(name);
  return enqueue(call, *find_stream(call, handle), std::move(operation));
}

// A copy to or from pageable memory is over when its call returns.
CUresult run_on(const char *name, CUstream handle, Operation operation) {
  Call call(name);
  auto stream = find_stream(call, handle);
  if (stream->capture) return spoil_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  TRY(forbid_during_capture());
  TRY(enqueue(call, *stream, std::move(operation)));
  progress.wait(call.lock, [end = stream->end()] { return end.reached(); });
  return CUDA_SUCCESS;
}

uint32_t *word_at(CUdeviceptr address, const char *who) {
  return reinterpret_cast<uint32_t *>(translate(running_on, address, sizeof(uint32_t), who));
}

}  // namespace

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream handle) {
  return enqueue_on(__func__, handle, [=] { std::fill_n(translate(running_on, address, size, "a fill"), size, value); });
}

EXPORT CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
  return enqueue_on(__func__, handle, [=] {
    std::copy_n(translate(running_on, from, size, "a copy"), size, translate(running_on, to, size, "a copy"));
  });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream handle) {
  return run_on(__func__, handle, [=] {
    std::copy_n(static_cast<const char *>(from), size, translate(running_on, to, size, "an upload"));
  });
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream handle) {
  return run_on(__func__, handle, [=] {
    std::copy_n(translate(running_on, from, size, "a download"), size, static_cast<char *>(to));
  });
}

EXPORT CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
  return cuMemcpyHtoDAsync_v2(to, from, size, nullptr);
}

EXPORT CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
}

CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, uint32_t value, unsigned flags) {
  if (address % sizeof value || flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_INVALID_VALUE;
  return enqueue_on(__func__, handle, [=] {
    // Each pause is an eighth of the wait so far: short waits end promptly and long ones cost little.
    for (uint64_t waited = 0; !running_on->failure;) {
      if (static_cast<int32_t>(__atomic_load_n(word_at(address, "a wait"), __ATOMIC_SEQ_CST) - value) >= 0) return;
      uint64_t microseconds = std::clamp<uint64_t>(waited / 8, 20, 10000);
      usleep(microseconds);
      waited += microseconds;
    }
  });
}

CUresult cuStreamWriteValue32_v2(CUstream handle, CUdeviceptr address, uint32_t value, unsigned flags) {
  if (address % sizeof value || flags != CU_STREAM_WRITE_VALUE_DEFAULT) return CUDA_ERROR_INVALID_VALUE;
  return enqueue_on(__func__, handle, [=] { __atomic_store_n(word_at(address, "a write"), value, __ATOMIC_SEQ_CST); });
}
