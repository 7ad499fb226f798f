// The simulated hardware, as the driver and NVML both report it.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr int gpu_count = 4;
constexpr int gpu_multiprocessors = 8;
constexpr size_t gpu_memory = size_t{16} << 30;
constexpr char gpu_name[] = "Simulated GPU";

inline void gpu_uuid(int gpu, char bytes[16]) {
  for (int i = 0; i < 16; i++) bytes[i] = static_cast<char>(0xa0 + 0x10 * gpu + i);
}

inline void gpu_uuid_text(int gpu, char text[41]) {
  char bytes[16];
  gpu_uuid(gpu, bytes);
  text += sprintf(text, "GPU");
  for (int i = 0; i < 16; i++) {
    bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += sprintf(text, starts_group ? "-%02x" : "%02x", bytes[i] & 0xff);
  }
}

inline bool variable_is(const char *name, const char *value) {
  const char *set = getenv(name);
  return set && !strcmp(set, value);
}

inline bool has_peer_access(int a, int b) {
  if (variable_is("SIMULATED_CUDA_PEER_ACCESS", "nvlink")) return a / 2 == b / 2;
  return !variable_is("SIMULATED_CUDA_PEER_ACCESS", "0");
}
inline bool peer_access_is_broken() { return variable_is("SIMULATED_CUDA_PEER_ACCESS", "broken"); }
inline bool has_mps() { return variable_is("SIMULATED_CUDA_MPS", "1"); }
