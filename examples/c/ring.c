/* Sums an array over all ranks, then passes a message round the ring.
 *
 *   go build -buildmode=c-shared -o build/libgompi.so ./cabi
 *   cc -Icabi examples/c/ring.c -Lbuild -lgompi -Wl,-rpath,"$PWD/build" -o build/ring
 *   gompi run -n 3 -- build/ring
 */
#include <gompi.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int code) {
  if (code != GOMPI_OK) {
    fprintf(stderr, "%s\n", gompi_last_error());
    exit(1);
  }
}

int main(void) {
  gompi_group world;
  int32_t rank, size;
  check(gompi_init(NULL, &world, NULL));
  check(gompi_rank(world, &rank));
  check(gompi_size(world, &size));

  float sums[3] = {1, rank, rank * rank};
  check(gompi_all_reduce(world, sums, 3, GOMPI_FLOAT32, GOMPI_SUM));

  int64_t message = 100 + rank, received;
  gompi_call recv = {
      .struct_size = sizeof recv,
      .kind = GOMPI_RECV,
      .out = {&received, 1, GOMPI_INT64},
      .peer = GOMPI_ANY_RANK,
  };
  gompi_call send = {
      .struct_size = sizeof send,
      .kind = GOMPI_SEND,
      .in = {&message, 1, GOMPI_INT64},
      .peer = (rank + 1) % size,
  };
  gompi_work receiving;
  int32_t source;
  check(gompi_start(world, &recv, &receiving));
  check(gompi_do(world, &send));
  check(gompi_work_wait(receiving));
  check(gompi_work_source(receiving, &source));
  check(gompi_work_free(receiving));

  printf("rank %d: sums %g %g %g, got %lld from rank %d\n", rank, sums[0], sums[1], sums[2],
         (long long)received, source);
  check(gompi_close(world, NULL));
  return 0;
}
