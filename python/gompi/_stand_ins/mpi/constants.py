"""MPI's named values. Programs cannot rely on the numbers, which differ between MPIs."""

import enum

import gompi

ANY_SOURCE = gompi.ANY_RANK
ANY_TAG = gompi.ANY_TAG
PROC_NULL = -3
ROOT = -4
UNDEFINED = -32766

THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE = range(4)
IDENT, CONGRUENT, SIMILAR, UNEQUAL = range(4)
CART, GRAPH, DIST_GRAPH = range(1, 4)
ORDER_C, ORDER_F = range(2)
ORDER_FORTRAN = ORDER_F
COMM_TYPE_SHARED = 1
TAG_UB, WTIME_IS_GLOBAL, UNIVERSE_SIZE, APPNUM = range(1, 5)
BSEND_OVERHEAD = 64
MAX_PROCESSOR_NAME = 256

# Programs choose features by this, and the stand-in lacks most of what version 4 adds.
VERSION, SUBVERSION = 3, 1

SUCCESS, ERR_BUFFER, ERR_COUNT, ERR_TYPE, ERR_TAG, ERR_COMM, ERR_RANK, ERR_REQUEST = range(8)
ERR_ROOT, ERR_GROUP, ERR_OP, ERR_TOPOLOGY, ERR_DIMS, ERR_ARG, ERR_UNKNOWN = range(8, 15)
ERR_TRUNCATE, ERR_OTHER, ERR_INTERN, ERR_PROC_ABORTED = range(15, 19)


class Mark(enum.Enum):
    """The values that mean something only by being themselves."""

    IN_PLACE = enum.auto()
    BOTTOM = enum.auto()
    INFO_NULL = enum.auto()
    ERRORS_RETURN = enum.auto()
    ERRORS_ARE_FATAL = enum.auto()


IN_PLACE, BOTTOM, INFO_NULL, ERRORS_RETURN, ERRORS_ARE_FATAL = Mark
