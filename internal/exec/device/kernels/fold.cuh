// A move folds some sources in order, or copies one, to one or two destinations. The whole grid
// shares the bytes, 16 to a thread at a time.
#pragma once
#include "elements.cuh"

constexpr u32 MAX_RANKS = 16;

struct Move {
  u64 source[MAX_RANKS];
  u64 destination[2];  // The second may be 0.
  u64 bytes;
  double scale;
  u32 sources, divisor;
  u8 op;
  bool aligned;  // Every address is a multiple of 16.
};

// Share is the packs that one thread handles: every stride bytes from first on.
struct Share {
  u64 first, stride;
};

__device__ __forceinline__ Share share_of(u32 block, u32 blocks) {
  return {((u64)block * blockDim.x + threadIdx.x) * 16, (u64)blocks * blockDim.x * 16};
}

__device__ __forceinline__ u32 pack_bytes(u64 left) { return left < 16 ? (u32)left : 16; }

__device__ __noinline__ void copy_bytes(u64 to, u64 also, u64 from, u64 bytes, Share share) {
  constexpr u32 BURST = 4;  // So many loads are in flight at once.
  u64 offset = share.first;
  while ((to | also | from) % 16 == 0 && offset + 16 <= bytes) {
    Pack packs[BURST];
#pragma unroll
    for (u32 i = 0; i < BURST; i++) {
      if (offset + i * share.stride + 16 <= bytes) packs[i] = load_pack(from + offset + i * share.stride);
    }
#pragma unroll
    for (u32 i = 0; i < BURST; i++) {
      if (offset + 16 > bytes) break;
      store_pack(to + offset, packs[i]);
      if (also) store_pack(also + offset, packs[i]);
      offset += share.stride;
    }
  }
  for (; offset < bytes; offset += share.stride) {
    const u32 count = pack_bytes(bytes - offset);
    const Pack pack = load_any(from + offset, count);
    store_any(to + offset, count, pack);
    if (also) store_any(also + offset, count, pack);
  }
}

// Accumulator is one pack's elements while they are folded.
template <class T> struct Accumulator {
  static constexpr u32 COUNT = 16 / sizeof(typename T::Stored);
  struct Elements {
    typename T::Stored at[COUNT];
  };
  typename T::Wide wide[COUNT];

  __device__ __forceinline__ void take(Pack pack, bool first, u8 op, bool scales, double scale) {
    const Elements elements = reinterpret<Elements>(pack);
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      typename T::Wide x = T::widen(elements.at[i]);
      if (scales) x = T::scale(x, scale);
      wide[i] = first ? x : T::combine(op, wide[i], x);
    }
  }

  __device__ __forceinline__ Pack result(u32 divisor) {
    if (divisor > 1) {
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) wide[i] = T::divide(wide[i], divisor);
    }
    Elements elements;
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) elements.at[i] = T::narrow(wide[i]);
    return reinterpret<Pack>(elements);
  }
};

// fold_any takes every operator, length and alignment.
template <class T> __device__ __noinline__ void fold_any(const Move& move, Share share) {
  for (u64 offset = share.first; offset < move.bytes; offset += share.stride) {
    const u32 count = pack_bytes(move.bytes - offset);
    Accumulator<T> sum = {};
#pragma unroll 1
    for (u32 s = 0; s < move.sources; s++) {
      sum.take(load_any(move.source[s] + offset, count), s == 0, move.op, move.op == PREMUL_SUM, move.scale);
    }
    const Pack pack = sum.result(move.divisor);
    store_any(move.destination[0] + offset, count, pack);
    if (move.destination[1]) store_any(move.destination[1] + offset, count, pack);
  }
}

// fold_floats handles what models do, which is aligned sums of floats, and leaves the rest to
// fold_any. It goes through the pairs of a pack and a source in bursts, and issues all of a burst's
// loads before it waits for any. So up to 8 peers' links are in use at once.
template <class T> __device__ __noinline__ void fold_floats(const Move& move, Share share) {
  constexpr u32 BURST = 8;
  const bool scales = move.op == PREMUL_SUM;
  if (move.aligned && (move.op == SUM || move.op == AVG || scales)) {
    const u32 end = move.bytes & ~15ull, stride = share.stride, sources = move.sources;  // A tile is far below 4 GiB.
    u32 offset = share.first;
    Accumulator<T> sum = {};
    for (u32 source = 0; offset < end;) {
      Pack packs[BURST];
#pragma unroll
      for (u32 i = 0, s = source, o = offset; i < BURST; i++) {
        if (o < end) packs[i] = load_pack(move.source[s] + o);
        if (++s == sources) s = 0, o += stride;
      }
#pragma unroll
      for (u32 i = 0; i < BURST; i++) {
        if (offset >= end) break;
        sum.take(packs[i], source == 0, SUM, scales, move.scale);
        if (++source < sources) continue;
        const Pack result = sum.result(move.divisor);
        store_pack(move.destination[0] + offset, result);
        if (move.destination[1]) store_pack(move.destination[1] + offset, result);
        source = 0, offset += stride;
      }
    }
    share.first = offset;
  }
  if (share.first < move.bytes) fold_any<T>(move, share);
}

__device__ __forceinline__ void fold(u8 type, const Move& move, Share share) {
  if (move.op != PRODUCT) type = type == COMPLEX64 ? (u8)FLOAT32 : type == COMPLEX128 ? (u8)FLOAT64 : type;
  switch (type) {
    case FLOAT32: return fold_floats<Float32>(move, share);
    case BFLOAT16: return fold_floats<BFloat16>(move, share);
    case FLOAT16: return fold_floats<Float16>(move, share);
    case FLOAT64: return fold_any<Float64>(move, share);
    case BOOL: return fold_any<Bool>(move, share);
    case INT8: return fold_any<Integer<signed char, u32>>(move, share);
    case UINT8: return fold_any<Integer<u8, u32>>(move, share);
    case INT16: return fold_any<Integer<short, u32>>(move, share);
    case UINT16: return fold_any<Integer<u16, u32>>(move, share);
    case INT32: return fold_any<Integer<int, u32>>(move, share);
    case UINT32: return fold_any<Integer<u32, u32>>(move, share);
    case INT64: return fold_any<Integer<long long, u64>>(move, share);
    case UINT64: return fold_any<Integer<u64, u64>>(move, share);
    case COMPLEX64: return fold_any<ComplexProduct<Float32>>(move, share);
    case COMPLEX128: return fold_any<ComplexProduct<Float64>>(move, share);
    case FLOAT8_E4M3: return fold_any<Minifloat<u8, 4, 3, false>>(move, share);
    case FLOAT8_E5M2: return fold_any<Minifloat<u8, 5, 2, true>>(move, share);
  }
}
