/* libnccl.so.2: NCCL's functions, as calls of gompi.h. docs/nccl.md says how it differs from NCCL.
 *
 * A collective enters in collectives.c, which describes it as a step. group.c launches the step, at
 * once or at ncclGroupEnd. Whatever waits for peers, such as init, is a task of task.c.
 *
 * The library is preloaded into every process of a job, so it runs nothing when it is loaded. */
#ifndef GOMPI_NCCL_STAND_IN_H
#define GOMPI_NCCL_STAND_IN_H

#include <stdatomic.h>

#include "abi.h"
#include "gompi.h"

/* Begins the definition of a function of NCCL's, which profilers also know with a p in front. */
#define EXPORT_AS(type, name, ...)                                                      \
  __attribute__((visibility("default"))) type name(__VA_ARGS__);                        \
  __attribute__((visibility("default"), alias(#name))) type p##name(__VA_ARGS__); \
  type name(__VA_ARGS__)
#define EXPORT(name, ...) EXPORT_AS(ncclResult_t, name, __VA_ARGS__)

#define TRY(expression)                         \
  do {                                          \
    const ncclResult_t result_ = (expression);  \
    if (result_ != ncclSuccess) return result_; \
  } while (0)

/* ---- errors.c ---- */

/* Notes a message for ncclGetLastError, shows it on standard error, and returns code. */
#define fail(code, ...) (note_error(__VA_ARGS__), code)
void note_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Turns a gompi_code into NCCL's, and notes the calling thread's message if it is an error. */
ncclResult_t from_gompi(int code);
#define out_of_memory() fail(ncclSystemError, "out of host memory")
#define REQUIRE(pointer) \
  TRY((pointer) ? ncclSuccess : fail(ncclInvalidArgument, "%s: %s is NULL", __func__, #pointer))
/* Refuses a struct that its NCCL_*_INITIALIZER has not filled. */
#define CHECK_MAGIC(s)                            \
  TRY((s)->magic == NCCL_API_MAGIC ? ncclSuccess \
                                   : fail(ncclInvalidArgument, "%s: %s is not initialized", __func__, #s))

/* ---- library.c ---- */

#define GOMPI_FUNCTIONS(X)                                                                         \
  X(gompi_last_error) X(gompi_short_ticket) X(gompi_init) X(gompi_split) X(gompi_shrink_at_least)  \
  X(gompi_close) X(gompi_abort) X(gompi_rank) X(gompi_size) X(gompi_group_error) X(gompi_do)       \
  X(gompi_start) X(gompi_scale) X(gompi_work_wait) X(gompi_work_wait_for) X(gompi_work_cancel)     \
  X(gompi_work_order) X(gompi_work_group) X(gompi_work_free)

extern struct library {
#define DECLARE(name) __typeof__(name) *name;
  GOMPI_FUNCTIONS(DECLARE)
#undef DECLARE
} library;

/* Fills library. It has been called wherever there is a communicator. */
ncclResult_t load_gompi(void);

/* ---- cuda.c ---- */

struct device {
  int ordinal;
  void *context;
};

ncclResult_t open_device(int ordinal, struct device *device);
ncclResult_t open_current_device(struct device *device);
bool is_device_memory(const void *address);
ncclResult_t device_allocate(struct device device, size_t bytes, void **address);
ncclResult_t device_free(void *address);
ncclResult_t device_copy(struct device device, void *to, const void *from, size_t bytes, cudaStream_t stream);
ncclResult_t device_record(struct device device, cudaEvent_t event, cudaStream_t stream);

/* ---- comm.c ---- */

/* A communicator is never freed, since another thread may abort one that is in use. */
struct ncclComm {
  uint64_t magic;
  struct device device;
  bool blocking;
  atomic_int rank, size;
  _Atomic gompi_group group;    /* It is 0 until init has succeeded. */
  atomic_int tasks;             /* So many tasks are making this communicator, or using it. */
  _Atomic ncclResult_t failure; /* It is how such a task ended. */
  atomic_bool finalized, revoked, destroyed;
  atomic_bool reported; /* The caller has been told of the group's failure. */

  /* task.c has the lock of these. */
  gompi_work making;
  unsigned next_turn, turn;

  /* premul.c uses these, on the one thread that may issue calls. */
  struct factor *factors;
  size_t factor_count;
  struct scratch *scratch;
};

ncclResult_t new_comm(struct device device, bool blocking, ncclComm_t *comm);
/* Refuses what is no communicator, or is one no longer. */
ncclResult_t check_comm(const char *function, ncclComm_t comm);
/* Also refuses a communicator that cannot take calls now. */
ncclResult_t check_ready(const char *function, ncclComm_t comm);
/* Is from_gompi for the result of a call on the communicator's group. */
ncclResult_t report(ncclComm_t comm, int code);

/* ---- init.c ---- */

/* Of a configuration only blocking matters. The rest tunes NCCL's own kernels and transports. */
ncclResult_t read_config(const ncclConfig_t *config, bool *blocking);

/* ---- task.c ---- */

struct task {
  /* It starts the work in gompi, once the parent's earlier tasks have ended. */
  ncclResult_t (*begin)(struct task *task, gompi_work *work);
  ncclComm_t parent, made; /* Either may be NULL. */
  gompi_work work;         /* It is set in place of begin, if the work has been started. */
  int color, key;
  int32_t *excluded, excluded_count; /* The task frees the list. */
  unsigned turn;
};

/* Runs a copy of the task on a thread of its own. */
ncclResult_t start_task(const struct task *task);
/* Waits for the communicator's tasks, and says how they ended. */
ncclResult_t await_tasks(ncclComm_t comm);
/* Makes the task that is making a destroyed communicator give up. */
void cancel_making(ncclComm_t comm);

/* ---- group.c ---- */

struct step {
  enum { COLLECTIVE, TRANSFER, COPY, SCALE, EVENT, AWAIT_TASKS, DONE } kind;
  bool paired; /* It is a TRANSFER within one rank, whose other half has been found. */
  ncclComm_t comm;
  gompi_call call; /* COPY and SCALE use its buffers and its stream, and EVENT its stream. */
  union {
    gompi_work work; /* of a TRANSFER that has been started */
    cudaEvent_t event;
    struct factor {
      int32_t type; /* It is a gompi_type, or 0 in a free entry. */
      void *on_device;
      uint64_t bits;
    } factor;
  };
};

void start_group(void);
ncclResult_t end_group(void);
/* Launches a step now, or keeps a copy for ncclGroupEnd. */
ncclResult_t submit(const struct step *step);
/* Returns result. An error in a group of calls is also that of ncclGroupEnd. */
ncclResult_t note_in_group(ncclResult_t result);
/* Waits for a blocking communicator's tasks, now or at ncclGroupEnd. */
ncclResult_t conclude_tasks(ncclComm_t comm);

/* ---- launch.c ---- */

ncclResult_t launch(const struct step *step);
/* Launches steps as if all at once. It changes them. */
ncclResult_t launch_together(struct step *steps, size_t count);

/* ---- collectives.c ---- */

struct element {
  int32_t type; /* a gompi_type */
  size_t bytes;
};

ncclResult_t find_element(const char *function, ncclDataType_t type, struct element *element);

/* ---- premul.c ---- */

/* Submits a sum in which this rank's input is first multiplied by the factor of op. */
ncclResult_t submit_premultiplied(const char *function, struct step *sum, ncclRedOp_t op, size_t width);
ncclResult_t release_factors(ncclComm_t comm);

#endif
