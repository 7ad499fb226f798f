/* Submits collectives on torch's tensors. DLPack's C exchange API describes a tensor in one call,
 * where Python needs seven. */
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

enum { DL_CPU = 1, DL_CUDA };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4 };

/* The entries of self after the group and settle. */
enum { DESCRIBER = 2, TYPE_BY_DTYPE, BLOCKING_STREAM, STARTING_STREAM };

enum { HOST = -1 };

/* Returns the gompi_type, or 0 to leave the tensor to Python. Complex tensors are left to Python
 * because they may be conjugated lazily. */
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

/* Describes a dense tensor of a real type, on the HOST or a CUDA device, or returns 0. */
static int describe(PyObject *self, PyObject *object, gompi_buffer *buffer, int32_t *device) {
  describer ask = (describer)PyLong_AsLong(PyTuple_GetItem(self, DESCRIBER));
  struct tensor t;
  if (ask(object, &t) || (t.device_type != DL_CPU && t.device_type != DL_CUDA) || !t.data) return 0;
  *device = t.device_type == DL_CPU ? HOST : t.device_id;
  *buffer = (gompi_buffer){t.data + t.byte_offset, 1, element_type(self, object, &t)};
  for (int32_t i = t.dimensions - 1; i >= 0; i--) {
    if (t.shape[i] != 1 && t.strides && t.strides[i] != buffer->count) return 0;
    buffer->count *= t.shape[i];
  }
  return buffer->type != 0;
}

/* Calls a Python function that gives a device's stream. Returns 0 if it raises. */
static int ask_for_stream(PyObject *function, int32_t device, void **stream) {
  PyObject *index = PyLong_FromLong(device);
  PyObject *handle = index ? PyObject_CallFunctionObjArgs(function, index, NULL) : NULL;
  if (handle) *stream = (void *)PyLong_AsLong(handle);
  Py_DecRef(index);
  Py_DecRef(handle);
  return handle != NULL;
}

/* A blocking call outlives its caller if a signal handler raises, so both tensors are kept. */
static PyObject *submit_on_host(PyObject *self, const gompi_call *call, PyObject *mode,
                                PyObject *const *tensors, ssize_t count) {
  int64_t result = py_submit(PyLong_AsLong(PyTuple_GetItem(self, 0)), call, PyLong_AsLong(mode));
  if (!result) return py_new_reference(NONE);
  PyObject *keep = count > 1 ? Py_BuildValue("(OO)", tensors[0], tensors[1])
                             : py_new_reference(tensors[0]);
  PyObject *answer = py_settle(PyTuple_GetItem(self, 1), result, mode, keep);
  Py_DecRef(keep);
  return answer;
}

/* Submits a collective whose blocks have equal sizes, with the arguments below. OUT is omitted for
 * a call in place. Host tensors are kept alive until the call has finished, but the caller must
 * keep device tensors. Returns False, having done nothing, if Python must handle the call. */
PyObject *gompi_py_submit_tensors(PyObject *self, PyObject *const *args, ssize_t count) {
  enum { MODE, KIND, OP, ROOT, IN, OUT };
  gompi_call call = {sizeof call};
  int32_t mode, device, out_device;
  int taken = py_int32(args[MODE], &mode) && py_int32(args[KIND], &call.kind) &&
              py_int32(args[OP], &call.op) && py_int32(args[ROOT], &call.root) &&
              describe(self, args[IN], &call.in, &device);
  if (taken && count > OUT) {
    taken = describe(self, args[OUT], &call.out, &out_device) && out_device == device &&
            call.out.type == call.in.type;
  }
  if (!taken) {
    PyErr_Clear();
    return py_new_reference(&_Py_FalseStruct);
  }
  if (device == HOST) return submit_on_host(self, &call, args[MODE], args + IN, count - IN);
  PyObject *chooser = PyTuple_GetItem(self, mode == MODE_START ? STARTING_STREAM : BLOCKING_STREAM);
  if (!ask_for_stream(chooser, device, &call.stream)) return NULL;
  return py_submit_and_settle(self, &call, args[MODE], NONE);
}
