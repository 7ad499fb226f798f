// Kernels for tests. probe_add computes to[i] = from[i] + addend on 32-bit words.
struct AddParams {
  unsigned long long to, from;
  unsigned count, addend;
};

__device__ __forceinline__ unsigned *word_at(unsigned long long address) {
#ifdef GOMPI_SIMULATED
  return static_cast<unsigned *>(simulated_at(address, sizeof(unsigned)));
#else
  return reinterpret_cast<unsigned *>(address);
#endif
}

extern "C" __global__ void probe_add(AddParams p) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < p.count; i += gridDim.x * blockDim.x)
    *word_at(p.to + 4ull * i) = *word_at(p.from + 4ull * i) + p.addend;
}

extern "C" __global__ void probe_assert(AddParams p) { assert(p.count > 0); }

#define GOMPI_KERNELS(X) X(probe_add, AddParams) X(probe_assert, AddParams)
