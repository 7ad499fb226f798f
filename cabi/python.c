/* Python's calls that it has packed itself, and what all its calls share. */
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
  int64_t result = py_submit(PyLong_AsLong(PyTuple_GetItem(self, 0)), call, PyLong_AsLong(mode));
  if (!result) return py_new_reference(NONE);
  return py_settle(PyTuple_GetItem(self, 1), result, mode, keep);
}

/* (mode, keep, the bytes of a gompi_call) */
PyObject *gompi_py_submit_packed(PyObject *self, PyObject *const *args, ssize_t count) {
  (void)count;
  const gompi_call *call = (void *)PyBytes_AsString(args[2]);
  return call ? py_submit_and_settle(self, call, args[0], args[1]) : NULL;
}
