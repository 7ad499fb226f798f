/* Making a communicator from another. */
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

/* Starts a task on a parent, which makes *child unless that is NULL. */
static ncclResult_t derive(struct task *task, const ncclConfig_t *config, ncclComm_t *child) {
  bool blocking = task->parent->blocking;
  ncclResult_t result = read_config(config, &blocking);
  if (result == ncclSuccess && child) result = new_comm(task->parent->device, blocking, &task->made);
  if (result != ncclSuccess) return free(task->excluded), result;
  TRY(start_task(task));
  if (child) *child = task->made;
  if (task->parent->blocking) return conclude_tasks(task->parent);
  /* As in NCCL, the call succeeds at once if callers will poll both communicators. */
  return child && blocking ? conclude_tasks(task->made) : ncclSuccess;
}

static ncclResult_t begin_split(struct task *task, gompi_work *work) {
  return from_gompi(library.gompi_split(task->parent->group, task->color, task->key, NULL, work));
}

static ncclResult_t split(ncclComm_t comm, int color, int key, ncclComm_t *child, const ncclConfig_t *config) {
  TRY(check_comm("ncclCommSplit", comm));
  REQUIRE(child);
  *child = NULL;
  if (color < NCCL_SPLIT_NOCOLOR) return fail(ncclInvalidArgument, "ncclCommSplit: the color is %d", color);
  if (!comm->group || comm->finalized || comm->revoked) TRY(check_ready("ncclCommSplit", comm));
  struct task task = {begin_split, comm, .color = color, .key = key};
  return derive(&task, config, color == NCCL_SPLIT_NOCOLOR ? NULL : child);
}

EXPORT(ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *child, ncclConfig_t *config) {
  return note_in_group(split(comm, color, key, child, config));
}

/* Callers count on the new size, so the loss of a rank that is not excluded is an error. */
static ncclResult_t begin_shrink(struct task *task, gompi_work *work) {
  const int size = task->parent->size - task->excluded_count;
  return from_gompi(library.gompi_shrink_at_least(task->parent->group, size, task->excluded, task->excluded_count, NULL, work));
}

static ncclResult_t shrink(ncclComm_t comm, const int *excluded, int count, ncclComm_t *child, const ncclConfig_t *config, int flags) {
  TRY(check_comm("ncclCommShrink", comm));
  REQUIRE(child);
  *child = NULL;
  if (!excluded || count < 1 || count >= comm->size || flags & ~NCCL_SHRINK_ABORT) {
    return fail(ncclInvalidArgument, "ncclCommShrink needs a list of 1 to %d ranks, and flags of 0 or NCCL_SHRINK_ABORT", comm->size - 1);
  }
  if (!comm->group || comm->finalized) TRY(check_ready("ncclCommShrink", comm));
  if (flags & NCCL_SHRINK_ABORT) {
    TRY(from_gompi(library.gompi_abort(comm->group, "ncclCommShrink with NCCL_SHRINK_ABORT")));
    comm->revoked = comm->reported = true;
  }
  struct task task = {begin_shrink, comm, .excluded = calloc(count, sizeof *excluded), .excluded_count = count};
  if (!task.excluded) return out_of_memory();
  memcpy(task.excluded, excluded, count * sizeof *excluded);
  return derive(&task, config, child);
}

EXPORT(ncclCommShrink, ncclComm_t comm, int *excluded, int count, ncclComm_t *child, ncclConfig_t *config, int flags) {
  return note_in_group(shrink(comm, excluded, count, child, config, flags));
}
