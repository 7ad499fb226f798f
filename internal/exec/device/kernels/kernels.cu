// gompi's kernels. `go generate` compiles this file to kernels.ptx, and the simulated driver
// compiles it for the host.
#include "direct.cuh"
#include "low_latency.cuh"
#include "probe.cuh"

// A launch passes only as much of the tail as the call's steps and pieces fill.
struct CallParams {
  Call call;
  u64 tail[(4000 - sizeof(Call)) / 8];
};

#define KERNEL extern "C" __global__ void __launch_bounds__(512, 2)

KERNEL gompi_direct(const __grid_constant__ CallParams params) { run_direct(params.call); }
KERNEL gompi_copier(CopierParams params) { run_copier(params); }
KERNEL gompi_probe(ProbeParams params) { run_probe(params); }

// This kernel's grid is small, so it may take the registers that spare it a stack.
extern "C" __global__ void __launch_bounds__(512, 1) gompi_low_latency(const __grid_constant__ CallParams params) {
  run_low_latency(params.call);
}

#define GOMPI_KERNELS(X) \
  X(gompi_direct, CallParams) X(gompi_low_latency, CallParams) X(gompi_copier, CopierParams) X(gompi_probe, ProbeParams)
