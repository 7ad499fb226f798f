/* Gives steps to gompi. Those of a group are ordered so that none waits for a later one:
 *
 *  1. Every send and receive is started, which holds up no stream.
 *  2. The other steps follow, in their order on each device.
 *  3. The streams are made to wait for their sends and receives.
 */
#include "stand_in.h"

static ncclResult_t scale(const struct step *step) {
  const struct factor *f = &step->factor;
  const gompi_buffer factor = {f->on_device ? f->on_device : (void *)&f->bits, 1, f->type};
  return report(step->comm, library.gompi_scale(step->comm->group, &step->call.out, &step->call.in, &factor, step->call.stream));
}

static bool is_local(const struct step *step, int kind) {
  return step->kind == TRANSFER && step->call.kind == kind && step->call.peer == step->comm->rank;
}

static ncclResult_t refuse_unpaired(const struct step *step) {
  return fail(ncclInvalidUsage, "rank %d's send to itself and its receive must be in one group, and of one length", step->call.peer);
}

ncclResult_t launch(const struct step *step) {
  switch (step->kind) {
    case TRANSFER:
      if (step->call.peer == step->comm->rank) return refuse_unpaired(step);
      /* fall through */
    case COLLECTIVE:
      return report(step->comm, library.gompi_do(step->comm->group, &step->call));
    case COPY:
      if (step->call.out.data == step->call.in.data) return ncclSuccess;
      return device_copy(step->comm->device, step->call.out.data, step->call.in.data, step->call.in.count, step->call.stream);
    case SCALE:
      return scale(step);
    case EVENT:
      return device_record(step->comm->device, step->event, step->call.stream);
    case AWAIT_TASKS:
      return await_tasks(step->comm);
    default:
      return ncclSuccess;
  }
}

/* Pairs a rank's send to itself with its first such receive. On one stream they are just a copy. */
static ncclResult_t pair(struct step *send, struct step *steps, struct step *end) {
  for (struct step *receive = steps; receive < end; receive++) {
    if (receive->comm != send->comm || !is_local(receive, GOMPI_RECV) || receive->paired) continue;
    if (receive->call.out.count != send->call.in.count) break;
    receive->paired = send->paired = true;
    if (receive->call.stream == send->call.stream) {
      send->kind = COPY, send->call.out = receive->call.out, receive->kind = DONE;
    }
    return ncclSuccess;
  }
  return refuse_unpaired(send);
}

static ncclResult_t pair_local_transfers(struct step *steps, struct step *end) {
  for (struct step *step = steps; step < end; step++) {
    if (is_local(step, GOMPI_SEND)) TRY(pair(step, steps, end));
  }
  for (struct step *step = steps; step < end; step++) {
    if (is_local(step, GOMPI_RECV) && !step->paired) return refuse_unpaired(step);
  }
  return ncclSuccess;
}

static ncclResult_t start_transfers(struct step *steps, struct step *end) {
  for (struct step *step = steps; step < end; step++) {
    if (step->kind == TRANSFER) TRY(report(step->comm, library.gompi_start(step->comm->group, &step->call, &step->work)));
  }
  return ncclSuccess;
}

static uint64_t device_bit(const struct step *step) { return 1ull << step->comm->device.ordinal % 64; }

/* Devices take turns. A stream holds only so many launches, so a thread that gave one rank all of its
 * steps first could block before it came to the ranks that those steps wait for. */
static ncclResult_t launch_in_turns(struct step *steps, struct step *end) {
  ncclResult_t first_error = ncclSuccess;
  uint64_t devices = 0;
  for (struct step *step = steps; step < end; step++) devices |= device_bit(step);
  while (steps < end) {
    uint64_t served = 0;
    struct step *first_left = end;
    for (struct step *step = steps; step < end; step++) {
      if (step->kind == TRANSFER || step->kind == DONE) continue;
      if (served & device_bit(step)) {
        if (first_left == end) first_left = step;
        if (served == devices) break;
        continue;
      }
      const ncclResult_t result = launch(step);
      if (!first_error) first_error = result;
      served |= device_bit(step), step->kind = DONE;
    }
    steps = first_left;
  }
  return first_error;
}

ncclResult_t launch_together(struct step *steps, size_t count) {
  if (!count) return ncclSuccess;
  struct step *const end = steps + count;
  TRY(pair_local_transfers(steps, end));
  ncclResult_t result = start_transfers(steps, end);
  if (result == ncclSuccess) result = launch_in_turns(steps, end);
  for (struct step *step = steps; step < end; step++) {
    if (step->kind != TRANSFER || !step->work) continue;
    if (result == ncclSuccess) result = report(step->comm, library.gompi_work_order(step->work, step->call.stream));
    library.gompi_work_free(step->work);
  }
  return result;
}
