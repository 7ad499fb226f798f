/* What all of Python's calls share, and the entry point for calls that Python has packed itself. */
#include "python.h"

/* The two containers of python/gompi/_in_flight.py. They are never freed. */
static PyObject *kept, *dropped;

/* Takes (kept, dropped) as self, and has the groups closed as the interpreter's last step. The
 * reference to kept makes the buffers of the calls in flight last until then. */
PyObject *gompi_py_set_up(PyObject *self, PyObject *const *args, ssize_t count) {
  (void)args, (void)count;
  kept = py_new_reference(PyTuple_GetItem(self, 0));
  dropped = py_new_reference(PyTuple_GetItem(self, 1));
  Py_AtExit(shim_close_at_exit); /* If Python's table is full, exit() still closes them. */
  return py_new_reference(NONE);
}

/* Lets a call finish with nobody waiting for it. Returns 0 if there is no memory to record that. */
static int leave_in_flight(PyObject *handle, PyObject *keep) {
  PyObject *type, *value, *traceback, *appended = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  if (!PyDict_SetItem(kept, handle, keep)) {
    appended = PyObject_CallMethod(dropped, "append", "(O)", handle);
  }
  Py_DecRef(appended);
  PyErr_Restore(type, value, traceback);
  return appended != NULL;
}

/* Takes over a work after settle has raised. A signal handler can raise before the first line of
 * settle, so only C can do this reliably. A Work that frees the handle again finds it stale. */
static void take_over(gompi_work work, PyObject *handle, PyObject *keep) {
  int goes_on = handle && !PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) &&
                gompi_work_poll(work) == GOMPI_PENDING;
  if (goes_on && leave_in_flight(handle, keep)) return;
  void *thread = PyEval_SaveThread();
  gompi_work_cancel(work);
  gompi_work_free(work);
  PyEval_RestoreThread(thread);
}

PyObject *py_settle(PyObject *settle, int64_t result, PyObject *mode, PyObject *keep) {
  PyObject *number = keep ? PyLong_FromLong(result) : NULL, *answer = NULL;
  if (number) answer = PyObject_CallFunctionObjArgs(settle, number, mode, keep, NULL);
  if (!answer && result > 0) take_over(result, number, keep);
  Py_DecRef(number);
  return answer;
}

PyObject *py_submit_and_settle(PyObject *self, const gompi_call *call, PyObject *mode,
                               PyObject *keep) {
  int64_t result = py_submit(PyLong_AsLong(PyTuple_GetItem(self, 0)), call, PyLong_AsLong(mode));
  if (!result) return py_new_reference(NONE);
  return py_settle(PyTuple_GetItem(self, 1), result, mode, keep);
}

/* The arguments are the mode, the objects to keep alive, and the bytes of a gompi_call. */
PyObject *gompi_py_submit_packed(PyObject *self, PyObject *const *args, ssize_t count) {
  (void)count;
  const gompi_call *call = (void *)PyBytes_AsString(args[2]);
  return call ? py_submit_and_settle(self, call, args[0], args[1]) : NULL;
}
