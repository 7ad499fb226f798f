/* Allocation and registration. gompi takes any device memory as it is, so registering does nothing. */
#include "stand_in.h"

EXPORT(ncclMemAlloc, void **address, size_t bytes) {
  struct device device;
  REQUIRE(address);
  *address = NULL;
  TRY(open_current_device(&device));
  return bytes ? device_allocate(device, bytes, address) : ncclSuccess;
}

EXPORT(ncclMemFree, void *address) { return address ? device_free(address) : ncclSuccess; }

EXPORT(ncclCommRegister, const ncclComm_t comm, void *buffer, size_t bytes, void **handle) {
  TRY(check_comm(__func__, comm));
  REQUIRE(handle);
  *handle = bytes ? buffer : NULL;
  return ncclSuccess;
}

EXPORT(ncclCommDeregister, const ncclComm_t comm, void *handle) {
  (void)handle;
  return check_comm(__func__, comm);
}

/* NCCL too succeeds and gives no window where the hardware has no symmetric memory. */
EXPORT(ncclCommWindowRegister, ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags) {
  (void)buffer, (void)bytes, (void)flags;
  TRY(check_comm(__func__, comm));
  REQUIRE(window);
  *window = NULL;
  return ncclSuccess;
}

EXPORT(ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window) {
  (void)window;
  return check_comm(__func__, comm);
}
