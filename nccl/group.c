/* ncclGroupStart and ncclGroupEnd: a thread's steps are kept between them, and launched together. */
#include <stdlib.h>

#include "stand_in.h"

static _Thread_local struct group {
  unsigned depth;
  ncclResult_t error; /* It is the first since the group began. */
  bool in_progress;   /* A non-blocking communicator has been given a task. */
  struct step *steps;
  size_t count, capacity;
} group;

ncclResult_t submit(const struct step *step) {
  if (!group.depth) return launch(step);
  if (group.count == group.capacity) {
    const size_t capacity = 4 + 2 * group.capacity;
    struct step *steps = realloc(group.steps, capacity * sizeof *steps);
    if (!steps) return out_of_memory();
    group.steps = steps, group.capacity = capacity;
  }
  group.steps[group.count++] = *step;
  return ncclSuccess;
}

ncclResult_t note_in_group(ncclResult_t result) {
  if (result != ncclSuccess && group.depth && group.error == ncclSuccess) group.error = result;
  return result;
}

ncclResult_t conclude_tasks(ncclComm_t comm) {
  if (comm->blocking) return submit(&(struct step){.kind = AWAIT_TASKS, .comm = comm});
  if (!group.depth) return ncclInProgress;
  group.in_progress = true;
  return ncclSuccess;
}

void start_group(void) { group.depth++; }

ncclResult_t end_group(void) {
  if (!group.depth) return fail(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart on this thread");
  if (--group.depth) return ncclSuccess;
  const struct group ended = group;
  group = (struct group){0};
  const ncclResult_t result = ended.error ? ended.error : launch_together(ended.steps, ended.count);
  free(ended.steps);
  return result == ncclSuccess && ended.in_progress ? ncclInProgress : result;
}

EXPORT(ncclGroupStart, void) { return start_group(), ncclSuccess; }
EXPORT(ncclGroupEnd, void) { return end_group(); }

/* The group ends all the same, and launches nothing. */
EXPORT(ncclGroupSimulateEnd, ncclSimInfo_t *info) {
  (void)info;
  const ncclResult_t refusal = fail(ncclInvalidUsage, "%s: the stand-in for NCCL lacks estimates of time", __func__);
  if (group.depth) note_in_group(refusal), end_group();
  return refusal;
}
