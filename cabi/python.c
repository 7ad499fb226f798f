/* Python's calls on memory that it gives as numbers. */
#include "python.h"

PyObject *py_settle(PyObject *settle, int64_t result, PyObject *a, PyObject *b) {
  PyObject *number = PyLong_FromLong(result), *answer = NULL;
  if (number) {
    answer = PyObject_CallFunctionObjArgs(settle, number, a, b, NULL);
    Py_DecRef(number);
  }
  /* KeyboardInterrupt can strike before settle has taken the work, whose buffers are about to be
   * the caller's again. If it had taken it, its own free finds a stale handle. */
  if (!answer && result > 0) {
    void *thread = PyEval_SaveThread();
    gompi_work_cancel(result);
    gompi_work_free(result);
    PyEval_RestoreThread(thread);
  }
  return answer;
}

PyObject *py_submit_and_settle(PyObject *self, const gompi_call *call, PyObject *mode,
                               PyObject *keep) {
  static const char complaint[] = "gompi: a root or count is not a number in range";
  int64_t group, result = -GOMPI_ERR_ARGUMENT;
  int32_t how;
  if (call && py_int64(PyTuple_GetItem(self, 0), &group) && py_int32(mode, &how)) {
    result = py_submit(group, call, how);
  } else {
    shim_set_error(complaint, sizeof complaint - 1);
  }
  if (!result) return py_new_reference(NONE);
  return py_settle(PyTuple_GetItem(self, 1), result, mode, keep);
}

/* (mode, keep, the bytes of a gompi_call) */
PyObject *gompi_py_submit_packed(PyObject *self, PyObject *const *args, ssize_t count) {
  (void)count;
  const gompi_call *call = (void *)PyBytes_AsString(args[2]);
  return call ? py_submit_and_settle(self, call, args[0], args[1]) : NULL;
}

static int read_buffer(PyObject *const *args, int32_t type, gompi_buffer *buffer) {
  int64_t address;
  if (!py_int64(args[0], &address)) return 0;
  *buffer = (gompi_buffer){.data = (void *)address, .type = type};
  return py_int64(args[1], &buffer->count);
}

/* A collective of even blocks, with the arguments below. In place, the last two are left out. */
PyObject *gompi_py_submit_dense(PyObject *self, PyObject *const *args, ssize_t count) {
  enum { MODE, KEEP, KIND, OP, ROOT, STREAM, TYPE, IN, IN_COUNT, OUT, OUT_COUNT };
  gompi_call call = {sizeof call};
  int64_t stream = 0;
  int32_t type;
  int read = py_int32(args[KIND], &call.kind) && py_int32(args[OP], &call.op) &&
             py_int32(args[ROOT], &call.root) && py_int64(args[STREAM], &stream) &&
             py_int32(args[TYPE], &type) && read_buffer(&args[IN], type, &call.in) &&
             (count <= OUT_COUNT || read_buffer(&args[OUT], type, &call.out));
  call.stream = (void *)stream;
  return py_submit_and_settle(self, read ? &call : NULL, args[MODE], args[KEEP]);
}
