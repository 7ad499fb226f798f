/* The functions of gompi.h. Each refuses a call from a forked child before it enters Go: the
 * child has none of the runtime's threads, and would hang there. */
#include "shim.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "_cgo_export.h"

/* checkStruct refuses a shorter struct, which is what released programs will pass once one grows. */
_Static_assert(sizeof(gompi_options) == 64 && sizeof(gompi_call) == 128,
               "let checkStruct accept the released sizes, with the new fields zero");

static int forked;
static pthread_key_t message_key;

static void note_fork(void) { forked = 1; }

__attribute__((constructor)) static void set_up(void) {
  pthread_key_create(&message_key, free);
  pthread_atfork(NULL, NULL, note_fork);
}

#define ENTER(call) (forked ? GOMPI_ERR_FORKED : (call))

void shim_set_error(const char *text, size_t length) {
  free(pthread_getspecific(message_key));
  pthread_setspecific(message_key, strndup(text, length));
}

const char *gompi_last_error(void) {
  if (forked) {
    return "gompi: this process was forked from one that had loaded gompi, and cannot use it; "
           "start ranks with exec (in Python, the \"spawn\" method)";
  }
  const char *message = pthread_getspecific(message_key);
  return message ? message : "";
}

int gompi_abi_version(void) { return GOMPI_ABI_VERSION; }

/* Go dies if it is preempted on a thread whose signal stack has been taken away, which Python's
 * faulthandler does as the interpreter ends. */
static void restore_signal_stack(void) {
  static char spare[1 << 16];
  stack_t current;
  if (!sigaltstack(NULL, &current) && (current.ss_flags & SS_DISABLE)) {
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
  }
}

/* Whether a group has been asked for. Otherwise the exit has no need to enter Go. */
static int initialized;

/* A library's destructor runs after the program's exit handlers and static destructors, and after
 * those of the libraries that depend on it, so all of them can still communicate. */
__attribute__((destructor)) void shim_close_at_exit(void) {
  if (!initialized) return;
  restore_signal_stack();
  gompi_close_all();
}

static void finish_calls_at_exit(void) {
  restore_signal_stack();
  (void)ENTER(gompiFinishCalls());
}

/* Exit handlers run in reverse order, so this one precedes those that are registered so far, which
 * may free the buffers of calls in flight or shut CUDA down. */
static void register_exit_handler(void) {
  initialized = 1;
  atexit(finish_calls_at_exit);
}

static void ensure_exit_handler(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_exit_handler);
}

int gompi_init(const gompi_options *options, gompi_group *group, gompi_work *work) {
  ensure_exit_handler();
  return ENTER(gompiInit((gompi_options *)options, group, work));
}

int gompi_join(const gompi_options *options, gompi_group *group, gompi_work *work) {
  ensure_exit_handler();
  return ENTER(gompiJoin((gompi_options *)options, group, work));
}

int gompi_ticket(const gompi_options *options, char **ticket) {
  return ENTER(gompiTicket((gompi_options *)options, false, ticket));
}

int gompi_short_ticket(const gompi_options *options, char **ticket) {
  return ENTER(gompiTicket((gompi_options *)options, true, ticket));
}

int gompi_new_group(gompi_group parent, const int32_t *ranks, int32_t count, gompi_group *group,
                    gompi_work *work) {
  return ENTER(gompiNewGroup(parent, (int32_t *)ranks, count, group, work));
}

int gompi_split(gompi_group parent, int32_t color, int32_t key, gompi_group *group,
                gompi_work *work) {
  return ENTER(gompiSplit(parent, color, key, group, work));
}

int gompi_shrink(gompi_group parent, const int32_t *exclude, int32_t count, gompi_group *group,
                 gompi_work *work) {
  return gompi_shrink_at_least(parent, 1, exclude, count, group, work);
}

int gompi_shrink_at_least(gompi_group parent, int32_t size, const int32_t *exclude, int32_t count,
                          gompi_group *group, gompi_work *work) {
  return ENTER(gompiShrink(parent, size, (int32_t *)exclude, count, group, work));
}

int gompi_grow(gompi_group parent, int32_t count, const gompi_options *options, gompi_group *group,
               gompi_work *work) {
  return ENTER(gompiGrow(parent, count, (gompi_options *)options, group, work));
}

/* A stream crosses as a number: the default streams are 1 and 2, which Go rejects as pointers. */
int gompi_reserve(gompi_group parent, void *stream, gompi_group *group) {
  return ENTER(gompiReserve(parent, (uintptr_t)stream, group));
}

int gompi_close(gompi_group group, gompi_work *work) { return ENTER(gompiClose(group, work)); }
int gompi_abort(gompi_group group, const char *reason) {
  return ENTER(gompiAbort(group, (char *)reason));
}
int gompi_close_all(void) { return ENTER(gompiCloseAll()); }
int gompi_rank(gompi_group group, int32_t *rank) { return ENTER(gompiRank(group, rank)); }
int gompi_size(gompi_group group, int32_t *size) { return ENTER(gompiSize(group, size)); }
int gompi_group_error(gompi_group group) { return ENTER(gompiGroupError(group)); }
int gompi_status(gompi_group group, char **json) { return ENTER(gompiStatus(group, json)); }

int gompi_set_timeout(gompi_group group, int64_t timeout_ms) {
  return ENTER(gompiSetTimeout(group, timeout_ms));
}

int gompi_ranks(gompi_group group, int32_t *ranks, int32_t capacity) {
  return ENTER(gompiRanks(group, ranks, capacity));
}

int shim_submit(gompi_group group, const gompi_call *call, int32_t mode, gompi_work *work) {
  return ENTER(gompiSubmit(group, (gompi_call *)call, mode, work));
}

int gompi_do(gompi_group group, const gompi_call *call) {
  return shim_submit(group, call, MODE_DO, NULL);
}

int gompi_start(gompi_group group, const gompi_call *call, gompi_work *work) {
  return shim_submit(group, call, MODE_START, work);
}

int gompi_try(gompi_group group, const gompi_call *call, int32_t patience_ms, gompi_work *work) {
  return shim_submit(group, call, patience_ms < 0 ? 0 : patience_ms, work);
}

int gompi_barrier(gompi_group group) {
  gompi_call call = {sizeof call, GOMPI_BARRIER};
  return gompi_do(group, &call);
}

int gompi_all_reduce(gompi_group group, void *data, int64_t count, int32_t type, int32_t op) {
  gompi_call call = {sizeof call, GOMPI_ALL_REDUCE, .op = op, .in = {data, count, type}, .scale = 1};
  return gompi_do(group, &call);
}

int gompi_broadcast(gompi_group group, void *data, int64_t count, int32_t type, int32_t root) {
  gompi_call call = {sizeof call, GOMPI_BROADCAST, .root = root, .in = {data, count, type}};
  return gompi_do(group, &call);
}

int gompi_scale(gompi_group group, const gompi_buffer *out, const gompi_buffer *in,
                const gompi_buffer *factor, void *stream) {
  return ENTER(gompiScale(group, (gompi_buffer *)out, (gompi_buffer *)in, (gompi_buffer *)factor,
                          (uintptr_t)stream));
}

int gompi_work_wait(gompi_work work) { return ENTER(gompiWorkWait(work)); }
int gompi_work_poll(gompi_work work) { return ENTER(gompiWorkPoll(work)); }
int gompi_work_cancel(gompi_work work) { return ENTER(gompiWorkCancel(work)); }
int gompi_work_free(gompi_work work) { return ENTER(gompiWorkFree(work)); }
int gompi_work_source(gompi_work work, int32_t *rank) { return ENTER(gompiWorkSource(work, rank)); }
int gompi_work_count(gompi_work work, int64_t *count) { return ENTER(gompiWorkCount(work, count)); }
int gompi_work_tag(gompi_work work, int32_t *tag) { return ENTER(gompiWorkTag(work, tag)); }
int gompi_work_claim(gompi_work work, int32_t *tag) { return ENTER(gompiWorkClaim(work, tag)); }

int gompi_work_withdraw(gompi_work work, int32_t *withdrawn) {
  return ENTER(gompiWorkWithdraw(work, withdrawn));
}

int gompi_work_wait_for(gompi_work work, int32_t timeout_ms) {
  return ENTER(gompiWorkWaitFor(work, timeout_ms));
}

int gompi_work_order(gompi_work work, void *stream) {
  return ENTER(gompiWorkOrder(work, (uintptr_t)stream));
}

int gompi_work_group(gompi_work work, gompi_group *group) {
  return ENTER(gompiWorkGroup(work, group));
}
