/* Reads the usual forms of mpi4py's buffer arguments, for python_arrays.c. Not installed. */
#ifndef GOMPI_PYTHON_MPI_H
#define GOMPI_PYTHON_MPI_H

#include "python.h"

/* The entries of the tuple that python/gompi/_stand_ins/mpi/fast_path.py makes. */
enum { MPI_IN_PLACE_MARK, MPI_TYPE_BY_DATATYPE, MPI_OWN_RANK };

struct mpi_buffer {
  PyObject *array;
  int32_t type;  /* The gompi_type that the caller has named, or 0. */
  int64_t count; /* The count that the caller has named, or 0. */
};

/* Takes the array out of [array, datatype] or [array, count, datatype]. Returns 0 for any other list
 * or tuple. */
static inline int mpi_unwrap(PyObject *mpi, struct mpi_buffer *buffer) {
  PyObject *given = buffer->array;
  if (given == NONE || PyObject_CheckBuffer(given)) return 1;
  PyObject *type = PyObject_Type(given);
  Py_DecRef(type); /* The object still refers to it. */
  if (type != &PyList_Type && type != &PyTuple_Type) return 0;
  PyObject *(*item)(PyObject *, ssize_t) = type == &PyList_Type ? PyList_GetItem : PyTuple_GetItem;
  ssize_t length = type == &PyList_Type ? PyList_Size(given) : PyTuple_Size(given);
  if (length != 2 && length != 3) return 0;
  if (length == 3 && (!py_int64(item(given, 1), &buffer->count) || buffer->count <= 0)) return 0;
  PyObject *types = PyTuple_GetItem(mpi, MPI_TYPE_BY_DATATYPE), *datatype = item(given, length - 1);
  return datatype && py_int32(PyDict_GetItemWithError(types, datatype), &buffer->type) &&
         (buffer->array = item(given, 0)) && PyObject_CheckBuffer(buffer->array);
}

/* Reports whether what the caller has named is all of the array, as its own type. Where an operation
 * has a block for each rank, a count is that of one block, and is left to Python. */
static inline int mpi_names_all(const struct mpi_buffer *named, const gompi_buffer *array, int32_t kind) {
  int has_blocks = kind >= GOMPI_ALL_GATHER && kind <= GOMPI_SCATTER;
  return (!named->type || named->type == array->type) &&
         (!named->count || (named->count == array->count && !has_blocks));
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
