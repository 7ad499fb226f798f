// A barrier among the kernels of a host's ranks.
//
// A rank arrives by writing the barrier's number and the call's key into every workspace, and waits
// by polling its own. A rank that made another call has another key and so never seems to arrive.
// The host finds out why, and ends the wait.
//
// Where spinning would waste the GPU, the kernel ends at the barrier and the stream waits for this
// rank's wake flag. That flag is a hint: it may be set early, and never fails to be set.
#pragma once
#include "call.cuh"

__device__ __forceinline__ u64 arrival(const Call& call, u32 barrier) { return (u64)barrier << 32 | call.key; }

// arrive runs in one thread. With parks, the stream goes on to wait for the wake flag.
__device__ __forceinline__ void arrive(const Call& call, volatile State* state, u32 barrier, bool parks) {
  volatile u32* wake = at<u32>(call.wake_flags);
  if (parks) {
    wake[call.rank] = 0;
    if (call.flags & CAPTURED) at<volatile Signals>(call.signals)->replay_wait = barrier << 1 | 1;
    __threadfence_system();
  }
#pragma unroll 1
  for (u32 rank = 0; rank < call.size; rank++) {
    at<volatile State>(call.workspace[rank])->arrived[barrier % 2][call.rank] = arrival(call, barrier);
  }
  if (!parks) return;
  // Of ranks that arrive together, at least one sees all the others after this fence.
  __threadfence_system();
  bool all = true;
#pragma unroll 1
  for (u32 rank = 0; rank < call.size; rank++) {
    all &= at<volatile State>(written_by(call, rank))->arrived[barrier % 2][rank] == arrival(call, barrier);
  }
  if (all) {
#pragma unroll 1
  for (u32 rank = 0; rank < call.size; rank++) wake[rank] = 1;
  } else if (poll_host(call, state)) {
    wake[call.rank] = 1;
  }
}

// forward_arrival copies what a rank wrote into host memory to where the other blocks poll.
__device__ __forceinline__ void forward_arrival(const Call& call, volatile State* state, u32 barrier, u32 rank) {
  if (call.flags & UNEVEN) {
    volatile State* host = at<State>(call.host_workspace);
    state->sends[barrier % 2][rank] = host->sends[barrier % 2][rank];
    state->needs[barrier % 2][rank] = host->needs[barrier % 2][rank];
    __threadfence();
  }
  state->arrived[barrier % 2][rank] = arrival(call, barrier);
}

// await_rank is true once a rank is at the barrier, and false if the host intervenes first. With
// acquires, the thread then sees all that the rank wrote before.
__device__ __forceinline__ bool await_rank(const Call& call, volatile State* state, u32 barrier, u32 rank, bool parks, bool acquires) {
  constexpr u32 SPINS = 64;  // The host's signals are slow to read, so they are polled only so often.
  const bool reports = (call.flags & CAPTURED) && blockIdx.x == 0;
  volatile State* polled = blockIdx.x == 0 ? at<State>(written_by(call, rank)) : state;
  u32 spins = 0;
  bool arrived;
  while (!(arrived = polled->arrived[barrier % 2][rank] == arrival(call, barrier))) {
    if (++spins % SPINS != 0) continue;
    if (reports && spins == SPINS) at<volatile Signals>(call.signals)->replay_wait = barrier << 1 | 1;
    if (blockIdx.x == 0) poll_host(call, state);
    if (host_intervened(call, state)) break;
    __nanosleep(100);
  }
  if (reports && (spins >= SPINS || parks)) at<volatile Signals>(call.signals)->replay_wait = 0;
  if (acquires) fence(!(call.flags & ONE_GPU));
  if (arrived && polled != state) forward_arrival(call, state, barrier, rank);
  return arrived;
}

// await is true in every thread of the block once all ranks are at the barrier, and false if the
// host intervenes first.
__device__ __forceinline__ bool await(const Call& call, volatile State* state, u32 barrier, bool parks) {
  bool passed = true;
#pragma unroll 1
  for (u32 rank = threadIdx.x; rank < call.size; rank += blockDim.x) passed &= await_rank(call, state, barrier, rank, parks, true);
  return __syncthreads_and(passed);
}
