// The parameters of a collective that the GPUs of one host run by themselves, and how such a call
// begins and ends.
//
// Each rank has a workspace in its device memory. Where two ranks have no peer access, each also
// has one of the same layout in pinned host memory, and the other uses that one.
#pragma once
#include "copier.cuh"

struct Step {
  u64 bytes;    // This counts all rounds together.
  u64 in, out;  // These are offsets in the caller's buffers.
  u64 slots;    // Four bits for each source rank say in which slot it staged its tile.
  u16 sources;  // It has a bit for each rank. This rank's own bit stands for its input.
  u16 readers;  // It has a bit for each rank that reads the result from slot.
  u8 slot, flags, padding[2];
};
enum StepFlags : u8 { TO_OUT = 1, FOLDS = 2 };

// Piece is the part of a buffer that ends at offset end.
struct Piece {
  u64 address, end;
};

// With ONE_GPU, all that the ranks share lies in the memory of one GPU. With MANAGED, the
// host may read the output as soon as it sees the call done.
enum CallFlags : u8 { CAPTURED = 1, UNEVEN = 2, ONE_GPU = 4, LAST_LAUNCH = 8, MANAGED = 16 };

// The steps follow a Call in memory, and then the pieces of the input and those of the output.
//
// No pointer into these may reach a function that is not inlined, or change in a loop. The compiler
// would then stop reading any of them from constant memory, which adds a miss to every step of a kernel.
struct Call {
  u64 workspace[MAX_RANKS];  // This rank reaches each rank's workspace here.
  u64 host_workspace;        // This is where the ranks in mapped reach this rank.
  u64 signals, wake_flags;
  double scale;
  u32 tile, slice;
  u32 staging_at, half_bytes;  // The inbox lies between the State and staging_at.
  u32 key, sequence, launch, rounds;
  u32 stage;   // A launch runs this stage. The call's last launch also runs all later ones.
  u32 parked;  // A stream wait stands at so many of the call's first barriers.
  u16 mapped;  // It has a bit for each rank with which this one has no peer access.
  u8 rank, size, barriers_per_round, type, op, flags, in_pieces;
  u8 phase_start[4];  // The steps of phase p begin at this index. The last entry counts them all.
  u8 spacing[3];      // In phase p, each step begins so many blocks after the one before.
};
static_assert(sizeof(Step) == 40 && sizeof(Call) == 216, "abi.go has another layout");

__device__ __forceinline__ const Step* steps_of(const Call& call) { return (const Step*)(&call + 1); }
__device__ __forceinline__ const Piece* input_of(const Call& call) { return (const Piece*)(steps_of(call) + call.phase_start[3]); }
__device__ __forceinline__ const Piece* output_of(const Call& call) { return input_of(call) + call.in_pieces; }

// written_by gives the workspace of this rank's into which a rank writes.
__device__ __forceinline__ u64 written_by(const Call& call, u32 rank) {
  return call.mapped >> rank & 1 ? call.host_workspace : call.workspace[call.rank];
}

// locate gives the address of offset, and shortens bytes to the end of its piece.
__device__ __forceinline__ u64 locate(const Piece* pieces, u64 offset, u64& bytes) {
  u64 start = 0;
  u32 i = 0;
#pragma unroll 1
  while (pieces[i].end <= offset) start = pieces[i++].end;
  if (bytes > pieces[i].end - offset) bytes = pieces[i].end - offset;
  return pieces[i].address + offset - start;
}

// poll_host reports whether the host has aborted the call or taken it over, and tells the grid.
__device__ __forceinline__ bool poll_host(const Call& call, volatile State* state) {
  const HostSignals host = read_host(call.signals);
  const bool fell_back = !(call.flags & CAPTURED) && reached(host.released, call.launch);
  if (host.aborted) state->aborted = true;
  if (fell_back) state->fell_back = call.launch;
  return host.aborted || fell_back;
}

// host_intervened reports what poll_host has found.
__device__ __forceinline__ bool host_intervened(const Call& call, volatile State* state) {
  return state->aborted || (!(call.flags & CAPTURED) && state->fell_back == call.launch);
}

__device__ __forceinline__ void report_done(const Call& call) {
  if ((call.flags & LAST_LAUNCH) && !(call.flags & CAPTURED)) at<volatile Signals>(call.signals)->done = call.launch;
}

// aborted_before is true in the whole block if the call must not begin: the caller may have its
// buffers back, and a late peer may yet read what an aborted call staged. A replay has no such
// caller, and is spared the read of host memory.
__device__ __forceinline__ bool aborted_before(const Call& call, volatile State* state) {
  __shared__ bool result;
  if (threadIdx.x == 0) {
    if (call.stage == 0 && !(call.flags & CAPTURED)) {
      if (blockIdx.x == 0) poll_host(call, state);
      if (blockIdx.x == 0 && gridDim.x > 1) {
        fence(false);
        state->checked = call.launch;
      }
      if (blockIdx.x != 0) {
        while (state->checked != call.launch) continue;
        fence(false);
      }
    }
    result = state->aborted;
    if (result) report_done(call);
  }
  __syncthreads();
  return result;
}

// fall_back follows a wait that the host ended. Unless that was an abort, the host runs the call
// and this kernel serves as its copier.
__device__ __forceinline__ void fall_back(const Call& call, volatile State* state) {
  const bool aborted = (call.flags & CAPTURED) || !execute_commands<false>(call.signals, state);
  // After an abort, block 0 may have passed the barrier and left, so any block reports.
  if ((aborted || blockIdx.x == 0) && threadIdx.x == 0) report_done(call);
}

// finish runs in one thread, after the whole grid has finished the call.
__device__ __forceinline__ void finish(const Call& call, volatile State* state, u32 barriers) {
  state->barriers = barriers;
  state->last_launch = call.launch;
  if (!(call.flags & CAPTURED)) fence(call.flags & MANAGED);
  report_done(call);
}
