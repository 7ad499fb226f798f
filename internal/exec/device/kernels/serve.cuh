// The copier: a kernel that makes the copies that the host posts, until it is sent home.
//
// It lets the progress thread move device data without a CUDA call, which could block behind a
// parked stream. Each block reads the commands by itself and copies its stripe of each.
#pragma once
#include "shared.cuh"

// serve returns false if the group was aborted.
__device__ __noinline__ bool serve(volatile Signals* signals, volatile State* state) {
  constexpr u32 BATCH = 32;
  __shared__ Command batch[BATCH];
  __shared__ u32 count;
  const u32 blocks = gridDim.x < COPY_BLOCKS ? gridDim.x : COPY_BLOCKS;
  u32 head = state->head, through = 0;
  for (bool leaving = blockIdx.x >= blocks; !leaving;) {
    if (threadIdx.x == 0) {
      u32 posted, aborted;
      while (posted = signals->posted, aborted = signals->aborted, posted == head && !aborted) __nanosleep(500);
      __threadfence_system();
      count = aborted ? 0 : posted - head < BATCH ? posted - head : BATCH;
    }
    __syncthreads();
    const u32 fetched = count;
    if (fetched == 0) return false;
    for (u32 word = threadIdx.x; word < fetched * 4; word += blockDim.x) {
      ((u64*)batch)[word] = ((volatile u64*)&signals->commands[(head + word / 4) % COMMANDS])[word % 4];
    }
    __syncthreads();
    for (u32 i = 0; i < fetched && !leaving; i++, head++) {
      leaving = batch[i].bytes == 0;
      through = batch[i].through;
      copy_bytes(batch[i].to, 0, batch[i].from, batch[i].bytes, share_of((blockIdx.x + head) % blocks, blocks));
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence_system();
      for (u32 b = blockIdx.x; b < COPY_BLOCKS; b += blocks) signals->executed[b] = head;
    }
  }
  // Block 0 knows where the commands ended, but must not say so before all have read the start.
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x != 0) {
    __threadfence();
    atomicAdd((u32*)&state->leavers, 1u);
  } else if (threadIdx.x == 0) {
    while (state->leavers != gridDim.x - 1) {
      if (signals->aborted) return false;
      __nanosleep(100);
    }
    state->leavers = 0, state->head = head, state->through = through;
    __threadfence();
  }
  return true;
}

struct CopierParams {
  u64 signals, state;
  u32 ticket, padding;
};

__device__ __forceinline__ void run_copier(const CopierParams& params) {
  volatile Signals* signals = at<Signals>(params.signals);
  volatile State* state = at<State>(params.state);
  if (!reached(state->through, params.ticket)) serve(signals, state);
  if (blockIdx.x == 0 && threadIdx.x == 0) signals->done = params.ticket;
}
