// gompi's kernels. `go generate` compiles this file to kernels.ptx, and the simulated driver
// compiles it for the host.
#include "tiny.cuh"

// Parameters are copied at every launch, so the usual call gets a kernel with few.
template <u32 BYTES> struct CallParams {
  Call call;
  u64 tail[(BYTES - sizeof(Call)) / 8];
};
typedef CallParams<512> SmallCall;
typedef CallParams<4000> LargeCall;

#define KERNEL extern "C" __global__ void __launch_bounds__(512, 2)

KERNEL gompi_tiny_call(const __grid_constant__ SmallCall params) { run_tiny(params.call); }
KERNEL gompi_small_call(const __grid_constant__ SmallCall params) { run_call(params.call); }
KERNEL gompi_large_call(const __grid_constant__ LargeCall params) { run_call(params.call); }
KERNEL gompi_copier(CopierParams params) { run_copier(params); }

#define GOMPI_KERNELS(X) \
  X(gompi_tiny_call, SmallCall) X(gompi_small_call, SmallCall) X(gompi_large_call, LargeCall) X(gompi_copier, CopierParams)
