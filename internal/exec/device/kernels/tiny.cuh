// The one-shot sum of a few float32, bfloat16 or float16, in one block and a straight line.
//
// Its time is a chain of memory latencies, and the general kernel's chain is twice as long. The
// protocol is the same, so each rank chooses for itself.
#pragma once
#include "direct.cuh"

// Buffers are whole words here. Staging is whole packs.
__device__ __forceinline__ Pack load_words(u64 address, u64 bytes) {
  Pack pack = {};
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    if (4 * i < bytes) pack.word[i] = *at<u32>(address + 4 * i);
  }
  return pack;
}

template <class T> __device__ __forceinline__ void sum_tiny(const Call& call, u64 half, u64 out, u32 bytes) {
  for (u32 offset = threadIdx.x * 16; offset < bytes; offset += blockDim.x * 16) {
    Accumulator<T> sum = {};
#pragma unroll 1
    for (u32 rank = 0; rank < call.size; rank += 2) {
      const bool pair = rank + 1 < call.size;
      const Pack a = load_pack(call.area[rank] + half + offset), b = load_pack(call.area[rank + pair] + half + offset);
      sum.take(a, rank == 0, SUM, false, 0);
      if (pair) sum.take(b, false, SUM, false, 0);
    }
    const Pack pack = sum.result(call.op == AVG ? call.size : 1);
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      if (offset + 4 * i < bytes) *at<u32>(out + offset + 4 * i) = pack.word[i];
    }
  }
}

__device__ __forceinline__ void run_tiny(const Call& call) {
  volatile State* state = at<State>(call.area[call.rank]);
  const Piece* buffers = (const Piece*)(steps_of(call) + call.steps);
  const u32 bytes = buffers[0].end, barrier = state->barriers;
  const u64 half = STAGING_AT + barrier % 2 * call.half_bytes;
  if (abandoned(call, state)) return;
  for (u32 offset = threadIdx.x * 16; offset < bytes; offset += blockDim.x * 16) {
    store_pack(call.area[call.rank] + half + offset, load_words(buffers[0].address + offset, bytes - offset));
  }
  if (last_block(state, !(call.flags & ONE_GPU))) arrive(call, state, barrier, false);
  if (!await(call, state, barrier, false)) return yield_to_host(call, state);
  if (call.type == FLOAT32) sum_tiny<Float32>(call, half, buffers[1].address, bytes);
  if (call.type == BFLOAT16) sum_tiny<BFloat16>(call, half, buffers[1].address, bytes);
  if (call.type == FLOAT16) sum_tiny<Float16>(call, half, buffers[1].address, bytes);
  __syncthreads();
  if (threadIdx.x == 0) finish(call, state, barrier + 1);
}
