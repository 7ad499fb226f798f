/* Rank 0 dies, the others shrink and grow, and its replacement joins them. */
#include <gompi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int code) {
  if (!code) return;
  fprintf(stderr, "%s\n", gompi_last_error());
  _Exit(1);
}

static gompi_group lose_and_grow(void) {
  gompi_group first, shrunk, grown;
  int32_t rank, one = 1;
  check(gompi_init(NULL, &first, NULL));
  check(gompi_rank(first, &rank));
  if (rank == 0) raise(SIGKILL);
  if (gompi_all_reduce(first, &one, 1, GOMPI_INT32, GOMPI_SUM) != GOMPI_ERR_PEER_LOST) _Exit(2);
  if (gompi_shrink_at_least(first, 3, NULL, 0, &shrunk, NULL) != GOMPI_ERR_PEER_LOST) _Exit(3);
  check(gompi_shrink_at_least(first, 2, NULL, 0, &shrunk, NULL));
  check(gompi_grow(shrunk, 1, NULL, &grown, NULL));
  check(gompi_close(shrunk, NULL));
  return grown;
}

int main(int argc, char **argv) {
  gompi_group group;
  if (argc > 1)
    check(gompi_join(NULL, &group, NULL));
  else
    group = lose_and_grow();
  int32_t rank, sum;
  check(gompi_rank(group, &rank));
  sum = 1 << rank;
  check(gompi_all_reduce(group, &sum, 1, GOMPI_INT32, GOMPI_SUM));
  printf("%s %d: sum %d\n", argc > 1 ? argv[1] : "rank", rank, sum);
  check(gompi_close(group, NULL));
}
