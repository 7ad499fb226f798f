/* Reads the usual forms of mpi4py's buffer arguments, for python_arrays.c. Not installed. */
#ifndef GOMPI_PYTHON_MPI_H
#define GOMPI_PYTHON_MPI_H

#include "python.h"

/* The entries of the tuple that python/gompi/_stand_ins/mpi/fast_path.py makes. */
enum { MPI_IN_PLACE_MARK, MPI_TYPE_BY_DATATYPE, MPI_OWN_RANK };

struct mpi_buffer {
  PyObject *array;
  int32_t type; /* The gompi_type that the caller has named, or 0. */
};

/* Takes the array out of [array, datatype]. Returns 0 for any other list or tuple. */
static inline int mpi_unwrap(PyObject *mpi, struct mpi_buffer *buffer) {
  PyObject *pair = buffer->array, *datatype;
  if (pair == NONE || PyObject_CheckBuffer(pair)) return 1;
  PyObject *type = PyObject_Type(pair);
  Py_DecRef(type); /* The object still refers to it. */
  if (type == &PyList_Type && PyList_Size(pair) == 2) {
    buffer->array = PyList_GetItem(pair, 0), datatype = PyList_GetItem(pair, 1);
  } else if (type == &PyTuple_Type && PyTuple_Size(pair) == 2) {
    buffer->array = PyTuple_GetItem(pair, 0), datatype = PyTuple_GetItem(pair, 1);
  } else {
    return 0;
  }
  PyObject *types = PyTuple_GetItem(mpi, MPI_TYPE_BY_DATATYPE);
  return PyObject_CheckBuffer(buffer->array) &&
         py_int32(PyDict_GetItemWithError(types, datatype), &buffer->type);
}

/* Turns sendbuf and recvbuf into the array API's array and out. Returns 0 if Python has to. */
static inline int mpi_read_buffers(PyObject *mpi, const gompi_call *call, struct mpi_buffer *in,
                                   struct mpi_buffer *out) {
  int32_t kind = call->kind;
  int omits_out = kind == GOMPI_ALL_REDUCE || kind == GOMPI_REDUCE || kind == GOMPI_SCAN ||
                  kind == GOMPI_EXCLUSIVE_SCAN || kind == GOMPI_ALL_TO_ALL;
  if (omits_out && in->array == PyTuple_GetItem(mpi, MPI_IN_PLACE_MARK)) {
    in->array = out->array, out->array = NONE;
  } else if (omits_out && out->array == NONE) {
    /* The array API would work in place, where mpi4py wants a recvbuf. */
    long rank = PyLong_AsLong(PyTuple_GetItem(mpi, MPI_OWN_RANK));
    if (kind != GOMPI_REDUCE || call->root == rank) return 0;
  }
  return mpi_unwrap(mpi, in) && mpi_unwrap(mpi, out);
}

#endif
