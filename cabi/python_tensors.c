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
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_BOOL = 6, DL_E4M3 = 10, DL_E5M2 = 12 };

/* The gompi_type, or 0. Complex tensors have none here, since they may be conjugated lazily. */
static int32_t element_type(const struct tensor *t) {
  static const uint8_t by_bytes[][9] = {
      [DL_INT] = {[1] = GOMPI_INT8, [2] = GOMPI_INT16, [4] = GOMPI_INT32, [8] = GOMPI_INT64},
      [DL_UINT] = {[1] = GOMPI_UINT8, [2] = GOMPI_UINT16, [4] = GOMPI_UINT32, [8] = GOMPI_UINT64},
      [DL_FLOAT] = {[2] = GOMPI_FLOAT16, [4] = GOMPI_FLOAT32, [8] = GOMPI_FLOAT64},
      [DL_BFLOAT] = {[2] = GOMPI_BFLOAT16},
      [DL_BOOL] = {[1] = GOMPI_BOOL},
      [DL_E4M3] = {[1] = GOMPI_FLOAT8_E4M3},
      [DL_E5M2] = {[1] = GOMPI_FLOAT8_E5M2},
  };
  if (t->code > DL_E5M2 || t->lanes != 1 || t->bits % 8 || t->bits > 64) return 0;
  return by_bytes[t->code][t->bits / 8];
}

/* Describes a dense host tensor of a real type, or returns 0. */
static int describe(describer ask, PyObject *object, gompi_buffer *buffer) {
  struct tensor t;
  if (ask(object, &t)) {
    PyErr_Clear();
    return 0;
  }
  if (t.device_type != DL_CPU || !t.data) return 0;
  *buffer = (gompi_buffer){t.data + t.byte_offset, 1, element_type(&t)};
  for (int32_t i = t.dimensions - 1; i >= 0; i--) {
    if (t.shape[i] != 1 && t.strides && t.strides[i] != buffer->count) return 0;
    buffer->count *= t.shape[i];
  }
  return buffer->type != 0;
}

/* As gompi_py_submit_dense, with the describer as the third entry of self. In place, OUT is left
 * out; only that form can be started, since only IN is kept. It gives False, and has done nothing,
 * if it cannot describe a tensor. */
PyObject *gompi_py_submit_tensors(PyObject *self, PyObject *const *args, ssize_t count) {
  enum { MODE, KIND, OP, ROOT, IN, OUT };
  gompi_call call = {sizeof call};
  describer ask = (describer)PyLong_AsLong(PyTuple_GetItem(self, 2));
  if (py_int32(args[KIND], &call.kind) && py_int32(args[OP], &call.op) &&
      py_int32(args[ROOT], &call.root) && describe(ask, args[IN], &call.in) &&
      (count <= OUT || (describe(ask, args[OUT], &call.out) && call.out.type == call.in.type))) {
    return py_submit_and_settle(self, &call, args[MODE], args[IN]);
  }
  return py_new_reference(&_Py_FalseStruct);
}
