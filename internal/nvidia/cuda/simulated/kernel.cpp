// Modules and launches. PTX is never run: a kernel that it names is looked up among those that
// were compiled for the host from the same source.
#include <unistd.h>

#include "driver.h"

namespace {

constexpr unsigned concurrent_blocks = 2;
constexpr unsigned max_threads = 1024;
constexpr size_t max_params_bytes = 4096;

struct HostKernel {
  size_t params_bytes;
  void (*run)(const void *params, unsigned block, unsigned blocks);
};

auto &host_kernels() {
  static auto &kernels = *new std::map<std::string, HostKernel>;
  return kernels;
}

thread_local const char *running_kernel;

}  // namespace

struct CUmod_st {
  Context *context;
  std::string ptx;
};

struct CUfunc_st {
  Context *context;
  std::string name;
  HostKernel kernel;
  bool loaded;
};

void simulated_add_kernel(const char *name, unsigned long params_bytes, void (*run)(const void *, unsigned, unsigned)) {
  host_kernels()[name] = {params_bytes, run};
}

void *simulated_at(unsigned long long address, unsigned long long bytes) {
  return translate(running_on, address, bytes, running_kernel);
}

void simulated_sleep(unsigned nanoseconds) {
  if (running_on->failure) throw ContextFailed{};
  usleep(std::max(nanoseconds / 1000, 50u));
}

void simulated_assert(bool condition) {
  if (condition) return;
  running_on->failure = CUDA_ERROR_ASSERT;
  throw ContextFailed{};
}

// Kernels are compiled with -fsanitize=alignment, which calls this where a GPU would fault.
struct SourcePosition {
  const char *file;
  unsigned line;
};
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void *position, void *address) {
  auto at = static_cast<SourcePosition *>(position);
  die("%s made a misaligned access to %p at %s:%u", running_kernel, address, at->file, at->line);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  Call call(__func__);
  TRY(forbid_during_capture());
  std::string ptx = static_cast<const char *>(image);
  if (ptx.find(".target") == ptx.npos) {
    std::map<CUjit_option, void *> given;
    for (unsigned i = 0; i < count; i++) given[options[i]] = values[i];
    snprintf(static_cast<char *>(given[CU_JIT_ERROR_LOG_BUFFER]),
             reinterpret_cast<size_t>(given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]), "ptxas: no .target directive");
    return CUDA_ERROR_INVALID_PTX;
  }
  // The oldest driver for CUDA 12 knows PTX up to version 8.0.
  int major = 0, minor = 0;
  if (size_t at = ptx.find(".version "); at != ptx.npos) sscanf(ptx.c_str() + at, ".version %d.%d", &major, &minor);
  if (major * 10 + minor > 80) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  drain(call, call.context);
  *module = new CUmod_st{call.context, std::move(ptx)};
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  Call call(__func__);
  call.require_owner(module->context, "a module");
  if (module->ptx.find(".entry " + std::string(name) + "(") == module->ptx.npos) return CUDA_ERROR_NOT_FOUND;
  auto found = host_kernels().find(name);
  if (found == host_kernels().end()) die("kernel %s is in the PTX but not in GOMPI_KERNELS", name);
  size_t bytes = found->second.params_bytes;
  if (module->ptx.find(name + ("_param_0[" + std::to_string(bytes) + "]")) == module->ptx.npos)
    die("kernel %s takes %zu bytes in its source but not in the PTX: run go generate", name, bytes);
  if (bytes > max_params_bytes) die("kernel %s takes %zu bytes, more than %zu", name, bytes, max_params_bytes);
  *function = new CUfunc_st{call.context, name, found->second, false};
  return CUDA_SUCCESS;
}

static void load_function(Call &call, CUfunction function) {
  if (!function) die("%s on no kernel", call.name);
  call.require_owner(function->context, "a kernel");
  if (!function->loaded) drain(call, call.context);
  function->loaded = true;
}

EXPORT CUresult cuFuncLoad(CUfunction function) {
  Call call(__func__);
  load_function(call, function);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return CUDA_ERROR_INVALID_VALUE;
  *value = max_threads;
  return cuFuncLoad(function);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream handle, void **arguments, void **extra) {
  Call call(__func__);
  if (!blocks || blocks > INT32_MAX || !threads || threads > max_threads) return CUDA_ERROR_INVALID_VALUE;
  auto stream = find_stream(call, handle);
  load_function(call, function);
  // gompi's blocks wait for each other, and a multiprocessor holds at most two of them.
  const unsigned room = 2 * (stream->green ? stream->green->multiprocessors : gpu_multiprocessors);
  if (function->name.rfind("gompi_", 0) == 0 && blocks > room)
    die("%s has %u blocks, but only %u can be resident", function->name.c_str(), blocks, room);
  blocks = std::min(blocks, concurrent_blocks);
  std::string params(function->kernel.params_bytes, 0x5a);
  const size_t given = extra ? *static_cast<size_t *>(extra[3]) : params.size();
  if (given > params.size()) return CUDA_ERROR_INVALID_VALUE;
  memcpy(params.data(), extra ? extra[1] : arguments[0], given);
  TRY(enqueue(call, *stream, [function, blocks, params = std::move(params)] {
    auto run_block = [&](unsigned block) {
      running_on = function->context;
      running_kernel = function->name.c_str();
      try {
        function->kernel.run(params.data(), block, blocks);
      } catch (ContextFailed) {
      }
    };
    std::vector<std::thread> others;
    for (unsigned block = 1; block < blocks; block++) others.emplace_back(run_block, block);
    run_block(0);
    for (std::thread &other : others) other.join();
  }));
  if (stream->capture || !variable_is("CUDA_LAUNCH_BLOCKING", "1")) return CUDA_SUCCESS;
  progress.wait(call.lock, [end = stream->end()] { return end.reached(); });
  return call.context->failure;
}
