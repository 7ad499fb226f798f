/* What the C and Go halves of the library share. Not installed. */
#ifndef GOMPI_SHIM_H
#define GOMPI_SHIM_H

#include <stddef.h>

#include "gompi.h"

#define GOMPI_PRIVATE __attribute__((visibility("hidden")))

/* How to submit a call. A mode of zero or more is the patience of gompi_try. */
enum { MODE_START = -1, MODE_DO = -2 };

GOMPI_PRIVATE int shim_submit(gompi_group group, const gompi_call *call, int32_t mode,
                              gompi_work *work);

/* Calls gompi_close_all in a way that is safe while the process exits. */
GOMPI_PRIVATE void shim_close_at_exit(void);

/* Sets the calling thread's message. */
GOMPI_PRIVATE void shim_set_error(const char *text, size_t length);

#endif
