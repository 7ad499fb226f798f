// Loads and stores. Addresses are integers, so that the simulated driver can check each
// access. Every load is volatile: staging is rewritten by other processors, and a cached line
// would be stale.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// Pack is the 16 bytes that one thread moves at a time.
struct alignas(16) Pack {
  u32 word[4];
};

#ifdef GOMPI_SIMULATED

template <class T> T* at(u64 address) { return (T*)simulated_at(address, sizeof(T)); }
// As on a GPU, each half of a pack is loaded and stored as a whole.
inline Pack load_pack(u64 address) {
  const volatile u64* halves = (volatile u64*)&at<Pack>(address)->word[0];
  const u64 low = halves[0], high = halves[1];
  return {{(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)}};
}
inline void store_pack(u64 address, const Pack& pack) { *at<Pack>(address) = pack; }
inline void store_volatile(u64 address, const Pack& pack) {
  volatile u64* halves = (volatile u64*)&at<Pack>(address)->word[0];
  halves[0] = (u64)pack.word[1] << 32 | pack.word[0], halves[1] = (u64)pack.word[3] << 32 | pack.word[2];
}
inline void fence(bool) { __atomic_thread_fence(__ATOMIC_ACQ_REL); }

#else

template <class T> __device__ __forceinline__ T* at(u64 address) { return (T*)address; }

__device__ __forceinline__ Pack load_pack(u64 address) {
  Pack pack;
  asm volatile("ld.volatile.global.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(pack.word[0]), "=r"(pack.word[1]), "=r"(pack.word[2]), "=r"(pack.word[3])
               : "l"(address)
               : "memory");
  return pack;
}

__device__ __forceinline__ void store_pack(u64 address, const Pack& pack) {
  asm volatile("st.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(address), "r"(pack.word[0]), "r"(pack.word[1]),
               "r"(pack.word[2]), "r"(pack.word[3])
               : "memory");
}

// store_volatile is for a pack that another processor polls, with no fence after the store.
__device__ __forceinline__ void store_volatile(u64 address, const Pack& pack) {
  asm volatile("st.volatile.global.v4.u32 [%0], {%1,%2,%3,%4};" ::"l"(address), "r"(pack.word[0]), "r"(pack.word[1]),
               "r"(pack.word[2]), "r"(pack.word[3])
               : "memory");
}

// fence releases what came before it to a later store, and acquires what an earlier load has found,
// within this GPU or with system everywhere. Unlike __threadfence, it does not order a store before a load.
__device__ __forceinline__ void fence(bool system) {
  if (system) {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
  } else {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
  }
}

#endif

// load_any reads up to 16 bytes from any address, and pads them with zeros.
__device__ __noinline__ Pack load_any(u64 address, u32 bytes) {
  if (bytes == 16 && address % 16 == 0) return load_pack(address);
  Pack pack = {};
  const bool words = (address | bytes) % 4 == 0;
#pragma unroll
  for (u32 i = 0; i < 16; i++) {
    if (i < bytes && !words) pack.word[i / 4] |= (u32)*at<volatile u8>(address + i) << i % 4 * 8;
    if (i < bytes && words && i % 4 == 0) pack.word[i / 4] = *at<volatile u32>(address + i);
  }
  return pack;
}

// store_any writes up to 16 bytes to any address.
__device__ __noinline__ void store_any(u64 address, u32 bytes, Pack pack) {
  if (bytes == 16 && address % 16 == 0) return store_pack(address, pack);
  const bool words = (address | bytes) % 4 == 0;
#pragma unroll
  for (u32 i = 0; i < 16; i++) {
    if (i < bytes && !words) *at<u8>(address + i) = (u8)(pack.word[i / 4] >> i % 4 * 8);
    if (i < bytes && words && i % 4 == 0) *at<u32>(address + i) = pack.word[i / 4];
  }
}

// reached compares counters that wrap.
__device__ __forceinline__ bool reached(u32 counter, u32 goal) { return (int)(counter - goal) >= 0; }

template <class To, class From> __device__ __forceinline__ To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From), "sizes differ");
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}
