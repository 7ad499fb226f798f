/* Init, split, shrink and finalize wait for peers. Each runs on a thread of its own, so that one
 * caller can drive several ranks, a communicator can be non-blocking, and an abort can end the wait. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_ended = PTHREAD_COND_INITIALIZER;

static void await_turn(const struct task *task) {
  pthread_mutex_lock(&lock);
  while (task->parent && task->parent->turn != task->turn) pthread_cond_wait(&task_ended, &lock);
  pthread_mutex_unlock(&lock);
}

static void set_making(ncclComm_t comm, gompi_work work) {
  pthread_mutex_lock(&lock);
  comm->making = work;
  pthread_mutex_unlock(&lock);
}

void cancel_making(ncclComm_t comm) {
  pthread_mutex_lock(&lock);
  const gompi_work work = comm->making;
  pthread_mutex_unlock(&lock);
  if (work) library.gompi_work_cancel(work); /* A handle that has gone stale meanwhile is harmless. */
}

static ncclResult_t adopt_group(ncclComm_t comm, gompi_work work) {
  gompi_group group;
  int32_t rank, size;
  set_making(comm, work);
  if (comm->destroyed) cancel_making(comm);
  TRY(from_gompi(library.gompi_work_wait(work)));
  TRY(from_gompi(library.gompi_work_group(work, &group)));
  comm->group = group;
  TRY(from_gompi(library.gompi_rank(group, &rank)));
  TRY(from_gompi(library.gompi_size(group, &size)));
  comm->rank = rank;
  comm->size = size;
  return ncclSuccess;
}

static ncclResult_t perform(struct task *task) {
  await_turn(task);
  if (task->begin) TRY(task->begin(task, &task->work));
  return task->made ? adopt_group(task->made, task->work) : from_gompi(library.gompi_work_wait(task->work));
}

static void leave(ncclComm_t comm, ncclResult_t result) {
  if (!comm) return;
  if (result != ncclSuccess) {
    comm->failure = result;
    comm->reported = true;
  }
  comm->tasks--;
}

static void *run(void *argument) {
  struct task *task = argument;
  const ncclResult_t result = perform(task);
  if (task->work) library.gompi_work_free(task->work);
  pthread_mutex_lock(&lock);
  leave(task->made, result); /* A caller that sees the parent ready may go on to use this one. */
  leave(task->parent, result);
  if (task->parent) task->parent->turn++;
  pthread_cond_broadcast(&task_ended);
  pthread_mutex_unlock(&lock);
  free(task->excluded);
  free(task);
  return NULL;
}

ncclResult_t start_task(const struct task *task) {
  pthread_t thread;
  struct task *copy = malloc(sizeof *copy);
  int error = 0;
  if (copy) {
    *copy = *task;
    pthread_mutex_lock(&lock); /* The thread begins by taking it. */
    if (!(error = pthread_create(&thread, NULL, run, copy))) {
      if (task->made) task->made->tasks++;
      if (task->parent) {
        copy->turn = task->parent->next_turn++;
        if (!task->parent->tasks++) task->parent->failure = ncclSuccess; /* A shrink may follow a failed split. */
      }
    }
    pthread_mutex_unlock(&lock);
    if (!error) return pthread_detach(thread), ncclSuccess;
  }
  const ncclResult_t result = copy ? fail(ncclSystemError, "cannot start a thread: %s", strerror(error)) : out_of_memory();
  if (task->work) library.gompi_work_cancel(task->work), library.gompi_work_free(task->work);
  free(task->excluded);
  free(copy);
  return result;
}

ncclResult_t await_tasks(ncclComm_t comm) {
  pthread_mutex_lock(&lock);
  while (comm->tasks) pthread_cond_wait(&task_ended, &lock);
  pthread_mutex_unlock(&lock);
  return comm->failure;
}
