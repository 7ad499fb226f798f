/* Collectives on torch's host tensors, which DLPack's C exchange API describes in one call where
 * Python needs five. */
#include "python.h"

/* DLPack 1's DLTensor. */
struct tensor {
  char *data;
  int32_t device_type, device_id, dimensions;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

/* The exchange API's dltensor_from_py_object_no_sync. It sets an exception where it fails. */
typedef int (*describer)(PyObject *, struct tensor *);

enum { DL_CPU = 1 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4 };

/* The entries of self after the group and settle. */
enum { DESCRIBER = 2, TYPE_BY_DTYPE };

/* The gompi_type, or 0. Complex tensors have none here, since they may be conjugated lazily. */
static int32_t element_type(PyObject *self, PyObject *object, const struct tensor *t) {
  static const uint8_t by_bytes[][9] = {
      [DL_INT] = {[2] = GOMPI_INT16, [4] = GOMPI_INT32, [8] = GOMPI_INT64},
      [DL_UINT] = {[2] = GOMPI_UINT16, [4] = GOMPI_UINT32, [8] = GOMPI_UINT64},
      [DL_FLOAT] = {[2] = GOMPI_FLOAT16, [4] = GOMPI_FLOAT32, [8] = GOMPI_FLOAT64},
      [DL_BFLOAT] = {[2] = GOMPI_BFLOAT16},
  };
  if (t->bits > 8) {
    int listed = t->code <= DL_BFLOAT && t->lanes == 1 && t->bits <= 64;
    return listed ? by_bytes[t->code][t->bits / 8] : 0;
  }
  /* torch describes int4 and its like as bytes, so only the dtype can tell. */
  int32_t type = 0;
  PyObject *dtype = PyObject_GetAttrString(object, "dtype");
  if (dtype) py_int32(PyDict_GetItemWithError(PyTuple_GetItem(self, TYPE_BY_DTYPE), dtype), &type);
  Py_DecRef(dtype);
  return type;
}

/* Describes a dense host tensor of a real type, or returns 0. */
static int describe(PyObject *self, PyObject *object, gompi_buffer *buffer) {
  describer ask = (describer)PyLong_AsLong(PyTuple_GetItem(self, DESCRIBER));
  struct tensor t;
  if (ask(object, &t) || t.device_type != DL_CPU || !t.data) return 0;
  *buffer = (gompi_buffer){t.data + t.byte_offset, 1, element_type(self, object, &t)};
  for (int32_t i = t.dimensions - 1; i >= 0; i--) {
    if (t.shape[i] != 1 && t.strides && t.strides[i] != buffer->count) return 0;
    buffer->count *= t.shape[i];
  }
  return buffer->type != 0;
}

/* As gompi_py_submit_dense. In place, OUT is left out; only that form can be started, since only
 * IN is kept. It gives False, and has done nothing, if it cannot describe a tensor. */
PyObject *gompi_py_submit_tensors(PyObject *self, PyObject *const *args, ssize_t count) {
  enum { MODE, KIND, OP, ROOT, IN, OUT };
  gompi_call call = {sizeof call};
  if (py_int32(args[KIND], &call.kind) && py_int32(args[OP], &call.op) &&
      py_int32(args[ROOT], &call.root) && describe(self, args[IN], &call.in) &&
      (count <= OUT || (describe(self, args[OUT], &call.out) && call.out.type == call.in.type))) {
    return py_submit_and_settle(self, &call, args[MODE], args[IN]);
  }
  PyErr_Clear();
  return py_new_reference(&_Py_FalseStruct);
}
