// The copier is a kernel that makes the copies and folds that the host posts, until a command stops it.
//
// It lets the progress thread move device data without a CUDA call, which could block behind a
// parked stream. Block 0 forwards the commands, and every block copies its stripe of each.
#pragma once
#include "commanded_fold.cuh"

constexpr u32 BATCH = 64;

// forward_commands runs in all of block 0. It waits for commands from next on, and copies a batch
// of them to device memory.
__device__ __forceinline__ void forward_commands(u64 signals, volatile State* state, u32 next) {
  __shared__ u32 fresh;
  if (threadIdx.x == 0) {
    HostSignals host;
    while (host = read_host(signals), host.posted == next && !host.aborted) __nanosleep(200);
    fence(true);
    if (host.aborted) state->aborted = true;
    fresh = host.aborted ? 0 : host.posted - next < BATCH ? host.posted - next : BATCH;
  }
  __syncthreads();
  for (u32 word = threadIdx.x; word < fresh * 4; word += blockDim.x) {
    const u32 index = (next + word / 4) % COMMANDS;
    ((volatile u64*)&state->commands[index])[word % 4] = ((volatile u64*)&at<Signals>(signals)->commands[index])[word % 4];
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    fence(false);
    state->forwarded = next + fresh;
  }
}

// execute_commands returns when a command stops it, or with false when the group is aborted. Kernels
// that only fall back on it are never asked to fold, and are built without that code.
template <bool WITH_FOLDS> __device__ __noinline__ bool execute_commands(u64 signals, volatile State* state) {
  __shared__ Command batch[BATCH];
  __shared__ u32 count;
  const u32 blocks = gridDim.x < COPY_BLOCKS ? gridDim.x : COPY_BLOCKS;
  u32 next = state->next_command, last_launch = 0;
  for (bool stopped = blockIdx.x >= blocks; !stopped;) {
    if (blockIdx.x == 0) forward_commands(signals, state, next);
    if (threadIdx.x == 0) {
      u32 forwarded, aborted;
      while (forwarded = state->forwarded, aborted = state->aborted, forwarded == next && !aborted) __nanosleep(100);
      fence(false);  // Block 0 has acquired the host's writes, and passes them on.
      count = aborted ? 0 : forwarded - next < BATCH ? forwarded - next : BATCH;
    }
    __syncthreads();
    const u32 fetched = count;
    if (fetched == 0) return false;
    for (u32 word = threadIdx.x; word < fetched * 4; word += blockDim.x) {
      ((u64*)batch)[word] = ((volatile u64*)&state->commands[(next + word / 4) % COMMANDS])[word % 4];
    }
    __syncthreads();
    for (u32 i = 0; i < fetched && !stopped; i++, next++) {
      const Command& command = batch[i];
      const Share share = share_of((blockIdx.x + next) % blocks, blocks);
      stopped = command.kind == COMMAND_STOP, last_launch = command.number;
      if (command.kind == COMMAND_COPY) {
        copy_bytes(command.to, 0, command.from, command.bytes, share);
      } else if (WITH_FOLDS && !stopped) {
        execute_fold(command, share);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      fence(true);
      for (u32 b = blockIdx.x; b < COPY_BLOCKS; b += blocks) at<volatile Signals>(signals)->executed[b] = next;
    }
  }
  // Block 0 records where the commands ended, but only once every block has read where they began.
  // It takes back what it forwarded beyond that, so that the next launch first looks for an abort.
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x != 0) {
    fence(false);
    atomicAdd((u32*)&state->stopped_blocks, 1u);
  } else if (threadIdx.x == 0) {
    for (u32 spins = 1; state->stopped_blocks != gridDim.x - 1; spins++) {
      if (spins % 64 == 0 && read_host(signals).aborted) return state->aborted = true, false;
      __nanosleep(100);
    }
    state->stopped_blocks = 0;
    state->next_command = next;
    state->forwarded = next;
    state->last_launch = last_launch;
    fence(false);
  }
  return true;
}

struct CopierParams {
  u64 signals, state;
  u32 launch;
  u32 replayed_call;  // It is 0, or in a graph 1 + the index by which the host knows the call.
};

__device__ __forceinline__ void run_copier(const CopierParams& params) {
  volatile State* state = at<State>(params.state);
  volatile Signals* signals = at<Signals>(params.signals);
  const u32 last_launch = state->last_launch, launch = params.replayed_call ? last_launch + 1 : params.launch;
  const bool reports = blockIdx.x == 0 && threadIdx.x == 0;
  if (reports && params.replayed_call) {
    signals->replayed_call = params.replayed_call - 1;
    __threadfence_system();
    signals->replayed_launch = launch;
  }
  if (!reached(last_launch, launch)) execute_commands<true>(params.signals, state);
  if (reports) signals->done = launch;
}
