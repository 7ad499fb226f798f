/* NCCL's error codes, and the latest message of the process. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "stand_in.h"

enum { MESSAGE_BYTES = 2048 };

/* As in NCCL, there is one for the process: a watchdog thread may find what another one reports. */
static char latest[MESSAGE_BYTES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Most callers show only the text of the code, so each new message goes to standard error too. */
static void note(const char *message) {
  const char *level = getenv("GOMPI_LOG");
  pthread_mutex_lock(&lock);
  if (strncmp(latest, message, sizeof latest - 1)) {
    snprintf(latest, sizeof latest, "%s", message);
    if (!level || strcasecmp(level, "off")) fprintf(stderr, "%s\n", message);
  }
  pthread_mutex_unlock(&lock);
}

void note_error(const char *format, ...) {
  char message[MESSAGE_BYTES] = "gompi: ";
  const size_t prefix = strlen(message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + prefix, sizeof message - prefix, format, arguments);
  va_end(arguments);
  note(message);
}

ncclResult_t from_gompi(int code) {
  if (code == GOMPI_OK) return ncclSuccess;
  note(library.gompi_last_error());
  switch (code) {
    case GOMPI_ERR_ARGUMENT:
      return ncclInvalidArgument;
    case GOMPI_ERR_MISMATCH:
    case GOMPI_ERR_CLOSED:
    case GOMPI_ERR_HANDLE:
    case GOMPI_ERR_FORKED:
      return ncclInvalidUsage;
    case GOMPI_ERR_TIMEOUT: /* Programs that are older than ncclTimeout do not know it. */
    case GOMPI_ERR_PEER_LOST:
    case GOMPI_ERR_ABORTED:
    case GOMPI_ERR_STALE_TICKET:
      return ncclRemoteError;
    case GOMPI_ERR_CUDA:
      return ncclUnhandledCudaError;
    case GOMPI_ERR_SYSTEM:
      return ncclSystemError;
    default:
      return ncclInternalError;
  }
}

EXPORT_AS(const char *, ncclGetLastError, ncclComm_t comm) {
  static _Thread_local char copy[MESSAGE_BYTES];
  (void)comm;
  pthread_mutex_lock(&lock);
  memcpy(copy, latest, sizeof copy);
  pthread_mutex_unlock(&lock);
  return copy;
}

#define WHERE " (gompi stands in for NCCL, and has given the cause on standard error)"

EXPORT_AS(const char *, ncclGetErrorString, ncclResult_t result) {
  static const char *const texts[ncclNumResults] = {
      [ncclSuccess] = "no error",
      [ncclUnhandledCudaError] = "CUDA error" WHERE,
      [ncclSystemError] = "system error" WHERE,
      [ncclInternalError] = "internal error" WHERE,
      [ncclInvalidArgument] = "invalid argument" WHERE,
      [ncclInvalidUsage] = "invalid usage" WHERE,
      [ncclRemoteError] = "a rank was lost, was late or has aborted" WHERE,
      [ncclInProgress] = "in progress",
      [ncclTimeout] = "timeout",
  };
  return (unsigned)result < ncclNumResults ? texts[result] : "unknown result code";
}
