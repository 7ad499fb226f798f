// The folds that the copier makes on the host's command, as steps of a plan that spans hosts.
#pragma once
#include "shared.cuh"

// These two move the elements of which a pack of fp32 is made. Eight bytes go in one access, because
// a warp's accesses with gaps between them would each cross PCIe alone.
__device__ __forceinline__ Pack load_narrow(u64 address, u32 bytes) {
  if (bytes != 8 || address % 8 != 0) return load_any(address, bytes);
  const u64 both = *at<volatile u64>(address);
  return {{(u32)both, (u32)(both >> 32), 0, 0}};
}

__device__ __forceinline__ void store_narrow(u64 address, u32 bytes, Pack pack) {
  if (bytes != 8 || address % 8 != 0) return store_any(address, bytes, pack);
  *at<u64>(address) = (u64)pack.word[1] << 32 | pack.word[0];
}

// fold_unrounded folds narrow floats as fp32. Partial sources hold fp32, and so does the result
// unless the fold is final. Shares are counted in those wide bytes.
template <class T> __device__ __noinline__ void fold_unrounded(const Move& move, bool final, Share share) {
  typedef typename Accumulator<T>::Elements Narrow;
  constexpr u32 WIDENING = 4 / sizeof(typename T::Stored);
  for (u64 offset = share.first; offset < move.bytes * WIDENING; offset += share.stride) {
    const u32 count = pack_bytes(move.bytes * WIDENING - offset);
    Accumulator<Float32> sum = {};
#pragma unroll 1
    for (u32 s = 0; s < move.sources; s++) {
      const bool partial = move.partial >> s & 1;
      Pack pack = partial ? load_any(move.source[s] + offset, count) : load_narrow(move.source[s] + offset / WIDENING, count / WIDENING);
      const Narrow narrow = reinterpret<Narrow>(pack);
#pragma unroll
      for (u32 i = 0; i < 4; i++) pack.word[i] = partial ? pack.word[i] : reinterpret<u32>(T::widen(narrow.at[i]));
      sum.take(pack, s == 0, move.op, move.op == PREMUL_SUM && !partial, move.scale);
    }
    const Pack wide = sum.result(move.divisor);
    Narrow narrow = {};
#pragma unroll
    for (u32 i = 0; i < 4; i++) narrow.at[i] = T::narrow(reinterpret<float>(wide.word[i]));
#pragma unroll 1
    for (u32 d = 0; d < 2 && move.destination[d]; d++) {
      final ? store_narrow(move.destination[d] + offset / WIDENING, count / WIDENING, reinterpret<Pack>(narrow))
            : store_any(move.destination[d] + offset, count, wide);
    }
  }
}

// execute_fold runs in the whole block, for each of a fold's sources and then for the fold itself.
__device__ __noinline__ void execute_fold(const Command& command, Share share) {
  __shared__ Move move;
  if (command.kind == COMMAND_SOURCE) {
    if (threadIdx.x != 0) return;
    move.source[command.number] = command.from, move.sources = command.number + 1, move.scale = reinterpret<double>(command.bytes);
    move.partial = (command.number > 0 ? move.partial : 0) | (u32)(command.flags & SOURCE_PARTIAL) << command.number;
    return;
  }
  if (threadIdx.x == 0) {
    move.destination[0] = command.to, move.destination[1] = command.from, move.bytes = command.bytes;
    move.divisor = command.number, move.op = command.op;
  }
  __syncthreads();
  const bool final = command.flags & FOLD_FINAL;
  switch (command.flags & FOLD_UNROUNDED ? command.type : 0) {
    case BFLOAT16: fold_unrounded<BFloat16>(move, final, share); break;
    case FLOAT16: fold_unrounded<Float16>(move, final, share); break;
    case FLOAT8_E4M3: fold_unrounded<Float8E4M3>(move, final, share); break;
    case FLOAT8_E5M2: fold_unrounded<Float8E5M2>(move, final, share); break;
    default: fold_rest(folded_as(command.type, command.op), move, share);
  }
  __syncthreads();
}
