// The memory that kernels share with the host and with each other. abi.go is its twin.
#pragma once
#include "fold.cuh"

constexpr u32 COMMANDS = 1024, COPY_BLOCKS = 16;

// Command is a copy that the host wants. With no bytes, it sends launches up to through home.
struct Command {
  u64 to, from, bytes;
  u32 through, padding;
};

// Signals is pinned host memory, one for each lane of a rank. Launches are numbered by tickets.
struct Signals {
  // The host writes these.
  u32 aborted;
  u32 released;  // launches up to this ticket may take commands
  u32 posted;    // commands so far
  u32 padding0[13];
  // Kernels write these.
  u32 executed[COPY_BLOCKS];  // commands so far, by block
  u32 done;                   // the last ticket that finished
  u32 replay_waits;           // nonzero, and new each time, while a replayed call waits long
  u32 odd_sender;             // 1 + a rank whose block of an all_to_all has the wrong length
  u32 padding1;
  u64 odd_sent, odd_expected;
  u32 padding2[8];
  Command commands[COMMANDS];
};
static_assert(sizeof(Signals) == 192 + 32 * COMMANDS, "abi.go has another layout");

// State is device memory, at the start of an area whose rest is two halves of staging.
struct State {
  // Peers write these, by the parity of the barrier and their rank.
  u64 arrived[2][MAX_RANKS];  // barrier number and the call's key
  u64 sends[2][MAX_RANKS];    // bytes of an uneven all_to_all
  u32 needs[2][MAX_RANKS];    // its rounds
  // The owner's kernels write these.
  u32 barriers;   // passed by all earlier calls
  u32 finishers;  // blocks that are through the current stage
  u32 through;    // tickets up to this one have nothing left to do
  u32 head;       // the next command
  u32 leavers;    // blocks that have stopped taking commands
  u32 rounds;     // of the current uneven all_to_all
  // Block 0 passes on what it reads in Signals. Reads of one line of host memory queue up at about
  // a microsecond each, so no other block makes any.
  u32 dead;       // the group is aborted
  u32 checked;    // the last ticket that looked for an abort before it began
  u32 diverted;   // the last ticket that the host took over
  u32 relayed;    // commands so far
  Command commands[COMMANDS];
};
static_assert(sizeof(State) == 680 + 32 * COMMANDS, "abi.go has another layout");
constexpr u64 STAGING_AT = 36864;

// Orders is the host's part of Signals, in one read.
struct Orders {
  u32 aborted, released, posted, padding;
};

__device__ __forceinline__ Orders read_orders(u64 signals) { return reinterpret<Orders>(load_pack(signals)); }

// last_block is true in thread 0 of the block that calls it last. All that the grid wrote before
// is then visible on this GPU, and with everywhere, beyond it.
__device__ __forceinline__ bool last_block(volatile State* state, bool everywhere) {
  __syncthreads();
  if (threadIdx.x != 0) return false;
  everywhere ? __threadfence_system() : __threadfence();
  if (gridDim.x == 1) return true;
  if (atomicAdd((u32*)&state->finishers, 1u) != gridDim.x - 1) return false;
  state->finishers = 0;
  everywhere ? __threadfence_system() : __threadfence();
  return true;
}
