// A collective among GPUs that can read each other's memory.
//
// A flat plan has phases: phase 0 copies input to this rank's staging, and each later one folds
// or copies from the peers' staging. Barriers of all ranks divide the work into stages, and one
// stage holds the last phase of a round and the first of the next. What is written before barrier
// b lies in half b%2 of the staging. It is read before barrier b+1, so no other wait is needed.
//
// Every counter is in device memory, so a launch can be replayed from a graph. A launch runs some
// consecutive stages and spins at the barriers between them. Where spinning would waste the GPU,
// the host gives each stage a launch, behind a stream wait on this rank's bell. The bell is a
// hint: it may ring early, and never fails to ring.
//
// A rank that made another call has another key and never seems to arrive. The host finds out
// why. If that rank runs the call on the host, the kernel is released to serve as a copier.
#pragma once
#include "serve.cuh"

struct Step {
  u64 bytes;    // over all rounds
  u64 in, out;  // offsets in the caller's buffers
  u64 slots;    // where each source rank staged its tile, four bits each
  u16 sources;  // a bit for each rank; this rank's own stands for its input
  u8 phase, slot, flags, reader, padding[2];
};
enum StepFlags : u8 { TO_OUT = 1, TO_SLOT = 2, FOLDS = 4 };

// Piece is a part of a buffer, up to offset end.
struct Piece {
  u64 address, end;
};

enum CallFlags : u8 { CAPTURED = 1, UNEVEN = 2, ONE_GPU = 4, LAST_LAUNCH = 8 };

struct Call {
  u64 area[MAX_RANKS];
  u64 signals, bells;
  u64 tile;
  u32 half_bytes;
  u32 parked;  // how many of the call's first barriers ring the bells
  double scale;
  u32 key, ticket, rounds, stage;  // a launch runs stage, and the last launch all from there on
  u8 rank, size, barriers_per_round, type, op, flags, steps, in_pieces;
  // Then come the steps, the pieces of the input and those of the output.
};
static_assert(sizeof(Step) == 40 && sizeof(Call) == 192, "abi.go has another layout");

__device__ __forceinline__ const Step* steps_of(const Call& call) { return (const Step*)(&call + 1); }

// locate gives the address of offset, and shortens bytes to the end of its piece.
__device__ __forceinline__ u64 locate(const Piece* piece, u64 offset, u64& bytes) {
  u64 start = 0;
  while (piece->end <= offset) start = piece++->end;
  if (bytes > piece->end - offset) bytes = piece->end - offset;
  return piece->address + offset - start;
}

// run_phase runs one phase of one round, which ends at the given barrier.
__device__ __forceinline__ void run_phase(const Call& call, u32 phase, u32 round, u32 barrier) {
  __shared__ Move move;
  const Piece* input = (const Piece*)(steps_of(call) + call.steps);
  const u64 write_half = STAGING_AT + barrier % 2 * call.half_bytes, read_half = STAGING_AT + ~barrier % 2 * call.half_bytes;
  for (u32 i = 0; i < call.steps; i++) {
    const Step& step = steps_of(call)[i];
    const u64 start = round * call.tile;
    if (step.phase != phase || start >= step.bytes) continue;
    const u64 tile = step.bytes - start < call.tile ? step.bytes - start : call.tile;
    const Share share = share_of((blockIdx.x + i * 5) % gridDim.x, gridDim.x);
    for (u64 done = 0, bytes; done < tile; done += bytes) {
      bytes = tile - done;
      const u64 in = step.sources >> call.rank & 1 ? locate(input, step.in + start + done, bytes) : 0;
      const u64 out = step.flags & TO_OUT ? locate(input + call.in_pieces, step.out + start + done, bytes) : 0;
      const u64 slot = step.flags & TO_SLOT ? call.area[call.rank] + write_half + step.slot * call.tile + done : 0;
      const u64 to = slot ? slot : out, also = slot ? out : 0;
      auto source = [&](u32 rank) { return rank == call.rank ? in : call.area[rank] + read_half + (step.slots >> rank * 4 & 15) * call.tile + done; };
      if (!(step.flags & FOLDS)) {
        u32 rank = 0;
        while (!(step.sources >> rank & 1)) rank++;
        if (source(rank) != to) copy_bytes(to, also == source(rank) ? 0 : also, source(rank), bytes, share);
        continue;
      }
      __syncthreads();
      for (u32 rank = threadIdx.x; rank < call.size; rank += blockDim.x) move.source[rank] = source(rank);
      if (threadIdx.x == 0) {
        move.destination[0] = to, move.destination[1] = also, move.bytes = bytes, move.sources = call.size;
        move.op = call.op, move.scale = call.scale, move.divisor = call.op == AVG ? call.size : 1;
        move.aligned = (in | out | done) % 16 == 0;
      }
      __syncthreads();
      if (share.first < bytes) fold(call.type, move, share);
    }
  }
}

__device__ __forceinline__ u64 arrival(const Call& call, u32 barrier) { return (u64)barrier << 32 | call.key; }

// heed_host reports whether the host has aborted the call or taken it over, and tells the grid.
__device__ __forceinline__ bool heed_host(const Call& call, volatile State* state) {
  const Orders orders = read_orders(call.signals);
  const bool diverted = !(call.flags & CAPTURED) && reached(orders.released, call.ticket);
  if (orders.aborted) state->dead = true;
  if (diverted) state->diverted = call.ticket;
  return orders.aborted || diverted;
}

// announce_splits tells each peer what this rank sends it, since only the two of them know.
__device__ __noinline__ void announce_splits(const Call& call, u32 barrier) {
  for (u32 i = 0; i < call.steps; i++) {
    const Step& step = steps_of(call)[i];
    if (step.flags & TO_SLOT) at<volatile State>(call.area[step.reader])->sends[barrier % 2][call.rank] = step.bytes;
  }
  for (u32 rank = 0; rank < call.size; rank++) at<volatile State>(call.area[rank])->needs[barrier % 2][call.rank] = call.rounds;
  __threadfence_system();
}

// agree_on_splits gives the rounds that the neediest rank has, or 0 if a block is not as expected.
__device__ __noinline__ u32 agree_on_splits(const Call& call, volatile State* state, u32 barrier) {
  u32 rounds = 1;
  for (u32 rank = 0; rank < call.size; rank++) {
    const u32 needs = state->needs[barrier % 2][rank];
    rounds = needs > rounds ? needs : rounds;
    for (u32 i = 0; i < call.steps && rank != call.rank; i++) {
      const Step& step = steps_of(call)[i];
      if (step.sources != 1u << rank || step.bytes == state->sends[barrier % 2][rank]) continue;
      if (threadIdx.x == 0) {
        volatile Signals* signals = at<Signals>(call.signals);
        signals->odd_sent = state->sends[barrier % 2][rank], signals->odd_expected = step.bytes;
        __threadfence_system();
        signals->odd_sender = rank + 1;
        __threadfence_system();
      }
      return 0;
    }
  }
  return rounds;
}

// arrive runs in one thread, after the whole grid has finished the stage.
__device__ __forceinline__ void arrive(const Call& call, volatile State* state, u32 barrier, bool parks) {
  volatile u32* bells = at<u32>(call.bells);
  if (parks) {
    bells[call.rank] = 0;
    if (call.flags & CAPTURED) at<volatile Signals>(call.signals)->replay_waits = barrier << 1 | 1;
    __threadfence_system();
  }
  for (u32 rank = 0; rank < call.size; rank++) {
    at<volatile State>(call.area[rank])->arrived[barrier % 2][call.rank] = arrival(call, barrier);
  }
  if (!parks) return;
  // Of ranks that arrive together, at least one sees all the others after this fence.
  __threadfence_system();
  bool all = true;
  for (u32 rank = 0; rank < call.size; rank++) all &= state->arrived[barrier % 2][rank] == arrival(call, barrier);
  if (all) {
    for (u32 rank = 0; rank < call.size; rank++) bells[rank] = 1;
  } else if (heed_host(call, state)) {
    bells[call.rank] = 1;
  }
}

// await is true in every thread of the block once all ranks are at the barrier, and false if the
// host intervenes first.
__device__ __forceinline__ bool await(const Call& call, volatile State* state, u32 barrier, bool parks) {
  constexpr u32 SPINS = 64;  // between looks at host memory, which are slow
  __shared__ bool passed;
  if (threadIdx.x == 0) passed = true;
  __syncthreads();
  for (u32 rank = threadIdx.x; rank < call.size; rank += blockDim.x) {
    const bool reports = (call.flags & CAPTURED) && blockIdx.x == 0;
    u32 spins = 0;
    while (state->arrived[barrier % 2][rank] != arrival(call, barrier)) {
      if (++spins % SPINS != 0) continue;
      if (reports && spins == SPINS) at<volatile Signals>(call.signals)->replay_waits = barrier << 1 | 1;
      if (blockIdx.x == 0) heed_host(call, state);
      if (state->dead || (!(call.flags & CAPTURED) && state->diverted == call.ticket)) {
        passed = false;
        break;
      }
      __nanosleep(100);
    }
    if (reports && (spins >= SPINS || parks)) at<volatile Signals>(call.signals)->replay_waits = 0;
    call.flags & ONE_GPU ? __threadfence() : __threadfence_system();
  }
  __syncthreads();
  const bool result = passed;
  __syncthreads();
  return result;
}

__device__ __forceinline__ void report_done(const Call& call) {
  if ((call.flags & LAST_LAUNCH) && !(call.flags & CAPTURED)) at<volatile Signals>(call.signals)->done = call.ticket;
}

// abandoned is true in the whole block if the call must not begin: the caller may have its buffers
// back, and a late peer may yet read what an aborted call staged. A replay has no such caller, and
// is spared the look at host memory.
__device__ __forceinline__ bool abandoned(const Call& call, volatile State* state) {
  __shared__ bool result;
  if (threadIdx.x == 0) {
    if (call.stage == 0 && !(call.flags & CAPTURED)) {
      if (blockIdx.x == 0) heed_host(call, state);
      if (blockIdx.x == 0 && gridDim.x > 1) __threadfence(), state->checked = call.ticket;
      if (blockIdx.x != 0) {
        while (state->checked != call.ticket) continue;
        __threadfence();
      }
    }
    result = state->dead;
    if (result) report_done(call);
  }
  __syncthreads();
  return result;
}

// yield_to_host follows an await that the host ended, to abort the call or to run it itself.
__device__ __forceinline__ void yield_to_host(const Call& call, volatile State* state) {
  const bool aborted = !serve(call.signals, state);
  // After an abort block 0 may have passed and left, so any block reports.
  if ((aborted || blockIdx.x == 0) && threadIdx.x == 0) report_done(call);
}

// finish runs in one thread, after the whole grid has finished the call.
__device__ __forceinline__ void finish(const Call& call, volatile State* state, u32 barriers) {
  state->barriers = barriers, state->through = call.ticket;
  if (!(call.flags & CAPTURED)) __threadfence();
  report_done(call);
}

__device__ __forceinline__ void run_call(const Call& call) {
  volatile State* state = at<State>(call.area[call.rank]);
  const u32 before = state->barriers, through = state->through, per_round = call.barriers_per_round;
  u32 rounds = (call.flags & UNEVEN) && call.stage > 1 ? state->rounds : call.rounds;
  if (abandoned(call, state)) return;
  if (!(call.flags & CAPTURED) && reached(through, call.ticket)) {
    if (blockIdx.x == 0 && threadIdx.x == 0) report_done(call);
    return;
  }
  for (u32 stage = call.stage;; stage++) {
    const u32 barrier = before + stage;  // the one that ends this stage
    if (stage > 0 && !await(call, state, barrier - 1, stage <= call.parked)) return yield_to_host(call, state);
    if (stage == 1 && (call.flags & UNEVEN)) rounds = agree_on_splits(call, state, before);
    const bool last = stage >= rounds * per_round;
    // The phase that the last barrier allows, then the first of the next round.
#pragma unroll 1
    for (u32 opens = stage == 0 || rounds == 0; opens <= (stage % per_round == 0 && !last); opens++) {
      run_phase(call, opens ? 0 : (stage - 1) % per_round + 1, (stage - 1 + opens) / per_round, barrier);
    }
    if (last_block(state, !(call.flags & ONE_GPU) && !last)) {
      if (stage == 0 && (call.flags & UNEVEN)) announce_splits(call, barrier);
      if (stage == 1) state->rounds = rounds;
      if (!last) {
        arrive(call, state, barrier, stage < call.parked);
      } else {
        finish(call, state, barrier);
      }
    }
    if (last || !(call.flags & LAST_LAUNCH)) return;
  }
}
