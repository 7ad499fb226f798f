// The kernel for a small all_reduce that sums float32, bfloat16 or float16.
//
// Such a call's time is a chain of memory latencies. Between a model's kernels every link of that
// chain misses the cache, the kernel's own instructions included. So this kernel is short and has no
// fence: each rank pushes its input into every peer's inbox, with a flag beside each word, and a
// reader polls the words themselves. The GPU never splits an aligned store of 8 bytes.
//
// An inbox has two halves, used by the parity of the barrier as in direct.cuh. A half holds two
// planes for each peer, one for the first two words of each pack and one for the last two.
#pragma once
#include "barrier.cuh"

constexpr u32 IN_FLIGHT = 4;  // A thread issues the loads for so many packs before it uses any.

// Inbox locates the planes of one call, as offsets within any workspace.
struct Inbox {
  u32 half_at, plane_bytes, flag;

  __device__ __forceinline__ u32 planes_at(u32 writer, u32 reader) const { return half_at + (writer - (writer > reader)) * 2 * plane_bytes; }
};

// The next two functions handle a pack that is short, misaligned or spread over several pieces.
__device__ __noinline__ Pack load_pieces(const Piece* pieces, u32 offset, u32 bytes) {
  u64 run = bytes;
  const u64 address = locate(pieces, offset, run);
  if (run == bytes) return load_any(address, bytes);
  Pack pack = {};
#pragma unroll
  for (u32 i = 0; i < 16; i++) {
    if (i < bytes) pack.word[i / 4] |= (u32)*at<volatile u8>(locate(pieces, offset + i, run)) << i % 4 * 8;
  }
  return pack;
}

__device__ __noinline__ void store_pieces(const Piece* pieces, u32 offset, u32 bytes, Pack pack) {
  u64 run = bytes;
  const u64 address = locate(pieces, offset, run);
  if (run == bytes) return store_any(address, bytes, pack);
#pragma unroll
  for (u32 i = 0; i < 16; i++) {
    if (i < bytes) *at<u8>(locate(pieces, offset + i, run)) = (u8)(pack.word[i / 4] >> i % 4 * 8);
  }
}

__device__ __forceinline__ bool is_whole_pack(const Piece* pieces, u32 offset) { return pieces->address % 16 == 0 && offset + 16 <= pieces->end; }

__device__ __forceinline__ Pack load_input(const Call& call, u32 offset) {
  const Piece* input = input_of(call);
  return is_whole_pack(input, offset) ? load_pack(input->address + offset) : load_pieces(input, offset, pack_bytes(call.tile - offset));
}

// push writes this thread's share of the input into every peer's inbox, unless the group is aborted.
__device__ __forceinline__ void push(const Call& call, const Inbox& inbox, u32 first, u32 stride, u32 aborted) {
  for (; first < call.tile; first += IN_FLIGHT * stride) {
    Pack packs[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (first + i * stride < call.tile) packs[i] = load_input(call, first + i * stride);
    }
#pragma unroll 1
    for (u32 rank = 0; rank < call.size && !aborted; rank++) {
      const u64 to = call.workspace[rank] + inbox.planes_at(call.rank, rank) + first;
#pragma unroll
      for (u32 i = 0; i < IN_FLIGHT; i++) {
        if (rank == call.rank || first + i * stride >= call.tile) break;
        store_volatile(to + i * stride, {{packs[i].word[0], inbox.flag, packs[i].word[1], inbox.flag}});
        store_volatile(to + i * stride + inbox.plane_bytes, {{packs[i].word[2], inbox.flag, packs[i].word[3], inbox.flag}});
      }
    }
  }
}

// sum_inbox folds this thread's share in rank order. It goes through the pairs of a pack and a
// rank in batches, and loads a batch again until all of its flags are right.
template <class T> __device__ __forceinline__ void sum_inbox(const Call& call, const Inbox& inbox, u32 offset, u32 stride) {
  Accumulator<T> sum = {};
  for (u32 rank = 0, spins = 0; offset < call.tile;) {
    Pack low[IN_FLIGHT], high[IN_FLIGHT];
#pragma unroll
    for (u32 i = 0, r = rank, o = offset; i < IN_FLIGHT; i++) {
      low[i] = high[i] = {{0, inbox.flag, 0, inbox.flag}};
      if (o < call.tile && r == call.rank) {
        const Pack own = load_input(call, o);
        low[i].word[0] = own.word[0], low[i].word[2] = own.word[1], high[i].word[0] = own.word[2], high[i].word[2] = own.word[3];
      } else if (o < call.tile) {
        const u64 from = written_by(call, r) + inbox.planes_at(r, call.rank) + o;
        low[i] = load_pack(from), high[i] = load_pack(from + inbox.plane_bytes);
      }
      if (++r == call.size) r = 0, o += stride;
    }
    u32 wrong = 0;
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      wrong |= (low[i].word[1] ^ inbox.flag) | (low[i].word[3] ^ inbox.flag) | (high[i].word[1] ^ inbox.flag) | (high[i].word[3] ^ inbox.flag);
    }
    if (wrong) {
      // The peer has arrived, so only its failure can make this wait long.
      if (++spins % 256 != 0) continue;
      if (read_host(call.signals).aborted) return;
      __nanosleep(100);
      continue;
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; i++) {
      if (offset >= call.tile) break;
      sum.take({{low[i].word[0], low[i].word[2], high[i].word[0], high[i].word[2]}}, rank == 0, SUM, false, 0);
      if (++rank < call.size) continue;
      const Piece* output = output_of(call);
      const Pack result = sum.result(call.op == AVG ? call.size : 1);
      is_whole_pack(output, offset) ? store_pack(output->address + offset, result) : store_pieces(output, offset, pack_bytes(call.tile - offset), result);
      rank = 0, offset += stride;
    }
  }
}

// The call has one tile, which is its whole buffer.
__device__ __forceinline__ void run_low_latency(const Call& call) {
  volatile State* state = at<State>(call.workspace[call.rank]);
  const bool captured = call.flags & CAPTURED;
  const u32 barrier = state->barriers, aborted = state->aborted;
  if (!captured && aborted_before(call, state)) return;
  // An eager call that falls back to the host passes no barrier, so its number cannot be the flag.
  // The top bit tells a flag from zeroed memory.
  const u32 flag = (captured ? barrier : call.sequence) | 1u << 31;
  const Inbox inbox = {(u32)STATE_BYTES + barrier % 2 * ((call.staging_at - (u32)STATE_BYTES) / 2), (call.tile + 15) & ~15u, flag};
  const Share share = share_of(blockIdx.x, gridDim.x);
  push(call, inbox, share.first, share.stride, aborted);
  // The barrier orders no data here. It checks the key, and lets the host intervene.
  if (blockIdx.x == 0 && threadIdx.x == 0 && !aborted) arrive(call, state, barrier, false);
  if (captured) {
    // A replay reports nothing at its end, so it counts the barrier as soon as all have read it.
    __syncthreads();
    if (threadIdx.x == blockDim.x - 1 && counts_last(state)) state->barriers = barrier + 1;
  }
  if (!await(call, state, barrier, false, false)) return fall_back(call, state);
  if (call.type == BFLOAT16) sum_inbox<BFloat16>(call, inbox, share.first, share.stride);
  if (call.type == FLOAT32) sum_inbox<Float32>(call, inbox, share.first, share.stride);
  if (call.type == FLOAT16) sum_inbox<Float16>(call, inbox, share.first, share.stride);
  if (!captured && last_block(state, false)) finish(call, state, barrier + 1);
}
