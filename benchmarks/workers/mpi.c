// MPI called from C: the peer of the Go API.

#include <mpi.h>
#include <unistd.h>

#include "measure.h"

static double init_began, init_ended;

static void ping_pong(float *in, float *out, size_t k) {
  if (rank == 0) MPI_Send(in, k, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
  if (rank <= 1) MPI_Recv(out, k, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(in, k, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
}

static void repeat(enum op op, float *in, float *out, size_t k, int calls) {
  MPI_Comm world = MPI_COMM_WORLD;
  while (calls--) {
    switch (op) {
    case ALL_REDUCE: MPI_Allreduce(MPI_IN_PLACE, out, k, MPI_FLOAT, MPI_SUM, world); break;
    case REDUCE: MPI_Reduce(rank ? in : MPI_IN_PLACE, rank ? NULL : out, k, MPI_FLOAT, MPI_SUM, 0, world); break;
    case BROADCAST: MPI_Bcast(out, k, MPI_FLOAT, 0, world); break;
    case ALL_GATHER: MPI_Allgather(in, k, MPI_FLOAT, out, k, MPI_FLOAT, world); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, k, MPI_FLOAT, MPI_SUM, world); break;
    case ALL_TO_ALL: MPI_Alltoall(in, k, MPI_FLOAT, out, k, MPI_FLOAT, world); break;
    default: ping_pong(in, out, k);
    }
  }
}

static double maximum(double x) {
  MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return x;
}

static double cpu_seconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static double special(const char *name) {
  if (!strcmp(name, "init")) {
    double last_began = maximum(init_began);
    return (maximum(init_ended) - last_began) * 1e6;
  }
  if (strcmp(name, "idle")) return NAN;
  double before = cpu_seconds();
  sleep(1);
  return maximum(cpu_seconds() - before) * 1e6;
}

int main(int argc, char **argv) {
  init_began = now();
  MPI_Init(&argc, &argv);
  init_ended = now();
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int code = run(argc, argv);
  MPI_Finalize();
  return code;
}
