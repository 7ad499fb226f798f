#include "python_buffers.h"

#include <stdlib.h>
#include <string.h>

/* Returns the gompi_type for a format of the struct module, or 0 if there is none. */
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

/* The type that was last found in the policy's set. Most programs use only one, and a comparison is
 * quicker than a search. */
static _Atomic(PyObject *) last_listed;

static PyObject *type_of(PyObject *object) {
  PyObject *type = PyObject_Type(object);
  Py_DecRef(type); /* The object still refers to it. */
  return type;
}

/* An array that also has a protocol for CUDA memory must use that one, which names its stream. */
static enum exported check_policy(PyObject *policy, PyObject *array, PyObject *type) {
  if (PySet_Contains(PyTuple_GetItem(policy, BUFFER_TYPES), type) > 0) {
    last_listed = type;
    return EXPORTED;
  }
  PyErr_Clear();
  PyObject *predicate = PyTuple_GetItem(policy, PREFERS_BUFFER);
  PyObject *answer = PyObject_CallFunctionObjArgs(predicate, array, NULL);
  if (!answer) return RAISED;
  enum exported verdict = answer == &_Py_FalseStruct ? DECLINED : EXPORTED;
  Py_DecRef(answer);
  return verdict;
}

static enum exported export_array(PyObject *policy, PyObject *array, PyObject *type, int flags,
                                  struct operand *held, Py_buffer *view, gompi_buffer *buffer) {
  enum exported verdict = type == last_listed ? EXPORTED : check_policy(policy, array, type);
  if (verdict != EXPORTED) return verdict;
  if (PyObject_GetBuffer(array, view, flags)) {
    return PyErr_ExceptionMatches(PyExc_Exception) ? DECLINED : RAISED;
  }
  held->length++;
  buffer->type = element_type(view->format, view->itemsize);
  if (!buffer->type) return DECLINED;
  buffer->data = view->buf;
  buffer->count = view->len / view->itemsize;
  return EXPORTED;
}

enum exported operand_export(PyObject *policy, PyObject *object, int written, struct operand *held,
                             gompi_buffer *buffer) {
  if (object == NONE) return EXPORTED;
  int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (written ? PyBUF_WRITABLE : 0);
  PyObject *type = type_of(object);
  if (type == last_listed || PyObject_CheckBuffer(object)) {
    return export_array(policy, object, type, flags, held, &held->single, buffer);
  }

  /* The tuple owns the items, since another thread or an exporter may change the list meanwhile. */
  PyObject *items = PyList_AsTuple(object);
  if (!items) return DECLINED;
  ssize_t length = PyTuple_Size(items);
  held->views = calloc(length, sizeof *held->views);
  held->parts = calloc(length, sizeof *held->parts);
  enum exported verdict = length && held->views && held->parts ? EXPORTED : DECLINED;
  for (ssize_t i = 0; i < length && verdict == EXPORTED; i++) {
    PyObject *item = PyTuple_GetItem(items, i);
    verdict = export_array(policy, item, type_of(item), flags, held, &held->views[i],
                           &held->parts[i]);
  }
  Py_DecRef(items);
  *buffer = (gompi_buffer){held->parts, length, GOMPI_JOINED};
  return verdict;
}

static Py_buffer *views_of(struct operand *held) {
  return held->views ? held->views : &held->single;
}

static void release(struct operand *held) {
  for (ssize_t i = 0; i < held->length; i++) PyBuffer_Release(&views_of(held)[i]);
  if (!held->views && !held->parts) return;
  free(held->views);
  free(held->parts);
}

void operands_release(struct operands *held) {
  release(&held->in);
  release(&held->out);
}

static const char capsule_name[] = "gompi.operands";

static void free_capsule(PyObject *capsule) {
  struct operands *held = PyCapsule_GetPointer(capsule, capsule_name);
  operands_release(held);
  free(held);
}

PyObject *operands_move_to_capsule(struct operands *held) {
  struct operands *moved = malloc(sizeof *moved);
  PyObject *capsule = moved ? PyCapsule_New(moved, capsule_name, free_capsule) : PyErr_NoMemory();
  if (!capsule) {
    free(moved);
    return NULL;
  }
  *moved = *held; /* An exporter must accept a copy of its Py_buffer for release. */
  operands_prepare(held);
  return capsule;
}

/* Given the capsule of a collective, returns the address and size of each buffer that it may write.
 * Given any other object, returns an empty tuple. */
PyObject *gompi_py_written_memory(PyObject *self, PyObject *const *args, ssize_t count) {
  (void)self, (void)count;
  if (!PyCapsule_IsValid(args[0], capsule_name)) return PyTuple_New(0);
  struct operands *held = PyCapsule_GetPointer(args[0], capsule_name);
  struct operand *written = held->result_is_in ? &held->in : &held->out;
  ssize_t length = held->collective ? written->length : 0;
  PyObject *pairs = PyTuple_New(length);
  for (ssize_t i = 0; pairs && i < length; i++) {
    const Py_buffer *view = &views_of(written)[i];
    PyObject *pair = Py_BuildValue("(kn)", (unsigned long)view->buf, view->len);
    if (!pair) {
      Py_DecRef(pairs);
      return NULL;
    }
    PyTuple_SetItem(pairs, i, pair);
  }
  return pairs;
}
