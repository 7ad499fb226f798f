/* Times NCCL's functions over a libgompi.so that does nothing, which leaves the stand-in's own time.
 * With -DIDLE_GOMPI this file is that library. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef IDLE_GOMPI

#define IDLE(name) \
  int gompi_##name(void) { return 0; }
IDLE(last_error) IDLE(init) IDLE(split) IDLE(shrink_at_least) IDLE(close) IDLE(abort) IDLE(group_error) IDLE(do) IDLE(scale)
IDLE(work_wait) IDLE(work_wait_for) IDLE(work_cancel) IDLE(work_order) IDLE(work_free)
int gompi_short_ticket(void *options, char **ticket) { return *ticket = strdup("gompi"), 0; }
int gompi_start(long group, void *call, long *work) { return *work = 1, 0; }
int gompi_work_group(long work, long *group) { return *group = 1, 0; }
int gompi_rank(long group, int *rank) { return *rank = 0; }
int gompi_size(long group, int *size) { return *size = 2, 0; }

#else

#include "abi.h"

ncclResult_t ncclGetUniqueId(ncclUniqueId *), ncclCommInitRank(ncclComm_t *, int, ncclUniqueId, int);
ncclResult_t ncclMemAlloc(void **, size_t), ncclGroupStart(void), ncclGroupEnd(void);
ncclResult_t ncclAllReduce(void *, void *, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t);
ncclResult_t ncclSend(void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);
ncclResult_t ncclRecv(void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t);

static ncclComm_t comm;
static void *in, *out;

static int all_reduce(void) { return ncclAllReduce(in, out, 4, ncclFloat32, ncclSum, comm, NULL); }
static int grouped(void) { return ncclGroupStart() || all_reduce() || ncclGroupEnd(); }
static int exchange(void) {
  return ncclGroupStart() || ncclSend(in, 4, ncclFloat32, 1, comm, NULL) || ncclRecv(out, 4, ncclFloat32, 1, comm, NULL) || ncclGroupEnd();
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void measure(const char *name, int (*body)(void)) {
  enum { ROUNDS = 201, CALLS = 1000 };
  double means[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    const double start = nanoseconds();
    for (int call = 0; call < CALLS; call++) {
      if (body()) exit(1);
    }
    means[round] = (nanoseconds() - start) / CALLS;
  }
  qsort(means, ROUNDS, sizeof *means, ascending);
  printf("| %s | %.0f |\n", name, means[ROUNDS / 2]);
}

int main(void) {
  ncclUniqueId id;
  if (ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 2, id, 0) || ncclMemAlloc(&in, 16) || ncclMemAlloc(&out, 16)) return 1;
  puts("| Call | Added, ns |\n|---|--:|");
  measure("ncclAllReduce, out of place", all_reduce);
  measure("the same in a group", grouped);
  measure("a group of ncclSend and ncclRecv", exchange);
}

#endif
