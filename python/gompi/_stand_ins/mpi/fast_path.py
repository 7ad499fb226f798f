"""Gives a communicator the array API's fast path in C, under mpi4py's names and signatures.

It takes blocking calls on dense host arrays, alone or as [array, datatype] (cabi/python_mpi.h).
Any other call goes on to the method that is written in Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gompi
from gompi import _core, _table
from gompi._fast_path import IN, OP, OUT, RANK, TAG, Parameters, fast_method, parameters_of
from gompi._stand_ins.mpi import operators, predefined
from gompi._stand_ins.mpi.constants import IN_PLACE
from gompi._stand_ins.mpi.errors import translated
from gompi._submit import OPS

KINDS = {
    "Barrier": _table.BARRIER,
    "Bcast": _table.BROADCAST,
    "Allreduce": _table.ALL_REDUCE,
    "Reduce": _table.REDUCE,
    "Reduce_scatter_block": _table.REDUCE_SCATTER,
    "Scan": _table.SCAN,
    "Exscan": _table.EXCLUSIVE_SCAN,
    "Allgather": _table.ALL_GATHER,
    "Gather": _table.GATHER,
    "Scatter": _table.SCATTER,
    "Alltoall": _table.ALL_TO_ALL,
    "Send": _table.SEND,
    "Ssend": _table.SYNC_SEND,
    "Recv": _table.RECV,
}
_ROLES = {"sendbuf": IN, "recvbuf": OUT, "op": OP, "tag": TAG}
_ROLES |= dict.fromkeys(("root", "dest", "source"), RANK)
_OPERATORS = {op: OPS[op.native] for op in operators.NAMED.values() if op.native}
_TYPES = {datatype: datatype.type for datatype in predefined.NAMED.values() if datatype.type}


def fast_methods(comm: object, group: gompi.Group) -> dict[str, Callable[..., Any]]:
    """Gives the replacement of each method that no subclass has overridden, by name."""
    made, mpi = {}, (IN_PLACE, _TYPES, group.rank)
    for name, kind in KINDS.items():
        function = getattr(type(comm), name)
        if getattr(function, "__globals__", {}).get("__package__") == __package__:
            parameters, in_python = _parameters(function, kind), getattr(comm, name)
            made[name] = fast_method(
                *(group._group, _core.BLOCK, kind, parameters, group._copy_backs),
                *(_settle, in_python, mpi),
            )
    return made


@functools.cache
def _parameters(function: Callable[..., Any], kind: int) -> Parameters:
    return parameters_of(
        function, {**_ROLES, "buf": OUT if kind == _table.RECV else IN}, _OPERATORS
    )


def _settle(result: int, mode: int, keep: object) -> None:
    try:
        _core.settle(result, mode, keep)
    except gompi.Error as error:
        raise translated(error) from None
