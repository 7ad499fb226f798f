/* The entry points for the Python package alone, which ships with the library that it calls.
 *
 * A call through ctypes takes longer than a small all-reduce. So these have the form of CPython's
 * built-in functions, which the package makes of them at run time (see _library.builtin). Each is
 * entered with the GIL, and its self is a tuple. Not installed. */
#ifndef GOMPI_PYTHON_H
#define GOMPI_PYTHON_H

#include <sys/types.h>

#include "shim.h"

/* These are the parts of CPython's stable ABI in use. The symbols are weak and come from the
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
WEAK PyObject _Py_NoneStruct, _Py_FalseStruct, PyList_Type, PyTuple_Type;
WEAK PyObject *PyExc_Exception, *PyExc_KeyboardInterrupt;
WEAK int Py_AtExit(void (*)(void));
WEAK PyObject *Py_BuildValue(const char *, ...);
WEAK void Py_IncRef(PyObject *);
WEAK void Py_DecRef(PyObject *);
WEAK PyObject *PyTuple_GetItem(PyObject *, ssize_t);
WEAK ssize_t PyTuple_Size(PyObject *);
WEAK PyObject *PyTuple_New(ssize_t);
WEAK int PyTuple_SetItem(PyObject *, ssize_t, PyObject *);
WEAK ssize_t PyList_Size(PyObject *);
WEAK PyObject *PyList_AsTuple(PyObject *);
WEAK PyObject *PyList_GetItem(PyObject *, ssize_t);
WEAK int PySet_Contains(PyObject *, PyObject *);
WEAK PyObject *PyCapsule_New(void *, const char *, void (*)(PyObject *));
WEAK int PyCapsule_IsValid(PyObject *, const char *);
WEAK void *PyCapsule_GetPointer(PyObject *, const char *);
WEAK PyObject *PyDict_GetItemWithError(PyObject *, PyObject *);
WEAK PyObject *PyDict_New(void);
WEAK int PyDict_SetItem(PyObject *, PyObject *, PyObject *);
WEAK char *PyBytes_AsString(PyObject *);
WEAK long PyLong_AsLong(PyObject *);
WEAK PyObject *PyLong_FromLong(long);
WEAK PyObject *PyObject_GetAttrString(PyObject *, const char *);
WEAK PyObject *PyObject_Type(PyObject *);
WEAK int PyObject_CheckBuffer(PyObject *);
WEAK int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
WEAK void PyBuffer_Release(Py_buffer *);
WEAK PyObject *PyObject_Call(PyObject *, PyObject *, PyObject *);
WEAK PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
WEAK PyObject *PyObject_CallMethod(PyObject *, const char *, const char *, ...);
WEAK PyObject *PyErr_Occurred(void);
WEAK PyObject *PyErr_NoMemory(void);
WEAK int PyErr_ExceptionMatches(PyObject *);
WEAK void PyErr_Fetch(PyObject **, PyObject **, PyObject **);
WEAK void PyErr_Restore(PyObject *, PyObject *, PyObject *);
WEAK void PyErr_Clear(void);
WEAK void *PyEval_SaveThread(void);
WEAK void PyEval_RestoreThread(void *);

#define NONE (&_Py_NoneStruct)

static inline PyObject *py_new_reference(PyObject *object) {
  Py_IncRef(object);
  return object;
}

/* Reads an integer, or returns 0 and leaves no exception. */
static inline int py_int64(PyObject *object, int64_t *value) {
  if (!object) return 0;
  *value = PyLong_AsLong(object);
  if (*value != -1 || !PyErr_Occurred()) return 1;
  PyErr_Clear();
  return 0;
}

static inline int py_int32(PyObject *object, int32_t *value) {
  int64_t wide;
  return py_int64(object, &wide) && (*value = (int32_t)wide) == wide;
}

/* Submits without the GIL. The result is 0 for a call that is done, a work, or an error code
 * negated. */
static inline int64_t py_submit(gompi_group group, const gompi_call *call, int32_t mode) {
  gompi_work work = 0;
  void *thread = PyEval_SaveThread();
  int code = shim_submit(group, call, mode, &work);
  PyEval_RestoreThread(thread);
  return code ? -code : (int64_t)work;
}

/* Returns settle(result, mode, keep), for a result other than 0. keep owns the call's memory, or is
 * NULL with an exception set. If settle raises KeyboardInterrupt the call is cancelled, and after
 * any other exception it finishes in the background. */
GOMPI_PRIVATE PyObject *py_settle(PyObject *settle, int64_t result, PyObject *mode, PyObject *keep);

/* Submits on the group of self, a tuple that begins with a group handle and a settle function.
 * Returns None if the call has finished, and otherwise what py_settle returns. */
GOMPI_PRIVATE PyObject *py_submit_and_settle(PyObject *self, const gompi_call *call, PyObject *mode,
                                             PyObject *keep);

#endif
