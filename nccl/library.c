/* Loads libgompi.so at the first call that needs it. That starts Go's runtime, which launchers and
 * data loaders must be spared: it has threads, and does not survive a fork. */
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "stand_in.h"

struct library library;

static char problem[PATH_MAX + 256];

/* The file beside this one is the Python package's, so a process that uses both has one runtime. */
static void load(void) {
  Dl_info self;
  char own[PATH_MAX], path[PATH_MAX + sizeof "/libgompi.so"];
  if (!dladdr(&library, &self) || !realpath(self.dli_fname, own)) {
    snprintf(problem, sizeof problem, "libnccl.so.2 cannot find its own file; name it by an absolute path");
    return;
  }
  snprintf(path, sizeof path, "%s/libgompi.so", dirname(own));
  void *handle = dlopen(path, RTLD_NOW | RTLD_NODELETE);
  bool found = handle;
#define BIND(name) found = found && (library.name = dlsym(handle, #name));
  GOMPI_FUNCTIONS(BIND)
  if (!found) snprintf(problem, sizeof problem, "%s", dlerror());
}

ncclResult_t load_gompi(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return *problem ? fail(ncclSystemError, "the stand-in for NCCL cannot load gompi: %s", problem) : ncclSuccess;
}
