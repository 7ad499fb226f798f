// The kernel that multiplies a buffer by one element. `go generate` compiles this file to scale.ptx.

// The simulated driver links this file with kernels.cu, which has the same functions.
namespace {
#include "elements.cuh"
}

struct ScaleParams {
  u64 to, from, bytes;
  u64 factor;          // It is the element's bits, unless factor_address is set.
  u64 factor_address;
  u64 type;
};

template <class T> __device__ __forceinline__ void scale_elements(const ScaleParams& params) {
  typedef typename T::Stored Stored;
  struct Elements {
    Stored at[16 / sizeof(Stored)];
  };
  const Pack given = params.factor_address ? load_any(params.factor_address, sizeof(Stored))
                                           : Pack{{(u32)params.factor, (u32)(params.factor >> 32), 0, 0}};
  const typename T::Wide factor = T::widen(reinterpret<Elements>(given).at[0]);
  const u64 stride = (u64)gridDim.x * blockDim.x * 16;
  for (u64 offset = ((u64)blockIdx.x * blockDim.x + threadIdx.x) * 16; offset < params.bytes; offset += stride) {
    const u32 bytes = params.bytes - offset < 16 ? (u32)(params.bytes - offset) : 16;
    Elements elements = reinterpret<Elements>(load_any(params.from + offset, bytes));
#pragma unroll
    for (Stored& x : elements.at) x = T::narrow(T::combine(PRODUCT, T::widen(x), factor));
    store_any(params.to + offset, bytes, reinterpret<Pack>(elements));
  }
}

// Products that wrap have the same bits with and without a sign.
extern "C" __global__ void __launch_bounds__(512, 2) gompi_scale_elements(ScaleParams params) {
  switch (params.type) {
    case INT8: case UINT8: return scale_elements<Integer<u8, u32>>(params);
    case INT16: case UINT16: return scale_elements<Integer<u16, u32>>(params);
    case INT32: case UINT32: return scale_elements<Integer<u32, u32>>(params);
    case INT64: case UINT64: return scale_elements<Integer<u64, u64>>(params);
    case FLOAT8_E4M3: return scale_elements<Minifloat<u8, 4, 3, false>>(params);
    case FLOAT8_E5M2: return scale_elements<Minifloat<u8, 5, 2, true>>(params);
    case FLOAT16: return scale_elements<Float16>(params);
    case BFLOAT16: return scale_elements<BFloat16>(params);
    case FLOAT32: return scale_elements<Float32>(params);
    case FLOAT64: return scale_elements<Float64>(params);
  }
}

#define GOMPI_KERNELS(X) X(gompi_scale_elements, ScaleParams)
