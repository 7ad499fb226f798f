/* Communicates in an exit handler that was registered before gompi_init. */
#include <gompi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH = 1 << 24 };

static gompi_group group;
static int32_t rank;
static char message[LENGTH];

static void check(int code) {
  if (!code) return;
  fprintf(stderr, "%s\n", gompi_last_error());
  _exit(1);
}

static gompi_call transfer(int32_t kind) {
  gompi_call call = {.struct_size = sizeof call, .kind = kind, .peer = 1 - rank};
  gompi_buffer *buffer = kind == GOMPI_SEND ? &call.in : &call.out;
  *buffer = (gompi_buffer){.data = message, .count = LENGTH, .type = GOMPI_UINT8};
  return call;
}

static void at_exit(void) {
  memset(message, 0, LENGTH); /* A static destructor would free the buffer of the send here. */
  int32_t sum = rank + 1;
  check(gompi_all_reduce(group, &sum, 1, GOMPI_INT32, GOMPI_SUM));
  printf("sum %d\n", sum);
  if (rank == 0) return;
  gompi_call call = transfer(GOMPI_RECV);
  if (gompi_do(group, &call) && strstr(gompi_last_error(), "closed")) puts("rank 0 has closed");
}

int main(void) {
  atexit(at_exit);
  check(gompi_init(NULL, &group, NULL));
  check(gompi_rank(group, &rank));
  gompi_call call = transfer(rank == 0 ? GOMPI_SEND : GOMPI_RECV);
  if (rank == 0) {
    gompi_work work;
    memset(message, 7, LENGTH);
    check(gompi_start(group, &call, &work));
  } else {
    usleep(200000);
    check(gompi_do(group, &call));
    if (!memchr(message, 0, LENGTH)) puts("received");
  }
}
