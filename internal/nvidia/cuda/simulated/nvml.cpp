// A stand-in for libnvidia-ml.so.1. GPUs 0 and 1 share a socket and an NVLink, as do 2 and 3.
#include "machine.h"

namespace {

enum { success = 0, invalid_argument = 2 };
enum { p2p_ok = 0, p2p_not_supported = 5, p2p_index_nvlink = 2 };
enum { topology_host_bridge = 30, topology_system = 50 };

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

const int gpus[gpu_count] = {0, 1, 2, 3};
using Device = const int *;

bool same_socket(Device a, Device b) { return *a / 2 == *b / 2; }

}  // namespace

EXPORT int nvmlInit_v2() { return success; }
EXPORT int nvmlShutdown() { return success; }
EXPORT const char *nvmlErrorString(int) { return "simulated NVML error"; }

EXPORT int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = gpu_count;
  return success;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
  if (index >= gpu_count) return invalid_argument;
  *device = &gpus[index];
  return success;
}

EXPORT int nvmlDeviceGetUUID(Device device, char *text, unsigned) {
  gpu_uuid_text(*device, text);
  return success;
}

EXPORT int nvmlDeviceGetName(Device, char *name, unsigned length) {
  snprintf(name, length, "%s", gpu_name);
  return success;
}

EXPORT int nvmlDeviceGetPciInfo_v3(Device device, PciInfo *info) {
  *info = {};
  info->bus = 0x1a + 0x20 * *device;
  return success;
}

EXPORT int nvmlDeviceGetP2PStatus(Device a, Device b, int index, int *status) {
  *status = has_peer_access(*a, *b) && (index != p2p_index_nvlink || same_socket(a, b)) ? p2p_ok : p2p_not_supported;
  return success;
}

EXPORT int nvmlDeviceGetTopologyCommonAncestor(Device a, Device b, int *level) {
  *level = same_socket(a, b) ? topology_host_bridge : topology_system;
  return success;
}
