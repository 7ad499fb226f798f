// The method of measure.py for the contenders in C: the same data, batches, check and output.
// A contender defines the three functions declared below, sets rank and ranks, and calls run.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum op { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, SEND_RECV, OPS };
enum { PERIOD = 65521, EVERYONE = -1, DOUBLINGS = 120 };

static const char *const op_names[OPS] = {
    "all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "send_recv",
};
static int rank, ranks;

// repeat makes calls with blocks of k elements. In place, in and out are the same.
static void repeat(enum op op, float *in, float *out, size_t k, int calls);
static double maximum(double x);
// special measures a cell that is no operation. It gives NAN if there is no such cell.
static double special(const char *name);

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

// cycle gives one period of a source's data from a position on. Sums of these values are exact.
static const float *cycle(int source, size_t position) {
  static float values[PERIOD];
  memset(values, 0, sizeof values);
  for (int r = 0; r < ranks; r++) {
    if (source != EVERYONE && source != r) continue;
    for (size_t i = 0; i < PERIOD; i++) {
      uint64_t h = (((uint64_t)r << 32) + (position + i) % PERIOD + 1) * 0x9e3779b97f4a7c15;
      h = (h ^ h >> 32) * 0xd6e8feb86659fd93;
      values[i] += (float)((int)(h >> 44) - (1 << 19)) / (1 << 19);
    }
  }
  return values;
}

static size_t chunk(size_t left) { return (left < PERIOD ? left : PERIOD) * sizeof(float); }

static void fill(float *xs, size_t count, const float *values) {
  for (size_t i = 0; i < count; i += PERIOD) memcpy(xs + i, values, chunk(count - i));
}

static bool holds(const float *xs, size_t count, int source, size_t position) {
  const float *values = cycle(source, position);
  for (size_t i = 0; i < count; i += PERIOD)
    if (memcmp(xs + i, values, chunk(count - i))) return false;
  return true;
}

static bool correct(enum op op, const float *out, size_t k) {
  switch (op) {
  case ALL_REDUCE: return holds(out, k, EVERYONE, 0);
  case REDUCE: return rank != 0 || holds(out, k, EVERYONE, 0);
  case BROADCAST: return holds(out, k, 0, 0);
  case REDUCE_SCATTER: return holds(out, k, EVERYONE, rank * k);
  case SEND_RECV: return rank > 1 || holds(out, k, 1 - rank, 0);
  default:
    for (int r = 0; r < ranks; r++)
      if (!holds(out + r * k, k, r, op == ALL_TO_ALL ? rank * k : 0)) return false;
    return true;
  }
}

static float *allocate(size_t count) {
  void *xs;
  if (posix_memalign(&xs, 4096, count * sizeof(float))) {
    fprintf(stderr, "rank %d has no memory for %zu floats\n", rank, count);
    exit(1);
  }
  return xs;
}

// sample gives the microseconds of one call, or NAN if the result is wrong.
static double sample(enum op op, size_t bytes, double seconds) {
  bool wide_in = op == REDUCE_SCATTER || op == ALL_TO_ALL, wide_out = op == ALL_GATHER || op == ALL_TO_ALL;
  size_t k = bytes / sizeof(float) / (wide_in || wide_out ? ranks : 1);
  k += k == 0;
  size_t in_count = wide_in ? ranks * k : k, out_count = wide_out ? ranks * k : k;
  float *in = allocate(in_count), *out = op <= BROADCAST ? in : allocate(out_count);
  static float mine[PERIOD];
  memcpy(mine, cycle(rank, 0), sizeof mine);
  fill(in, in_count, mine);

  int limit = DOUBLINGS / fmax(1, log2(ranks)), batch = 1, calls = 0;
  double warm = 0, spent = 0;
  while (spent < seconds) {
    maximum(0);
    double began = now();
    repeat(op, in, out, k, batch);
    double took = maximum(now() - began);
    if (warm < seconds / 4) warm += took;
    else spent += took, calls += batch;
    batch = fmax(1, fmin(limit, seconds / 4 / (took / batch)));
    if (op <= REDUCE) fill(in, in_count, mine);
  }

  memset(out, 0xff, out_count * sizeof(float));
  fill(in, in_count, mine);
  repeat(op, in, out, k, 1);
  bool wrong = maximum(!correct(op, out, k));
  if (out != in) free(out);
  free(in);
  return wrong ? NAN : spent / calls / (op == SEND_RECV ? 2 : 1) * 1e6;
}

// run takes the arguments CONTENDER SECONDS CELL... and gives the exit code.
static int run(int argc, char **argv) {
  for (int i = 3; i < argc; i++) {
    char name[32] = "";
    size_t bytes = 0;
    enum op op = 0;
    sscanf(argv[i], "%31[^:]:%zu", name, &bytes);
    while (op < OPS && strcmp(name, op_names[op])) op++;
    double value = op < OPS ? sample(op, bytes, atof(argv[2])) : special(name);
    if (rank == 0) printf("sample %s %s %g\n", argv[1], argv[i], value);
    fflush(stdout);
  }
  return argc < 4;
}
