/* A communicator's state, and the questions about it. */
#include <stdlib.h>

#include "stand_in.h"

static const uint64_t comm_magic = 0x6c63636e69706d67;

ncclResult_t new_comm(struct device device, bool blocking, ncclComm_t *comm) {
  ncclComm_t made = calloc(1, sizeof *made);
  if (!made) return out_of_memory();
  made->magic = comm_magic, made->device = device, made->blocking = blocking;
  *comm = made;
  return ncclSuccess;
}

ncclResult_t check_comm(const char *function, ncclComm_t comm) {
  if (!comm) return fail(ncclInvalidArgument, "%s: the communicator is NULL", function);
  if (comm->magic != comm_magic) {
    return fail(ncclInvalidArgument, "%s: %p is no communicator of gompi's; is NVIDIA's NCCL in use too?", function, (void *)comm);
  }
  if (comm->destroyed) return fail(ncclInvalidArgument, "%s: the communicator has been destroyed or aborted", function);
  return ncclSuccess;
}

ncclResult_t check_ready(const char *function, ncclComm_t comm) {
  TRY(check_comm(function, comm));
  if (comm->tasks) {
    return fail(ncclInvalidUsage, "%s: the communicator is not ready; wait for ncclGroupEnd, or until "
                "ncclCommGetAsyncError gives ncclSuccess", function);
  }
  if (comm->revoked) return fail(ncclInvalidUsage, "%s: the communicator has been revoked", function);
  if (comm->finalized) return fail(ncclInvalidUsage, "%s: the communicator has been finalized", function);
  if (!comm->group) return fail(ncclInvalidUsage, "%s: the communicator could not be made", function);
  return ncclSuccess;
}

ncclResult_t report(ncclComm_t comm, int code) {
  if (code != GOMPI_OK && code != GOMPI_ERR_ARGUMENT) comm->reported = true;
  return from_gompi(code);
}

EXPORT(ncclGetVersion, int *version) {
  REQUIRE(version);
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

EXPORT(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *error) {
  TRY(check_comm(__func__, comm));
  REQUIRE(error);
  /* A watchdog may ask while another thread splits or finalizes, and XLA's takes any other answer than
   * ncclSuccess for a failure. So only a non-blocking communicator is ever in progress once it is made. */
  const bool in_progress = comm->tasks && !(comm->blocking && comm->group);
  *error = in_progress ? ncclInProgress : comm->failure;
  if (*error == ncclSuccess && comm->group && !comm->revoked) {
    const int code = library.gompi_group_error(comm->group);
    /* This is checked afterwards, since another thread may be closing the group. */
    if (!comm->finalized && !comm->destroyed) *error = report(comm, code);
  }
  return ncclSuccess;
}

/* A communicator from a split knows its rank and size only once it has been made. */
static ncclResult_t check_numbered(const char *function, ncclComm_t comm) {
  TRY(check_comm(function, comm));
  return comm->size ? ncclSuccess : check_ready(function, comm);
}

EXPORT(ncclCommCount, const ncclComm_t comm, int *count) {
  TRY(check_numbered(__func__, comm));
  REQUIRE(count);
  *count = comm->size;
  return ncclSuccess;
}

EXPORT(ncclCommUserRank, const ncclComm_t comm, int *rank) {
  TRY(check_numbered(__func__, comm));
  REQUIRE(rank);
  *rank = comm->rank;
  return ncclSuccess;
}

EXPORT(ncclCommCuDevice, const ncclComm_t comm, int *device) {
  TRY(check_comm(__func__, comm));
  REQUIRE(device);
  *device = comm->device.ordinal;
  return ncclSuccess;
}
