/* Ending communicators. */
#include "stand_in.h"

/* An abort gives the calls in flight so long to finish. Programs abort idle communicators as they
 * exit, and that must not fail the calls that slower ranks have yet to finish. */
enum { ABORT_PATIENCE_MS = 1000 };

/* The group stays known until it is closed, so that an abort can end the wait. */
static ncclResult_t begin_close(struct task *task, gompi_work *work) {
  task->parent->finalized = true;
  return from_gompi(library.gompi_close(task->parent->group, work));
}

static ncclResult_t finalize(ncclComm_t comm) {
  TRY(check_ready("ncclCommFinalize", comm));
  TRY(start_task(&(struct task){.begin = begin_close, .parent = comm}));
  return conclude_tasks(comm);
}

EXPORT(ncclCommFinalize, ncclComm_t comm) { return note_in_group(finalize(comm)); }

EXPORT(ncclCommDestroy, ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  TRY(check_comm(__func__, comm));
  await_tasks(comm);
  int code = GOMPI_OK;
  if (comm->group && !atomic_exchange(&comm->finalized, true)) code = library.gompi_close(comm->group, NULL);
  if (atomic_exchange(&comm->destroyed, true)) return ncclSuccess; /* Another thread has aborted it. */
  const ncclResult_t closed = comm->reported ? ncclSuccess : from_gompi(code);
  const ncclResult_t released = release_factors(comm);
  return closed ? closed : released;
}

static void close_or_abort(gompi_group group) {
  gompi_work work = 0;
  if (library.gompi_close(group, &work) || library.gompi_work_wait_for(work, ABORT_PATIENCE_MS) == GOMPI_PENDING) {
    library.gompi_abort(group, "ncclCommAbort");
  }
  if (!work) return;
  library.gompi_work_wait(work);
  library.gompi_work_free(work);
}

/* The scratch memory of PreMulSum is not freed, since that would wait for every stream of the device. */
EXPORT(ncclCommAbort, ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  TRY(check_comm(__func__, comm));
  if (atomic_exchange(&comm->destroyed, true)) return ncclSuccess;
  if (comm->tasks) {
    if (comm->group) library.gompi_abort(comm->group, "ncclCommAbort");
    cancel_making(comm);
    await_tasks(comm);
  }
  if (comm->group) close_or_abort(comm->group);
  return ncclSuccess;
}

EXPORT(ncclCommRevoke, ncclComm_t comm, int flags) {
  TRY(check_ready(__func__, comm));
  if (flags) return fail(ncclInvalidArgument, "%s: flags is %d, but must be 0", __func__, flags);
  comm->revoked = comm->reported = true;
  return from_gompi(library.gompi_abort(comm->group, "ncclCommRevoke"));
}
