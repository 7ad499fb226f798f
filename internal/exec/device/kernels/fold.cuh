// A move folds some sources in order, or copies one, to one or two destinations. The whole grid
// shares the bytes, 16 to a thread at a time.
#pragma once
#include "elements.cuh"

constexpr u32 MAX_RANKS = 16, MAX_SOURCES = 32;

struct Move {
  u64 source[MAX_SOURCES];
  u64 destination[2];  // The second may be 0.
  u64 bytes;
  double scale;
  u32 sources, divisor;
  u32 partial;  // It has a bit for each source that has been scaled by an earlier fold.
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

// copy_bursts copies up to 8 aligned packs at a time, with all their loads in flight at once. It gives
// the offset of the first pack that is not whole.
__device__ __forceinline__ u64 copy_bursts(u64 to, u64 also, u64 from, u64 bytes, u64 offset, u64 stride) {
  constexpr u32 PACKS = 8;
#pragma unroll 1
  while (offset + 16 <= bytes) {
    Pack packs[PACKS] = {};
#pragma unroll
    for (u32 i = 0; i < PACKS; i++) {
      if (offset + i * stride + 16 <= bytes) packs[i] = load_pack(from + offset + i * stride);
    }
#pragma unroll
    for (u32 i = 0; i < PACKS; i++, offset += stride) {
      if (offset + 16 > bytes) return offset;
      store_pack(to + offset, packs[i]);
      if (also) store_pack(also + offset, packs[i]);
    }
  }
  return offset;
}

// copy_any takes every length and alignment.
__device__ __noinline__ void copy_any(u64 to, u64 also, u64 from, u64 bytes, Share share) {
#pragma unroll 1
  for (u64 offset = share.first; offset < bytes; offset += share.stride) {
    const u32 count = pack_bytes(bytes - offset);
    const Pack pack = load_any(from + offset, count);
    store_any(to + offset, count, pack);
    if (also) store_any(also + offset, count, pack);
  }
}

// The functions for aligned data are inlined, because a call would save their many registers to memory.
__device__ __forceinline__ void copy_bytes(u64 to, u64 also, u64 from, u64 bytes, Share share) {
  if ((to | also | from) % 16 == 0) share.first = copy_bursts(to, also, from, bytes, share.first, share.stride);
  if (share.first < bytes) copy_any(to, also, from, bytes, share);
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

  __device__ __forceinline__ void multiply(float factor) {
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) wide[i] *= factor;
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
      sum.take(load_any(move.source[s] + offset, count), s == 0, move.op, move.op == PREMUL_SUM && !(move.partial >> s & 1), move.scale);
    }
    const Pack pack = sum.result(move.divisor);
    store_any(move.destination[0] + offset, count, pack);
    if (move.destination[1]) store_any(move.destination[1] + offset, count, pack);
  }
}

// sum_bursts is copy_bursts for a sum. It issues the loads from SOURCES sources before it waits for
// any, so that so many peers' links are in use at once. Without DIVIDES the divisor must be a power of
// two, whose reciprocal gives the same bits. Only with 8 SOURCES may the move have more than that.
template <class T, u32 PACKS, u32 SOURCES, bool DIVIDES> __device__ __forceinline__ u64 sum_bursts(const Move& move, u64 offset, u64 stride) {
  const u64 to = move.destination[0], also = move.destination[1], bytes = move.bytes;
  const u32 sources = move.sources, divisor = move.divisor;
  const float scale = move.op == PREMUL_SUM ? move.scale : 1, reciprocal = reinterpret<float>((254u << 23) - reinterpret<u32>((float)divisor));
#pragma unroll 1
  for (; offset + (PACKS - 1) * stride + 16 <= bytes; offset += PACKS * stride) {
    Accumulator<T> sums[PACKS] = {};
#pragma unroll 1
    for (u32 first = 0; first < (SOURCES < 8 ? 1 : sources); first += SOURCES) {
      Pack packs[SOURCES][PACKS] = {};
#pragma unroll
      for (u32 s = 0; s < SOURCES; s++) {
        if (first + s >= sources) break;
        const u64 from = move.source[first + s] + offset;
#pragma unroll
        for (u32 i = 0; i < PACKS; i++) packs[s][i] = load_pack(from + i * stride);
      }
#pragma unroll
      for (u32 s = 0; s < SOURCES; s++) {
        if (first + s >= sources) break;
#pragma unroll
        for (u32 i = 0; i < PACKS; i++) sums[i].take(packs[s][i], s == 0 && first == 0, SUM, true, scale);
      }
    }
#pragma unroll
    for (u32 i = 0; i < PACKS; i++) {
      if (!DIVIDES) sums[i].multiply(reciprocal);
      const Pack result = sums[i].result(DIVIDES ? divisor : 1);
      store_pack(to + offset + i * stride, result);
      if (also) store_pack(also + offset + i * stride, result);
    }
  }
  return offset;
}

// A division is a call, which would make the whole kernel keep its registers in memory.
template <class T> __device__ __noinline__ u64 average_bursts(const Move& move, Share share) {
  return sum_bursts<T, 1, 8, true>(move, share.first, share.stride);
}

// sum_floats handles what models do, which is aligned sums of floats. It gives the offset from which
// fold_any must go on.
template <class T> __device__ __forceinline__ u64 sum_floats(const Move& move, Share share) {
  if (move.divisor & (move.divisor - 1)) return average_bursts<T>(move, share);
  if (move.sources <= 2) share.first = sum_bursts<T, 4, 2, false>(move, share.first, share.stride);
  if (move.sources <= 4) share.first = sum_bursts<T, 2, 4, false>(move, share.first, share.stride);
  return sum_bursts<T, 1, 8, false>(move, share.first, share.stride);
}

__device__ __noinline__ void fold_rest(u8 type, const Move& move, Share share) {
  switch (type) {
    case FLOAT32: return fold_any<Float32>(move, share);
    case BFLOAT16: return fold_any<BFloat16>(move, share);
    case FLOAT16: return fold_any<Float16>(move, share);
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
    case FLOAT8_E4M3: return fold_any<Float8E4M3>(move, share);
    case FLOAT8_E5M2: return fold_any<Float8E5M2>(move, share);
  }
}

__device__ __forceinline__ u8 folded_as(u8 type, u8 op) {
  return op == PRODUCT ? type : type == COMPLEX64 ? (u8)FLOAT32 : type == COMPLEX128 ? (u8)FLOAT64 : type;
}

// fold is for moves with no partial source.
__device__ __forceinline__ void fold(u8 type, const Move& move, Share share) {
  type = folded_as(type, move.op);
  if (move.aligned && (move.op == SUM || move.op == AVG || move.op == PREMUL_SUM)) {
    if (type == FLOAT32) share.first = sum_floats<Float32>(move, share);
    if (type == BFLOAT16) share.first = sum_floats<BFloat16>(move, share);
    if (type == FLOAT16) share.first = sum_floats<Float16>(move, share);
  }
  if (share.first < move.bytes) fold_rest(type, move, share);
}
