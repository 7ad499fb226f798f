// Device addresses lie in an arena that the host can neither read nor write. Each region of it
// stands for bytes mapped elsewhere: a memfd, or host memory that was registered.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <shared_mutex>

#include "driver.h"

namespace {

constexpr size_t arena_bytes = size_t{1} << 40;
constexpr size_t granule = 1 << 16;
constexpr size_t garbage_bytes = 1 << 18;

enum Kind { allocated, imported, registered };

struct Region {
  Kind kind;
  Context *owner;
  char *bytes;
  size_t size;
  int fd = -1;
  bool managed = false;
  CUdeviceptr start = 0;
};

struct IpcHandle {
  pid_t pid;
  int fd, gpu;
  ino_t inode;
  size_t size;
};

// Writers hold the driver's lock too, so either lock serves a reader.
std::shared_mutex &regions_mutex = *new std::shared_mutex;
auto &regions = *new std::map<CUdeviceptr, Region>;
std::atomic<uint64_t> removals;

const Region *region_at(CUdeviceptr address) {
  auto after = regions.upper_bound(address);
  if (after == regions.begin()) return nullptr;
  const Region &region = std::prev(after)->second;
  return address - region.start < region.size ? &region : nullptr;
}

const Region *registration_within(const void *host, size_t size) {
  auto first = static_cast<const char *>(host);
  for (auto &[start, region] : regions)
    if (region.kind == registered && first < region.bytes + region.size && region.bytes < first + size)
      return &region;
  return nullptr;
}

size_t total(Kind kind, const Context *owner = nullptr) {
  size_t sum = 0;
  for (auto &[start, region] : regions)
    if (region.kind == kind && (!owner || region.owner == owner)) sum += region.size;
  return sum;
}

// Addresses are not reused and regions never touch, so stale pointers and overruns are caught.
CUdeviceptr add_region(Region region) {
  static void *arena = mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  static size_t used;
  size_t offset = std::exchange(used, used + (region.size / granule + 2) * granule);
  if (arena == MAP_FAILED || used > arena_bytes) die("out of device addresses");
  region.start = reinterpret_cast<CUdeviceptr>(arena) + offset;
  if (region.kind == registered) region.start += reinterpret_cast<uintptr_t>(region.bytes) % 4096;
  std::unique_lock writing(regions_mutex);
  regions[region.start] = region;
  return region.start;
}

CUresult remove_region(Call &call, CUdeviceptr start, Kind kind) {
  TRY(forbid_during_capture());
  drain(call, call.context);
  if (kind != imported) TRY(call.context->failure);  // A failed context no longer uses its imports.
  const Region *found = region_at(start);
  if (!found || found->start != start || found->kind != kind) return CUDA_ERROR_INVALID_VALUE;
  if (kind == allocated && flock(found->fd, LOCK_EX | LOCK_NB)) die("%s on memory that another process has imported", call.name);
  if (kind != registered) {
    call.require_owner(found->owner, "memory");
    munmap(found->bytes, found->size);
  }
  if (kind == allocated) close(found->fd);
  std::unique_lock writing(regions_mutex);
  regions.erase(start);
  removals++;
  return CUDA_SUCCESS;
}

char *map_file(int fd, size_t size, int flags = MAP_SHARED) {
  void *bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  return bytes == MAP_FAILED ? nullptr : static_cast<char *>(bytes);
}

ino_t inode_of(int fd) {
  struct stat status;
  return fstat(fd, &status) ? 0 : status.st_ino;
}

CUresult allocate(Call &call, CUdeviceptr *address, size_t size, bool managed) {
  TRY(forbid_during_capture());
  if (!size) return CUDA_ERROR_INVALID_VALUE;
  if (size > gpu_memory - total(allocated, call.context)) return CUDA_ERROR_OUT_OF_MEMORY;
  int fd = memfd_create("simulated-device-memory", MFD_CLOEXEC);
  char *bytes = fd < 0 || ftruncate(fd, size) ? nullptr : map_file(fd, size);
  if (!bytes) {
    if (fd >= 0) close(fd);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  // New memory is not zero. Only its ends are spoilt, to keep large allocations cheap.
  size_t garbage = std::min(size, garbage_bytes);
  memset(bytes, 0x5a, garbage);
  memset(bytes + size - garbage, 0x5a, garbage);
  *address = add_region({allocated, call.context, bytes, size, fd, managed});
  return CUDA_SUCCESS;
}

}  // namespace

char *translate(const Context *user, CUdeviceptr address, size_t bytes, const char *who) {
  if (!bytes) return nullptr;
  // Kernels ask at every access, so each thread remembers the regions that it used last.
  struct Remembered {
    CUdeviceptr start;
    size_t size;
    char *bytes;
    const Context *user;
    uint64_t removals;
  };
  static thread_local struct {
    Remembered entries[16];
    unsigned next;
  } recent;
  for (const Remembered &r : recent.entries)
    if (address - r.start < r.size && bytes <= r.size - (address - r.start) && r.user == user && r.removals == removals)
      return r.bytes + (address - r.start);

  std::shared_lock reading(regions_mutex);
  const Region *region = region_at(address);
  const char *fault = nullptr;
  if (!region)
    fault = "is freed, not imported, or not a device address";
  else if (bytes > region->size - (address - region->start))
    fault = "runs past the end of its allocation";
  else if (region->kind != registered && region->owner != user && !user->peers[region->owner->ordinal])
    fault = "belongs to another device, without peer access";
  if (fault) die("%s on device %d touched %zu bytes at %#llx, which %s", who, user->ordinal, bytes, address, fault);
  recent.entries[recent.next++ % 16] = {region->start, region->size, region->bytes, user, removals};
  return region->bytes + (address - region->start);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  Call call(__func__);
  return allocate(call, address, size, false);
}

EXPORT CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned) {
  Call call(__func__);
  return allocate(call, address, size, true);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  Call call(__func__);
  return address ? remove_region(call, address, allocated) : CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  Call call(__func__);
  TRY(forbid_during_capture());
  const Region *region = region_at(address);
  if (!region || region->kind != allocated || region->managed) return CUDA_ERROR_INVALID_VALUE;
  call.require_owner(region->owner, "memory");
  IpcHandle ipc{getpid(), region->fd, call.context->gpu, inode_of(region->fd), region->size};
  *handle = {};
  memcpy(handle, &ipc, sizeof ipc);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  Call call(__func__);
  TRY(forbid_during_capture());
  IpcHandle ipc;
  memcpy(&ipc, &handle, sizeof ipc);
  if (ipc.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  std::string path = "/proc/" + std::to_string(ipc.pid) + "/fd/" + std::to_string(ipc.fd);
  struct stat status;
  if (stat(path.c_str(), &status) || status.st_ino != ipc.inode) return CUDA_ERROR_INVALID_HANDLE;
  if (ipc.gpu != call.context->gpu && !(has_peer_access(ipc.gpu, call.context->gpu) && flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return CUDA_ERROR_INVALID_HANDLE;
  // The lock lasts as long as the mapping, and tells the exporter that the memory is in use.
  flock(fd, LOCK_SH);
  const bool broken = ipc.gpu != call.context->gpu && peer_access_is_broken();
  char *bytes = map_file(fd, ipc.size, broken ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  close(fd);
  if (!bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = add_region({imported, call.context, bytes, ipc.size});
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  Call call(__func__);
  return remove_region(call, address, imported);
}

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned flags) {
  Call call(__func__);
  TRY(forbid_during_capture());
  if (!host || !size || flags != (CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE))
    return CUDA_ERROR_INVALID_VALUE;
  if (registration_within(host, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  add_region({registered, call.context, static_cast<char *>(host), size});
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned) {
  Call call(__func__);
  const Region *region = registration_within(host, 1);
  if (!region) return CUDA_ERROR_INVALID_VALUE;
  *address = region->start + (static_cast<char *>(host) - region->bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *host) {
  Call call(__func__);
  const Region *region = registration_within(host, 1);
  if (!region || region->bytes != host) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  return remove_region(call, region->start, registered);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers, CUdeviceptr address) {
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
  std::shared_lock reading(regions_mutex);
  const Region *region = region_at(address);
  if (!region) region = registration_within(reinterpret_cast<void *>(address), 1);
  for (unsigned i = 0; i < count; i++) {
    auto answer = [&](auto value) { memcpy(answers[i], &value, sizeof value); };
    switch (asked[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        answer(!region ? 0 : region->kind == registered ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(unsigned{region && region->managed}); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: answer(region ? region->owner->ordinal : -2); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: answer(region ? region->start : 0); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: answer(region ? region->size : 0); break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

EXPORT CUresult simulated_live_bytes(size_t *of_allocations, size_t *of_imports, size_t *of_registrations) {
  Lock lock(driver_mutex);
  *of_allocations = total(allocated);
  *of_imports = total(imported);
  *of_registrations = total(registered);
  return CUDA_SUCCESS;
}
