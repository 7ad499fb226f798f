// gompi's kernels. `go generate` compiles this file to kernels.ptx, and the simulated driver
// compiles it for the host.
#include "direct.cuh"

#define GOMPI_KERNELS(X) X(gompi_copier, CopierParams) X(gompi_small_call, SmallCall) X(gompi_large_call, LargeCall)
