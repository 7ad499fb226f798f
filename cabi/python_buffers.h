/* The buffers that arrays have exported for one call of the array API. Not installed. */
#ifndef GOMPI_PYTHON_BUFFERS_H
#define GOMPI_PYTHON_BUFFERS_H

#include "python.h"

/* The exports of one argument, which is None, an array or a list of arrays. An export's memory is
 * valid only until it is released, so these very exports are held until the call has finished. */
struct operand {
  ssize_t length; /* The number of exports held. */
  Py_buffer single;
  Py_buffer *views; /* In place of single, for a list. */
  gompi_buffer *parts;
};

struct operands {
  struct operand in, out;
  int result_is_in; /* The call writes to in. */
  int collective;
};

/* A policy is a tuple that says which arrays are read through the buffer protocol. It begins with
 * the set of the types that always are, and a predicate for all other arrays. See _protocols.py. */
enum { BUFFER_TYPES, PREFERS_BUFFER, POLICY_LENGTH };

enum exported { RAISED = -1, DECLINED, EXPORTED };

static inline void operands_prepare(struct operands *held) {
  held->in.length = held->out.length = 0;
  held->in.views = held->out.views = NULL;
  held->in.parts = held->out.parts = NULL;
}

/* Describes None, a dense array or a list of them. DECLINED may leave an exception set. */
GOMPI_PRIVATE enum exported operand_export(PyObject *policy, PyObject *object, int written,
                                           struct operand *held, gompi_buffer *buffer);

GOMPI_PRIVATE void operands_release(struct operands *held);

/* Moves the exports into a capsule, which releases them when it is freed. Returns NULL, with the
 * exports left where they were, if there is no memory. */
GOMPI_PRIVATE PyObject *operands_move_to_capsule(struct operands *held);

#endif
