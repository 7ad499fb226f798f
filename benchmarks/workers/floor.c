// The floor: an all_reduce between two processes that does nothing but copy and add.
//
// Each copies a tile into shared memory, raises a counter, and adds the other's tile to its own
// data. They trade two slots: each writes to the one that it has just read, which is in its cache.

#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum { TILE = (128 << 10) / sizeof(float), HUGE_PAGE = 2 << 20, SPINS = 20000 };

// A small message shares the counter's cache line.
struct slot {
  _Alignas(4096) atomic_ulong counter;
  _Alignas(32) float data[TILE];
};

static struct slot *slots;
static unsigned long tiles;

// exchange publishes some bytes and gives the other process's.
static const float *exchange(const void *mine, size_t bytes) {
  tiles++;
  struct slot *own = &slots[(tiles + rank) % 2], *other = &slots[(tiles + rank + 1) % 2];
  memcpy(own->data, mine, bytes);
  atomic_store_explicit(&own->counter, tiles, memory_order_release);
  for (long spins = 0; atomic_load_explicit(&other->counter, memory_order_acquire) != tiles; spins++)
    if (spins > SPINS) sched_yield();
  return other->data;
}

static void repeat(enum op op, float *in, float *out, size_t k, int calls) {
  while (op == ALL_REDUCE && calls--) {
    for (size_t at = 0; at < k; at += TILE) {
      size_t count = k - at < TILE ? k - at : TILE;
      const float *restrict other = exchange(in + at, count * sizeof(float));
      for (size_t i = 0; i < count; i++) out[at + i] += other[i];
    }
  }
}

static double maximum(double x) {
  double other;
  memcpy(&other, exchange(&x, sizeof x), sizeof other);
  return fmax(x, other);
}

static double special(const char *name) {
  (void)name;
  return NAN;
}

// bind_to_core follows pin.sh.
static void bind_to_core(void) {
  char *cores = getenv("BENCH_CORES");
  if (!cores) return;
  long core = 0;
  for (int r = 0; r <= rank; r++) core = strtol(cores, &cores, 10);
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

int main(int argc, char **argv) {
  slots = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (slots == MAP_FAILED) return perror("mmap"), 1;
  madvise(slots, HUGE_PAGE, MADV_HUGEPAGE);
  pid_t child = fork();
  if (child < 0) return perror("fork"), 1;
  rank = child == 0, ranks = 2;
  if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
  bind_to_core();
  int code = run(argc, argv);
  if (rank == 0) wait(NULL);
  return code;
}
