/* The methods of the array API, for dense arrays with the buffer protocol. Any other call goes on
 * to the method that is written in Python, which also writes the error messages. */
#include "python_buffers.h"
#include "python_mpi.h"

/* What a parameter stands for. RANK is the root or the peer, and an EXTRA one must be None. */
enum role { IN, OUT, OP, RANK, TAG, EXTRA, ROLES };

/* The entries of a method's self, after its policy. python/gompi/_fast_path.py makes the tuple.
 * MPI is None, except for a method of the stand-in for mpi4py. */
enum { METHOD = POLICY_LENGTH, MODE, ROLE_BY_NAME, OP_BY_NAME, UNWRITTEN, SETTLE, IN_PYTHON, MPI };

/* The layout of the bytes object in METHOD. */
struct method {
  gompi_group group;
  int32_t mode, kind;
  int32_t op, rank, tag; /* The defaults of these arguments. */
  uint8_t required;      /* A bit for each role that must be given. */
  uint8_t positional;    /* The number of positional parameters. */
  uint8_t roles[ROLES];  /* The role of each positional parameter. */
};

static PyObject *look_up(PyObject *self, int dict, PyObject *key) {
  return PyDict_GetItemWithError(PyTuple_GetItem(self, dict), key);
}

/* Sorts a call's arguments by role. Returns 0 if they do not fit the signature. */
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

static int sends(int32_t kind) { return kind == GOMPI_SEND || kind == GOMPI_SYNC_SEND; }

/* Fills in all of the call but its buffers. Returns 0 if an argument is not valid. */
static int read_numbers(PyObject *self, const struct method *method, PyObject *given[ROLES],
                        gompi_call *call) {
  int transfer = sends(method->kind) || method->kind == GOMPI_RECV;
  int32_t *rank = transfer ? &call->peer : &call->root;
  call->kind = method->kind;
  call->op = method->op;
  call->tag = method->tag;
  *rank = method->rank;
  return (!given[OP] || py_int32(look_up(self, OP_BY_NAME, given[OP]), &call->op)) &&
         (!given[RANK] || py_int32(given[RANK], rank)) &&
         (!given[TAG] || py_int32(given[TAG], &call->tag));
}

/* Does the job of PyObject_Vectorcall, which Python 3.10 does not export. */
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

static enum exported export_arrays(PyObject *self, PyObject *given[ROLES], struct operands *held,
                                   gompi_call *call) {
  held->collective = !sends(call->kind) && call->kind != GOMPI_RECV;
  held->result_is_in = given[OUT] == NONE && !sends(call->kind);
  enum exported verdict = operand_export(self, given[IN], held->result_is_in, &held->in, &call->in);
  if (verdict != EXPORTED || given[OUT] == NONE) return verdict;
  return operand_export(self, given[OUT], 1, &held->out, &call->out);
}

/* Turns the result of py_submit into the method's. A call in flight takes the exports with it. */
static PyObject *conclude(PyObject *self, const gompi_call *call, int64_t result,
                          struct operands *held) {
  if (!result && call->kind == GOMPI_RECV) return PyLong_FromLong(call->peer);
  if (!result) return py_new_reference(NONE);
  PyObject *keep = result > 0 ? operands_move_to_capsule(held) : py_new_reference(NONE);
  PyObject *mode = PyTuple_GetItem(self, MODE);
  PyObject *answer = py_settle(PyTuple_GetItem(self, SETTLE), result, mode, keep);
  Py_DecRef(keep);
  return answer;
}

/* Is conclude for the stand-in. Its blocking methods give nothing, so a receive that has finished
 * needs no Work. In place of the mode, settle gets the type of out, which a status needs. */
static PyObject *conclude_mpi(PyObject *self, const gompi_call *call, int32_t mode, int64_t result,
                              struct operands *held) {
  if (result > 0 && mode != MODE_START && !gompi_work_poll(result) && !gompi_work_wait(result)) {
    result = -gompi_work_free(result);
  }
  if (!result) return py_new_reference(NONE);
  PyObject *type = PyLong_FromLong(call->out.type); /* A small number takes no memory. */
  PyObject *keep = result > 0 ? operands_move_to_capsule(held) : py_new_reference(NONE);
  PyObject *answer = py_settle(PyTuple_GetItem(self, SETTLE), result, type, keep);
  Py_DecRef(keep);
  Py_DecRef(type);
  return answer;
}

static enum exported export_mpi_buffers(PyObject *self, PyObject *given[ROLES],
                                        struct operands *held, gompi_call *call) {
  struct mpi_buffer in = {given[IN]}, out = {given[OUT]};
  if (!mpi_read_buffers(PyTuple_GetItem(self, MPI), call, &in, &out)) return DECLINED;
  /* An exporter may change the lists that hold these. */
  given[IN] = py_new_reference(in.array), given[OUT] = py_new_reference(out.array);
  enum exported verdict = export_arrays(self, given, held, call);
  int agree = mpi_names_all(&in, &call->in, call->kind) && mpi_names_all(&out, &call->out, call->kind);
  Py_DecRef(in.array);
  Py_DecRef(out.array);
  return verdict == EXPORTED && !agree ? DECLINED : verdict;
}

PyObject *gompi_py_array_method(PyObject *self, PyObject *const *args, ssize_t count,
                                PyObject *names) {
  const struct method *method = (void *)PyBytes_AsString(PyTuple_GetItem(self, METHOD));
  PyObject *given[ROLES] = {[IN] = NONE, [OUT] = NONE};
  gompi_call call = {sizeof call};
  struct operands held;
  operands_prepare(&held);
  /* Python must see every call while the result of an earlier one is still to be copied back. */
  int simple = !PyList_Size(PyTuple_GetItem(self, UNWRITTEN)) &&
               sort_arguments(self, method, args, count, names, given) &&
               read_numbers(self, method, given, &call);
  enum exported verdict = DECLINED;
  int mpi = PyTuple_GetItem(self, MPI) != NONE;
  if (simple) verdict = (mpi ? export_mpi_buffers : export_arrays)(self, given, &held, &call);
  int64_t result = verdict == EXPORTED ? py_submit(method->group, &call, method->mode) : 0;
  /* Nothing was sent after this error, and Python can explain it by the names of its arguments. */
  if (result == -GOMPI_ERR_ARGUMENT) verdict = DECLINED;
  if (verdict == DECLINED) PyErr_Clear();
  PyObject *answer = NULL;
  if (verdict == EXPORTED) {
    answer = mpi ? conclude_mpi(self, &call, method->mode, result, &held)
                 : conclude(self, &call, result, &held);
  }
  operands_release(&held);
  if (verdict != DECLINED) return answer;
  return pass_on(PyTuple_GetItem(self, IN_PYTHON), args, count, names);
}
