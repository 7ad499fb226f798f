/* Entry points for the Python package alone, which ships with the library that it calls.
 *
 * ctypes spends about as long on each argument as a small all-reduce takes, so these have one.
 * They return 0 for a call that is done, a work, or an error code negated. */
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "shim.h"

/* Python may raise KeyboardInterrupt as a submit returns, and lose its result. */
static __thread gompi_work last_work;

gompi_work gompi_py_last_work(void) { return last_work; }

struct request {
  gompi_group group;
  int64_t mode;
  gompi_call call;
};

int64_t gompi_py_submit(const struct request *request) {
  gompi_work work = 0;
  int code = shim_submit(request->group, &request->call, (int32_t)request->mode, &work);
  last_work = work;
  return code ? -code : (int64_t)work;
}

/* The little that is needed of CPython's stable ABI. The symbols are weak and come from the
 * interpreter, so that the library needs no Python to build or to load. */
typedef struct PyObject PyObject;

typedef struct {
  void *buf;
  PyObject *obj;
  ssize_t len, itemsize;
  int readonly, ndim;
  char *format;
  ssize_t *shape, *strides, *suboffsets;
  void *internal;
} Py_buffer;

enum { PyBUF_WRITABLE = 0x1, PyBUF_FORMAT = 0x4, PyBUF_C_CONTIGUOUS = 0x38 };

#define WEAK extern __attribute__((weak))
WEAK PyObject _Py_NoneStruct;
WEAK PyObject *PyTuple_GetItem(PyObject *, ssize_t);
WEAK ssize_t PyList_Size(PyObject *);
WEAK PyObject *PyList_GetItem(PyObject *, ssize_t);
WEAK int PyObject_CheckBuffer(PyObject *);
WEAK long long PyLong_AsLongLong(PyObject *);
WEAK int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
WEAK void PyBuffer_Release(Py_buffer *);
WEAK PyObject *PyErr_Occurred(void);
WEAK void PyErr_Clear(void);
WEAK void *PyEval_SaveThread(void);
WEAK void PyEval_RestoreThread(void *);

/* The gompi_type of a format of the struct module, or 0. */
static int32_t element_type(const char *format, ssize_t width) {
  if (!format) return GOMPI_UINT8;
  if (format[0] == 'Z') {
    return !strcmp(format, "Zf") ? GOMPI_COMPLEX64 : !strcmp(format, "Zd") ? GOMPI_COMPLEX128 : 0;
  }
  if (!format[0] || format[1]) return 0;
  switch (format[0]) {
    case '?': return GOMPI_BOOL;
    case 'b': return GOMPI_INT8;
    case 'B': return GOMPI_UINT8;
    case 'h': return GOMPI_INT16;
    case 'H': return GOMPI_UINT16;
    case 'i': case 'l': case 'q': return width == 8 ? GOMPI_INT64 : GOMPI_INT32;
    case 'I': case 'L': case 'Q': return width == 8 ? GOMPI_UINT64 : GOMPI_UINT32;
    case 'e': return GOMPI_FLOAT16;
    case 'f': return GOMPI_FLOAT32;
    case 'd': return GOMPI_FLOAT64;
    default: return 0;
  }
}

/* Describes a dense array of a plain type, or returns 0. */
static int describe_array(PyObject *array, int flags, Py_buffer *view, gompi_buffer *buffer) {
  if (!array || PyObject_GetBuffer(array, view, flags)) return 0;
  buffer->type = element_type(view->format, view->itemsize);
  if (!buffer->type) return 0;
  buffer->data = view->buf;
  buffer->count = view->len / view->itemsize;
  return 1;
}

/* What must be held for the length of a call: one array, or the arrays of a list. */
struct operand {
  Py_buffer single;
  ssize_t length;
  Py_buffer *views;
  gompi_buffer *parts;
};

/* Describes None, an array or a list of arrays, or returns 0. */
static int describe(PyObject *object, int written, struct operand *held, gompi_buffer *buffer) {
  if (object == &_Py_NoneStruct) return 1;
  int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (written ? PyBUF_WRITABLE : 0);
  if (PyObject_CheckBuffer(object)) return describe_array(object, flags, &held->single, buffer);

  ssize_t length = PyList_Size(object);
  if (length <= 0) return 0;
  held->views = calloc(length, sizeof *held->views);
  held->parts = calloc(length, sizeof *held->parts);
  if (!held->views || !held->parts) return 0;
  held->length = length;
  for (ssize_t i = 0; i < length; i++) {
    if (!describe_array(PyList_GetItem(object, i), flags, &held->views[i], &held->parts[i])) return 0;
  }
  *buffer = (gompi_buffer){held->parts, length, GOMPI_JOINED};
  return 1;
}

static void release(struct operand *held) {
  if (held->single.obj) PyBuffer_Release(&held->single);
  for (ssize_t i = 0; i < held->length; i++) PyBuffer_Release(&held->views[i]);
  free(held->views);
  free(held->parts);
}

enum { GROUP, MODE, KIND, OP, RANK, TAG, IN, OUT };

/* Fills in all but the buffers. RANK is the root or the peer. */
static int read_numbers(PyObject *tuple, struct request *request) {
  int64_t n[IN];
  for (int i = 0; i < IN; i++) {
    n[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    if ((n[i] == -1 && PyErr_Occurred()) || (i != GROUP && n[i] != (int32_t)n[i])) return 0;
  }
  *request = (struct request){n[GROUP], n[MODE], {sizeof(gompi_call), n[KIND], n[OP]}};
  int transfer = n[KIND] == GOMPI_SEND || n[KIND] == GOMPI_RECV;
  *(transfer ? &request->call.peer : &request->call.root) = n[RANK];
  request->call.tag = n[TAG];
  return 1;
}

enum { NOT_PLAIN = -GOMPI_PENDING };

/* Submits a call on objects with the buffer protocol; the tuple's items are listed above. It is
 * entered with the GIL. NOT_PLAIN leaves the call, and any complaint about it, to Python. */
int64_t gompi_py_submit_arrays(PyObject *tuple) {
  if (!PyObject_GetBuffer) return NOT_PLAIN;
  struct request request;
  struct operand held_in = {0}, held_out = {0};
  int64_t result = NOT_PLAIN;
  if (read_numbers(tuple, &request)) {
    PyObject *in = PyTuple_GetItem(tuple, IN), *out = PyTuple_GetItem(tuple, OUT);
    int in_place = out == &_Py_NoneStruct && request.call.kind != GOMPI_SEND;
    if (describe(in, in_place, &held_in, &request.call.in) &&
        describe(out, 1, &held_out, &request.call.out)) {
      void *thread = PyEval_SaveThread();
      result = gompi_py_submit(&request);
      PyEval_RestoreThread(thread);
    }
  }
  if (result == NOT_PLAIN) PyErr_Clear();
  release(&held_in);
  release(&held_out);
  return result;
}
