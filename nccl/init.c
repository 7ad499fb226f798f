/* Making a communicator from a unique ID, which is a short ticket. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

_Static_assert(sizeof(ncclUniqueId) == GOMPI_SHORT_TICKET_BYTES, "a unique ID holds a short ticket");

static bool is_set(const char *variable) {
  const char *value = getenv(variable);
  return value && value[strspn(value, " \t\n")];
}

/* NCCL has no timeout, so its callers have their own, which may be longer than gompi's default. */
static gompi_options default_options(void) {
  return (gompi_options){.struct_size = sizeof(gompi_options), .timeout_ms = is_set("GOMPI_TIMEOUT") ? 0 : GOMPI_NO_TIMEOUT};
}

EXPORT(ncclGetUniqueId, ncclUniqueId *id) {
  REQUIRE(id);
  if (is_set("NCCL_COMM_ID")) {
    return fail(ncclInvalidUsage, "the stand-in for NCCL lacks NCCL_COMM_ID: unset it, and give all ranks one ncclUniqueId");
  }
  TRY(load_gompi());
  const gompi_options options = default_options();
  char *ticket;
  TRY(from_gompi(library.gompi_short_ticket(&options, &ticket)));
  *id = (ncclUniqueId){0};
  snprintf(id->internal, sizeof id->internal, "%s", ticket);
  free(ticket);
  return ncclSuccess;
}

ncclResult_t read_config(const ncclConfig_t *config, bool *blocking) {
  if (config) CHECK_MAGIC(config);
  if (config && config->blocking != NCCL_CONFIG_UNDEF_INT) {
    if (config->blocking & ~1) return fail(ncclInvalidArgument, "config->blocking is %d, but must be 0 or 1", config->blocking);
    *blocking = config->blocking;
  }
  if (is_set("NCCL_COMM_BLOCKING")) *blocking = atoi(getenv("NCCL_COMM_BLOCKING"));
  return ncclSuccess;
}

/* Only a process's first communicator counts, or the rank 0 of every later one would speak too. */
static void announce(int rank) {
  static atomic_flag seen = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&seen) && rank == 0) fputs("gompi: standing in for NCCL\n", stderr);
}

/* With device NULL the rank takes the thread's current one. */
static ncclResult_t init_rank(ncclComm_t *comm, int size, const ncclUniqueId *id, int rank,
                              const ncclConfig_t *config, const struct device *device) {
  bool blocking = true;
  struct device current;
  REQUIRE(comm);
  *comm = NULL;
  if (rank < 0 || rank >= size) return fail(ncclInvalidArgument, "there is no rank %d among %d ranks", rank, size);
  if (strncmp(id->internal, "gompi", strlen("gompi")) || !memchr(id->internal, 0, sizeof id->internal)) {
    return fail(ncclInvalidArgument, "rank %d has an ncclUniqueId that gompi did not make: run all ranks, "
                "and the process that calls ncclGetUniqueId, under `gompi as nccl`", rank);
  }
  TRY(read_config(config, &blocking));
  TRY(load_gompi());
  if (!device) {
    TRY(open_current_device(&current));
    device = &current;
  }
  announce(rank);

  gompi_options options = default_options();
  options.given = GOMPI_GIVEN_RANK | GOMPI_GIVEN_DEVICE;
  options.rank = rank, options.size = size, options.device = device->ordinal, options.ticket = id->internal;
  struct task task = {0};
  TRY(new_comm(*device, blocking, &task.made));
  task.made->rank = rank;
  task.made->size = size;
  TRY(from_gompi(library.gompi_init(&options, NULL, &task.work)));
  TRY(start_task(&task));
  *comm = task.made;
  return conclude_tasks(task.made);
}

EXPORT(ncclCommInitRank, ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return note_in_group(init_rank(comm, size, &id, rank, NULL, NULL));
}

EXPORT(ncclCommInitRankConfig, ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  return note_in_group(init_rank(comm, size, &id, rank, config, NULL));
}

/* One rendezvous serves as many ranks as gompi takes, so the other IDs stay unused. */
EXPORT(ncclCommInitRankScalable, ncclComm_t *comm, int size, int rank, int count, ncclUniqueId *ids, ncclConfig_t *config) {
  if (count < 1 || !ids) return note_in_group(fail(ncclInvalidArgument, "%s needs at least one unique ID", __func__));
  return note_in_group(init_rank(comm, size, ids, rank, config, NULL));
}

EXPORT(ncclCommInitAll, ncclComm_t *comms, int count, const int *ordinals) {
  ncclUniqueId id;
  struct device device;
  REQUIRE(comms);
  if (count < 1) return fail(ncclInvalidArgument, "%s: there are %d devices", __func__, count);
  /* A rank that cannot start would leave the earlier ones waiting. */
  for (int rank = 0; rank < count; rank++) TRY(open_device(ordinals ? ordinals[rank] : rank, &device));
  TRY(ncclGetUniqueId(&id));
  start_group();
  for (int rank = 0; rank < count; rank++) {
    if (note_in_group(open_device(ordinals ? ordinals[rank] : rank, &device))) break;
    if (note_in_group(init_rank(&comms[rank], count, &id, rank, NULL, &device))) break;
  }
  return end_group();
}
