"""Gives a communicator the array API's fast path in C, under mpi4py's names and signatures.

It takes calls on the whole of dense host arrays, as their own types (cabi/python_mpi.h).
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
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.requests import Request
from gompi._submit import OPS

_KINDS = {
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
NAMES = [*_KINDS, *(f"I{name.lower()}" for name in _KINDS)]
_ROLES = {"sendbuf": IN, "recvbuf": OUT, "op": OP, "tag": TAG}
_ROLES |= dict.fromkeys(("root", "dest", "source"), RANK)
_OPERATORS = {op: OPS[op.native] for op in operators.NAMED.values() if op.native}
_TYPES = {datatype: datatype.type for datatype in predefined.NAMED.values() if datatype.type}


def fast_methods(comm_class: type, slow: object, group: gompi.Group, mode: int) -> dict[str, Any]:
    """Gives the replacement of each method of one mode that comm_class has not overridden, by name.

    They pass what they decline to the communicator slow.
    """
    made, mpi = {}, (IN_PLACE, _TYPES, group.rank)
    for blocking_name, kind in _KINDS.items():
        name = blocking_name if mode == _core.BLOCK else f"I{blocking_name.lower()}"
        if (function := getattr(comm_class, name)) is getattr(type(slow), name):
            settle = _finish if mode == _core.BLOCK else functools.partial(_request, group, kind)
            made[name] = fast_method(
                *(group._group, mode, kind, _parameters(function, kind), group._copy_backs),
                *(settle, getattr(slow, name), mpi),
            )
    return made


@functools.cache
def _parameters(function: Callable[..., Any], kind: int) -> Parameters:
    return parameters_of(
        function, {**_ROLES, "buf": OUT if kind == _table.RECV else IN}, _OPERATORS
    )


def _finish(result: int, _type: int, keep: object) -> None:
    try:
        _core.settle(result, _core.BLOCK, keep)
    except gompi.Error as error:
        raise translated(error) from None


def _request(group: gompi.Group, kind: int, result: int, out_type: int, keep: object) -> Request:
    try:
        work = gompi.Work(_core.settle(result, _core.START, keep), None, group._copy_backs)
    except gompi.Error as error:
        raise translated(error) from None
    element_bytes = predefined.BY_TYPE[out_type].nbytes if kind == _table.RECV else 0
    return Request(Pending([work], group, None, element_bytes))
