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

// Inbox locates the planes of one call, as offsets within any workspace.
struct Inbox {
  u32 half_at, plane_bytes, flag;

  __device__ __forceinline__ u32 planes_at(u32 writer, u32 reader) const { return half_at + (writer - (writer > reader)) * 2 * plane_bytes; }
};

// The call has no steps, so its pieces lie at a fixed place, which saves a load.
__device__ __forceinline__ const Piece* pieces_of(const Call& call) { return (const Piece*)(&call + 1); }

// The next two functions handle a pack that is short, misaligned or spread over several pieces.
__device__ __forceinline__ Pack load_pieces(const Piece* pieces, u32 offset, u32 bytes) {
  u64 run = bytes;
  const u64 address = locate(pieces, offset, run);
  if (run == bytes) return load_any(address, bytes);
  u64 low = 0, high = 0;
#pragma unroll 1
  for (u32 i = bytes; i-- > 0;) high = high << 8 | low >> 56, low = low << 8 | *at<volatile u8>(locate(pieces, offset + i, run));
  return {{(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)}};
}

__device__ __forceinline__ void store_pieces(const Piece* pieces, u32 offset, u32 bytes, Pack pack) {
  u64 run = bytes;
  const u64 address = locate(pieces, offset, run);
  if (run == bytes) return store_any(address, bytes, pack);
  u64 low = (u64)pack.word[1] << 32 | pack.word[0], high = (u64)pack.word[3] << 32 | pack.word[2];
#pragma unroll 1
  for (u32 i = 0; i < bytes; i++, low = low >> 8 | high << 56, high >>= 8) *at<u8>(locate(pieces, offset + i, run)) = (u8)low;
}

__device__ __forceinline__ bool is_whole_pack(const Piece* pieces, u32 offset) {
  return __builtin_expect(pieces->address % 16 == 0 && offset + 16 <= pieces->end, true);
}

__device__ __forceinline__ Pack load_input(const Call& call, u32 offset) {
  const Piece* input = pieces_of(call);
  return is_whole_pack(input, offset) ? load_pack(input->address + offset) : load_pieces(input, offset, pack_bytes(call.tile - offset));
}

// push writes a pack of the input into every peer's inbox.
__device__ __forceinline__ void push(const Call& call, const Inbox& inbox, u32 offset, Pack pack) {
#pragma unroll 1
  for (u32 rank = 0; rank < call.size; rank++) {
    if (rank == call.rank) continue;
    const u64 to = call.workspace[rank] + inbox.planes_at(call.rank, rank) + offset;
    store_volatile(to, {{pack.word[0], inbox.flag, pack.word[1], inbox.flag}});
    store_volatile(to + inbox.plane_bytes, {{pack.word[2], inbox.flag, pack.word[3], inbox.flag}});
  }
}

// Flagged is a pack as it lies in an inbox.
struct Flagged {
  Pack low, high;

  __device__ __forceinline__ u32 differs_from(u32 flag) const {
    return (low.word[1] ^ flag) | (low.word[3] ^ flag) | (high.word[1] ^ flag) | (high.word[3] ^ flag);
  }
  __device__ __forceinline__ Pack data() const { return {{low.word[0], low.word[2], high.word[0], high.word[2]}}; }
};

// load_from gives what a peer has pushed so far. For any other rank it gives own.
__device__ __forceinline__ Flagged load_from(const Call& call, const Inbox& inbox, u32 rank, u32 offset, Pack own) {
  if (rank == call.rank || rank == call.size) {
    return {{{own.word[0], inbox.flag, own.word[1], inbox.flag}}, {{own.word[2], inbox.flag, own.word[3], inbox.flag}}};
  }
  const u64 from = written_by(call, rank) + inbox.planes_at(rank, call.rank) + offset;
  return {load_pack(from), load_pack(from + inbox.plane_bytes)};
}

// sum_inbox folds this thread's share in rank order, and is false if the host intervenes. own is the
// first pack of that share of the input.
template <class T> __device__ __forceinline__ bool sum_inbox(const Call& call, volatile State* state, const Inbox& inbox, u32 first, u32 stride, Pack own) {
#pragma unroll 1
  for (u32 offset = first; offset < call.tile; offset += stride) {
    if (offset != first) own = load_input(call, offset);
    Accumulator<T> sum = {};
#pragma unroll 1
    for (u32 rank = 0, spins = 0; rank < call.size;) {
      const Flagged a = load_from(call, inbox, rank, offset, own), b = load_from(call, inbox, rank + 1, offset, own);
      if (a.differs_from(inbox.flag) | b.differs_from(inbox.flag)) {
        if (++spins % 256 != 0) continue;
        if (host_intervened(call, state) || read_host(call.signals).aborted) return false;
        __nanosleep(100);
        continue;
      }
      sum.take(a.data(), rank == 0, SUM, false, 0);
      if (rank + 1 < call.size) sum.take(b.data(), false, SUM, false, 0);
      rank += 2;
    }
    const Piece* output = pieces_of(call) + call.in_pieces;
    const Pack result = sum.result(call.op == AVG ? call.size : 1);
    is_whole_pack(output, offset) ? store_pack(output->address + offset, result) : store_pieces(output, offset, pack_bytes(call.tile - offset), result);
  }
  return true;
}

// The call has one tile, which is its whole buffer.
__device__ __forceinline__ void run_low_latency(const Call& call) {
  volatile State* state = at<State>(call.workspace[call.rank]);
  const bool captured = call.flags & CAPTURED;
  const u32 barrier = state->barriers, aborted = state->aborted;
  if (!captured && aborted_before(call, state)) return;
  const u32 first = (blockIdx.x * blockDim.x + threadIdx.x) * 16, stride = gridDim.x * blockDim.x * 16;
  const Pack own = first < call.tile ? load_input(call, first) : Pack{};
  // An eager call that falls back to the host passes no barrier, so its number cannot be the flag.
  // The top bit tells a flag from zeroed memory.
  const u32 flag = (captured ? barrier : call.sequence) | 1u << 31;
  const Inbox inbox = {(u32)STATE_BYTES + barrier % 2 * ((call.staging_at - (u32)STATE_BYTES) / 2), (call.tile + 15) & ~15u, flag};
  bool passed = !(captured && aborted);
#pragma unroll 1
  for (u32 offset = first; offset < call.tile && passed; offset += stride) push(call, inbox, offset, offset == first ? own : load_input(call, offset));

  // The barrier orders no data here. It checks the key and lets the host intervene, and is left to
  // the block's last threads, which in a small call have nothing else to do.
#pragma unroll 1
  for (u32 rank = blockDim.x - 1 - threadIdx.x; rank < call.size && blockIdx.x == 0 && passed; rank += blockDim.x) {
    at<volatile State>(call.workspace[rank])->arrived[barrier % 2][call.rank] = arrival(call, barrier);
  }
#pragma unroll 1
  for (u32 rank = blockDim.x - 1 - threadIdx.x; rank < call.size && passed; rank += blockDim.x) {
    passed = rank == call.rank || await_rank(call, state, barrier, rank, false, false);
  }
  // If a large grid polled for a late peer's data, it would crowd out that very data.
  if (gridDim.x > 1) passed = __syncthreads_and(passed);
  if (passed && call.type == BFLOAT16) passed = sum_inbox<BFloat16>(call, state, inbox, first, stride, own);
  if (passed && call.type == FLOAT32) passed = sum_inbox<Float32>(call, state, inbox, first, stride, own);
  if (passed && call.type == FLOAT16) passed = sum_inbox<Float16>(call, state, inbox, first, stride, own);
  if (!__syncthreads_and(passed)) return fall_back(call, state);
  // A replay reports nothing to the host, and so needs no fence.
  if (captured ? threadIdx.x == 0 && counts_last(state) : last_block(state, false)) finish(call, state, barrier + 1);
}
