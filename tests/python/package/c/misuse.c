/* Wrong handles, pointers and structs give error codes, and the group goes on working. */
#include <gompi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition)                                                                      \
  do {                                                                                         \
    if (!(condition)) {                                                                        \
      fprintf(stderr, "line %d: %s; last error: %s\n", __LINE__, #condition, gompi_last_error()); \
      _exit(1);                                                                                \
    }                                                                                          \
  } while (0)
#define OK(call) EXPECT((call) == GOMPI_OK)
#define BAD_HANDLE(call) EXPECT((call) == GOMPI_ERR_HANDLE)
#define BAD_ARGUMENT(call) EXPECT((call) == GOMPI_ERR_ARGUMENT)

static gompi_group world;
static int32_t rank;
static const gompi_call barrier = {.struct_size = sizeof barrier, .kind = GOMPI_BARRIER};

static void not_a_group(uint64_t handle) {
  int32_t number;
  char *text;
  gompi_group group;
  gompi_work work;
  BAD_HANDLE(gompi_do(handle, &barrier));
  BAD_HANDLE(gompi_start(handle, &barrier, &work));
  BAD_HANDLE(gompi_try(handle, &barrier, 1, &work));
  BAD_HANDLE(gompi_rank(handle, &number));
  BAD_HANDLE(gompi_size(handle, &number));
  BAD_HANDLE(gompi_ranks(handle, &number, 1));
  BAD_HANDLE(gompi_set_timeout(handle, 1));
  BAD_HANDLE(gompi_group_error(handle));
  BAD_HANDLE(gompi_status(handle, &text));
  BAD_HANDLE(gompi_reserve(handle, NULL, &group));
  BAD_HANDLE(gompi_new_group(handle, &rank, 1, &group, NULL));
  BAD_HANDLE(gompi_split(handle, 0, 0, &group, NULL));
  BAD_HANDLE(gompi_shrink(handle, NULL, 0, &group, NULL));
  BAD_HANDLE(gompi_shrink_at_least(handle, 1, NULL, 0, &group, NULL));
  BAD_HANDLE(gompi_grow(handle, 1, NULL, &group, NULL));
  BAD_HANDLE(gompi_abort(handle, NULL));
  BAD_HANDLE(gompi_close(handle, NULL));
}

static void not_a_work(uint64_t handle) {
  int32_t source;
  int64_t count;
  gompi_group group;
  BAD_HANDLE(gompi_work_wait(handle));
  BAD_HANDLE(gompi_work_wait_for(handle, 1));
  BAD_HANDLE(gompi_work_poll(handle));
  BAD_HANDLE(gompi_work_cancel(handle));
  BAD_HANDLE(gompi_work_order(handle, NULL));
  BAD_HANDLE(gompi_work_source(handle, &source));
  BAD_HANDLE(gompi_work_count(handle, &count));
  BAD_HANDLE(gompi_work_tag(handle, &source));
  BAD_HANDLE(gompi_work_claim(handle, &source));
  BAD_HANDLE(gompi_work_withdraw(handle, &source));
  BAD_HANDLE(gompi_work_group(handle, &group));
  BAD_HANDLE(gompi_work_free(handle));
}

static void wrong_handles(void) {
  uint64_t made_up[] = {0, 1, UINT64_MAX, world + 1, world ^ (1ull << 30), (uintptr_t)&world};
  for (size_t i = 0; i < sizeof made_up / sizeof *made_up; i++) {
    not_a_group(made_up[i]);
    not_a_work(made_up[i]);
  }
  not_a_work(world);

  gompi_work freed, work;
  gompi_group closed, group;
  OK(gompi_start(world, &barrier, &freed));
  not_a_group(freed);
  OK(gompi_work_wait(freed));
  BAD_HANDLE(gompi_work_group(freed, &group));
  OK(gompi_work_free(freed));
  OK(gompi_reserve(world, NULL, &closed));
  OK(gompi_close(closed, NULL));

  /* These take the slots of the stale handles. */
  OK(gompi_split(world, 0, 0, NULL, &work));
  OK(gompi_work_wait(work));
  OK(gompi_work_group(work, &group));
  not_a_work(freed);
  not_a_group(closed);
  OK(gompi_work_free(work));
  OK(gompi_barrier(group));
  OK(gompi_close(group, NULL));
}

static void wrong_arguments(void) {
  float x[4] = {0};
  int32_t one;
  gompi_group group;
  BAD_ARGUMENT(gompi_do(world, NULL));
  BAD_ARGUMENT(gompi_start(world, &barrier, NULL));
  BAD_ARGUMENT(gompi_rank(world, NULL));
  BAD_ARGUMENT(gompi_ranks(world, &one, 1));
  BAD_ARGUMENT(gompi_set_timeout(world, 0));
  BAD_ARGUMENT(gompi_set_timeout(world, INT64_MIN));
  OK(gompi_set_timeout(world, GOMPI_NO_TIMEOUT));
  BAD_ARGUMENT(gompi_init(NULL, NULL, NULL));
  BAD_ARGUMENT(gompi_init(&(gompi_options){.struct_size = 0}, &group, NULL));
  BAD_ARGUMENT(gompi_init(&(gompi_options){.struct_size = sizeof(gompi_options), .size = 2}, &group, NULL));
  BAD_ARGUMENT(gompi_new_group(world, NULL, 2, &group, NULL));
  BAD_ARGUMENT(gompi_new_group(world, &rank, -1, &group, NULL));
  BAD_ARGUMENT(gompi_all_reduce(world, NULL, 4, GOMPI_FLOAT32, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, (void *)8, 4, GOMPI_FLOAT32, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, -1, GOMPI_FLOAT32, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, INT64_MAX, GOMPI_FLOAT32, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, 4, 0, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, 4, 256 + GOMPI_FLOAT32, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, 4, GOMPI_FLOAT32, 256 + GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, NULL, 2, GOMPI_JOINED, GOMPI_SUM));
  BAD_ARGUMENT(gompi_all_reduce(world, x, INT64_MAX, GOMPI_JOINED, GOMPI_SUM));
  gompi_buffer itself = {&itself, 1, GOMPI_JOINED};
  BAD_ARGUMENT(gompi_all_reduce(world, &itself, 1, GOMPI_JOINED, GOMPI_SUM));

  struct {
    gompi_call call;
    int64_t added_later;
  } newer = {barrier, 1};
  newer.call.struct_size = sizeof newer;
  BAD_ARGUMENT(gompi_do(world, &newer.call));
  newer.added_later = 0;
  OK(gompi_do(world, &newer.call));
}

static void *fail_with_root(void *root) {
  char words[32], byte;
  snprintf(words, sizeof words, "root %d ", *(int *)root);
  for (int i = 0; i < 2000; i++) {
    BAD_ARGUMENT(gompi_broadcast(world, &byte, 1, GOMPI_UINT8, *(int *)root));
    EXPECT(strstr(gompi_last_error(), words));
  }
  return NULL;
}

static void racing_messages(void) {
  pthread_t threads[4];
  int roots[4] = {10, 11, 12, 13};
  for (int i = 0; i < 4; i++) EXPECT(!pthread_create(&threads[i], NULL, fail_with_root, &roots[i]));
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void forked_child(void) {
  pid_t child = fork();
  if (child == 0) {
    EXPECT(gompi_barrier(world) == GOMPI_ERR_FORKED && strstr(gompi_last_error(), "forked"));
    exit(0);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

/* Each rank learns the tag and the length of the other's message before it receives it. */
static void probe_and_scan(void) {
  int32_t mine[2] = {rank + 3, 5}, got[2] = {0}, tag, withdrawn;
  int64_t bytes;
  gompi_work work, sending;
  gompi_call probe = {sizeof probe, GOMPI_MATCHED_PROBE, .peer = 1 - rank, .tag = GOMPI_ANY_TAG};
  OK(gompi_try(world, &probe, 0, &work));
  EXPECT(work == 0);
  OK(gompi_start(world, &probe, &work));
  OK(gompi_work_withdraw(work, &withdrawn));
  EXPECT(withdrawn && gompi_work_wait(work) == GOMPI_ERR_ABORTED);
  OK(gompi_work_free(work));
  OK(gompi_barrier(world));

  gompi_call call = {sizeof call, GOMPI_SYNC_SEND, .in = {mine, 1 + rank, GOMPI_INT32},
                     .peer = 1 - rank, .tag = 40 + rank};
  OK(gompi_start(world, &call, &sending));
  OK(gompi_start(world, &probe, &work));
  OK(gompi_work_wait(work));
  OK(gompi_work_tag(work, &tag));
  OK(gompi_work_count(work, &bytes));
  EXPECT(tag == 41 - rank && bytes == 4 * (2 - rank));
  call = (gompi_call){sizeof call, GOMPI_RECV, .out = {got, 2, GOMPI_INT32}, .peer = 1 - rank};
  OK(gompi_work_claim(work, &call.tag));
  OK(gompi_do(world, &call));
  OK(gompi_work_wait(sending));
  EXPECT(got[0] == 4 - rank);
  OK(gompi_work_free(work));
  OK(gompi_work_free(sending));

  call = (gompi_call){sizeof call, GOMPI_SCAN, GOMPI_SUM, .in = {mine, 2, GOMPI_INT32}};
  OK(gompi_do(world, &call));
  EXPECT(mine[0] == (rank ? 7 : 3) && mine[1] == 5 * (rank + 1));
}

/* Rank 0 leaves main with a large send in flight and the group open. */
static void exit_without_close(void) {
  enum { COUNT = 1 << 23 };
  static int32_t message[COUNT];
  gompi_call call = {.struct_size = sizeof call, .peer = 1 - rank};
  gompi_buffer buffer = {message, COUNT, GOMPI_INT32};
  gompi_work work;
  if (rank == 0) {
    for (int i = 0; i < COUNT; i++) message[i] = i;
    call.kind = GOMPI_SEND, call.in = buffer;
    OK(gompi_start(world, &call, &work));
    return;
  }
  usleep(300000);
  call.kind = GOMPI_RECV, call.out = buffer;
  OK(gompi_do(world, &call));
  for (int i = 0; i < COUNT; i++) EXPECT(message[i] == i);
}

int main(void) {
  EXPECT(gompi_abi_version() == GOMPI_ABI_VERSION);
  OK(gompi_init(NULL, &world, NULL));
  OK(gompi_rank(world, &rank));
  wrong_handles();
  wrong_arguments();
  racing_messages();
  forked_child();
  probe_and_scan();

  int32_t first = rank + 1, second[2] = {10 * rank, 7};
  gompi_buffer parts[] = {{&first, 1, GOMPI_INT32}, {second, 2, GOMPI_INT32}};
  OK(gompi_all_reduce(world, parts, 2, GOMPI_JOINED, GOMPI_SUM));
  EXPECT(first == 3 && second[0] == 10 && second[1] == 14);

  exit_without_close();
  return 0;
}
