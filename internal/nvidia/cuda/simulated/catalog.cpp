// Compiled once for each source of kernels, which KERNEL_SOURCE names. The source defines
// GOMPI_KERNELS(X) as X(name, Params) for each of its kernels.
#define GOMPI_SIMULATED 1
#include "prelude.h"
#include KERNEL_SOURCE

#define ADD_KERNEL(name, Params)                                                              \
  simulated_add_kernel(#name, sizeof(Params), [](const void *bytes, unsigned block, unsigned blocks) { \
    Params params;                                                                            \
    __builtin_memcpy(&params, bytes, sizeof params);                                          \
    blockIdx = {block, 0, 0};                                                                 \
    gridDim = {blocks, 1, 1};                                                                 \
    name(params);                                                                             \
  });

static const bool added = [] {
  GOMPI_KERNELS(ADD_KERNEL)
  return true;
}();
