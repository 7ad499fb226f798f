// The probe proves that this GPU can read and write a peer's memory. Behind an IOMMU, the driver
// may report peer access that drops writes and reads garbage.
#pragma once
#include "shared.cuh"

struct ProbeParams {
  u64 signals, peer_state;
  u64 identity;  // The peer stored this value in its State.
  u32 rank, padding;
};

enum ProbeResult : u32 { PROBE_PENDING, PROBE_PASSED, PROBE_FAILED };

__device__ __forceinline__ void run_probe(const ProbeParams& params) {
  volatile State* peer = at<State>(params.peer_state);
  const u64 value = params.identity + 1 + params.rank;
  bool works = peer->identity == params.identity;
  if (works) {
    peer->probes[params.rank % PROBES] = value;
    __threadfence_system();
    works = peer->probes[params.rank % PROBES] == value;
  }
  at<volatile Signals>(params.signals)->probe = works ? PROBE_PASSED : PROBE_FAILED;
}
