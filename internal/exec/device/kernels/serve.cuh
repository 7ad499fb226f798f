// The copier: a kernel that makes the copies that the host posts, until it is sent home.
//
// It lets the progress thread move device data without a CUDA call, which could block behind a
// parked stream. Block 0 relays the commands, and every block copies its stripe of each.
#pragma once
#include "shared.cuh"

constexpr u32 BATCH = 32;

// relay runs in all of block 0. It waits for commands from head on, and copies some to the device.
__device__ __forceinline__ void relay(u64 signals, volatile State* state, u32 head) {
  __shared__ u32 fresh;
  if (threadIdx.x == 0) {
    Orders orders;
    while (orders = read_orders(signals), orders.posted == head && !orders.aborted) __nanosleep(200);
    __threadfence_system();
    if (orders.aborted) state->dead = true;
    fresh = orders.aborted ? 0 : orders.posted - head < BATCH ? orders.posted - head : BATCH;
  }
  __syncthreads();
  for (u32 word = threadIdx.x; word < fresh * 4; word += blockDim.x) {
    const u32 index = (head + word / 4) % COMMANDS;
    ((volatile u64*)&state->commands[index])[word % 4] = ((volatile u64*)&at<Signals>(signals)->commands[index])[word % 4];
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    state->relayed = head + fresh;
  }
}

// serve returns false if the group was aborted.
__device__ __noinline__ bool serve(u64 signals, volatile State* state) {
  __shared__ Command batch[BATCH];
  __shared__ u32 count;
  const u32 blocks = gridDim.x < COPY_BLOCKS ? gridDim.x : COPY_BLOCKS;
  u32 head = state->head, through = 0;
  for (bool leaving = blockIdx.x >= blocks; !leaving;) {
    if (blockIdx.x == 0) relay(signals, state, head);
    if (threadIdx.x == 0) {
      u32 relayed, dead;
      while (relayed = state->relayed, dead = state->dead, relayed == head && !dead) __nanosleep(100);
      __threadfence_system();
      count = dead ? 0 : relayed - head < BATCH ? relayed - head : BATCH;
    }
    __syncthreads();
    const u32 fetched = count;
    if (fetched == 0) return false;
    for (u32 word = threadIdx.x; word < fetched * 4; word += blockDim.x) {
      ((u64*)batch)[word] = ((volatile u64*)&state->commands[(head + word / 4) % COMMANDS])[word % 4];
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
      for (u32 b = blockIdx.x; b < COPY_BLOCKS; b += blocks) at<volatile Signals>(signals)->executed[b] = head;
    }
  }
  // Block 0 knows where the commands ended, but must not say so before all have read the start.
  // What it relayed beyond that is taken back, so that the next launch first looks for an abort.
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x != 0) {
    __threadfence();
    atomicAdd((u32*)&state->leavers, 1u);
  } else if (threadIdx.x == 0) {
    for (u32 spins = 1; state->leavers != gridDim.x - 1; spins++) {
      if (spins % 64 == 0 && read_orders(signals).aborted) return state->dead = true, false;
      __nanosleep(100);
    }
    state->leavers = 0, state->head = head, state->relayed = head, state->through = through;
    __threadfence();
  }
  return true;
}

struct CopierParams {
  u64 signals, state;
  u32 ticket, padding;
};

__device__ __forceinline__ void run_copier(const CopierParams& params) {
  volatile State* state = at<State>(params.state);
  if (!reached(state->through, params.ticket)) serve(params.signals, state);
  if (blockIdx.x == 0 && threadIdx.x == 0) at<volatile Signals>(params.signals)->done = params.ticket;
}
