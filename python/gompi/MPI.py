"""mpi4py's interface, on gompi: `from gompi import MPI`. As there, importing it joins the job.

docs/from-mpi4py.md says what it has and lacks.
"""

from typing import Any

from gompi._stand_ins.mpi import operators, predefined, process, refused
from gompi._stand_ins.mpi.communicators import COMM_NULL, COMM_SELF, COMM_WORLD, Comm, Intracomm
from gompi._stand_ins.mpi.constants import *
from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._stand_ins.mpi.environment import (
    Alloc_mem,
    Attach_buffer,
    Detach_buffer,
    Finalize,
    Free_mem,
    Get_library_version,
    Get_processor_name,
    Get_version,
    Init,
    Init_thread,
    Is_finalized,
    Is_initialized,
    Is_thread_main,
    Query_thread,
    Wtick,
    Wtime,
    get_vendor,
)
from gompi._stand_ins.mpi.errors import MPIException as Exception
from gompi._stand_ins.mpi.grids import Cartcomm, Compute_dims, Topocomm
from gompi._stand_ins.mpi.operators import Op
from gompi._stand_ins.mpi.pickling import Pickle, pickle
from gompi._stand_ins.mpi.probes import MESSAGE_NO_PROC, MESSAGE_NULL, Message
from gompi._stand_ins.mpi.rank_groups import GROUP_EMPTY, Group
from gompi._stand_ins.mpi.requests import REQUEST_NULL, Prequest, Request
from gompi._stand_ins.mpi.status import Status

globals().update(predefined.NAMED, **operators.NAMED, **refused.module_members())
_typedict = predefined.TypeDict
buffer = memory = memoryview


def __getattr__(name: str) -> Any:
    if name == "__pyx_capi__":
        raise AttributeError(
            "gompi: the stand-in for mpi4py has no C API, so it cannot serve a compiled module "
            "that calls MPI itself, such as petsc4py or parallel h5py"
        )
    raise AttributeError(f"gompi: the stand-in for mpi4py has no MPI.{name}")


if process.option("initialize", True):
    Init()
