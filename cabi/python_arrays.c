/* The methods of the array API, for dense arrays with the buffer protocol. Any other call goes on
 * to the method that is written in Python, which also puts any complaint into words. */
#include <stdlib.h>
#include <string.h>

#include "python.h"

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

static void prepare(struct operand *held) {
  held->single.obj = NULL;
  held->length = 0;
  held->views = NULL;
  held->parts = NULL;
}

/* Describes None, an array or a list of arrays, or returns 0. */
static int describe(PyObject *object, int written, struct operand *held, gompi_buffer *buffer) {
  if (object == NONE) return 1;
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
  if (!held->views && !held->parts) return;
  for (ssize_t i = 0; i < held->length; i++) PyBuffer_Release(&held->views[i]);
  free(held->views);
  free(held->parts);
}

/* What a parameter stands for. RANK is the root or the peer, and an EXTRA one must be None. */
enum role { IN, OUT, OP, RANK, TAG, EXTRA, ROLES };

/* A method's self, which python/gompi/_shortcut.py makes. ROLE_BY_NAME and OP_BY_NAME are dicts. */
enum { METHOD, ROLE_BY_NAME, OP_BY_NAME, SETTLE, IN_PYTHON };

/* The bytes of METHOD. */
struct method {
  gompi_group group;
  int32_t mode, kind;
  int32_t op, rank;     /* where the caller gives none */
  uint8_t required;     /* a bit for each role */
  uint8_t positional;   /* how many parameters are */
  uint8_t roles[ROLES]; /* of those */
};

static PyObject *look_up(PyObject *self, int dict, PyObject *key) {
  return PyDict_GetItemWithError(PyTuple_GetItem(self, dict), key);
}

/* Sorts a call's arguments by role, or returns 0. */
static int sort_arguments(PyObject *self, const struct method *method, PyObject *const *args,
                          ssize_t count, PyObject *names, PyObject *given[ROLES]) {
  if (count > method->positional) return 0;
  unsigned seen = 0;
  for (ssize_t i = 0, all = count + (names ? PyTuple_Size(names) : 0); i < all; i++) {
    int32_t role;
    if (i < count) {
      role = method->roles[i];
    } else if (!py_int32(look_up(self, ROLE_BY_NAME, PyTuple_GetItem(names, i - count)), &role)) {
      return 0;
    }
    if (role == EXTRA ? args[i] != NONE : seen >> role & 1) return 0;
    given[role] = args[i];
    seen |= 1u << role;
  }
  return (seen & method->required) == method->required;
}

/* Fills in all but the buffers, or returns 0. */
static int read_numbers(PyObject *self, const struct method *method, PyObject *given[ROLES],
                        gompi_call *call) {
  int transfer = method->kind == GOMPI_SEND || method->kind == GOMPI_RECV;
  int32_t *rank = transfer ? &call->peer : &call->root;
  call->kind = method->kind;
  call->op = method->op;
  *rank = method->rank;
  return (!given[OP] || py_int32(look_up(self, OP_BY_NAME, given[OP]), &call->op)) &&
         (!given[RANK] || py_int32(given[RANK], rank)) &&
         (!given[TAG] || py_int32(given[TAG], &call->tag));
}

/* PyObject_Vectorcall, which Python 3.10 does not export. */
static PyObject *pass_on(PyObject *function, PyObject *const *args, ssize_t count,
                         PyObject *names) {
  PyObject *positional = PyTuple_New(count), *named = PyDict_New();
  int failed = !positional || !named;
  for (ssize_t i = 0; i < count && !failed; i++) {
    failed = PyTuple_SetItem(positional, i, py_new_reference(args[i]));
  }
  for (ssize_t i = 0; names && i < PyTuple_Size(names) && !failed; i++) {
    failed = PyDict_SetItem(named, PyTuple_GetItem(names, i), args[count + i]);
  }
  PyObject *answer = failed ? NULL : PyObject_Call(function, positional, named);
  Py_DecRef(positional);
  Py_DecRef(named);
  return answer;
}

/* A result other than 0 goes to settle(result, array, out). A receive that is done gives its peer. */
PyObject *gompi_py_array_method(PyObject *self, PyObject *const *args, ssize_t count,
                                PyObject *names) {
  const struct method *method = (void *)PyBytes_AsString(PyTuple_GetItem(self, METHOD));
  PyObject *given[ROLES] = {[IN] = NONE, [OUT] = NONE}, *answer = NULL;
  gompi_call call = {sizeof call};
  struct operand held_in, held_out;
  prepare(&held_in);
  prepare(&held_out);
  int plain = sort_arguments(self, method, args, count, names, given) &&
              read_numbers(self, method, given, &call) &&
              describe(given[IN], given[OUT] == NONE && call.kind != GOMPI_SEND, &held_in, &call.in) &&
              describe(given[OUT], 1, &held_out, &call.out);
  if (plain) {
    int64_t result = py_submit(method->group, &call, method->mode);
    if (result) {
      answer = py_settle(PyTuple_GetItem(self, SETTLE), result, given[IN], given[OUT]);
    } else {
      answer = call.kind == GOMPI_RECV ? PyLong_FromLong(call.peer) : py_new_reference(NONE);
    }
  } else {
    PyErr_Clear();
  }
  release(&held_in);
  release(&held_out);
  return plain ? answer : pass_on(PyTuple_GetItem(self, IN_PYTHON), args, count, names);
}
