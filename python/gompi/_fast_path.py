"""Replaces each method of the array API with a built-in function from cabi/python_arrays.c.

That function submits calls on dense host arrays without running any Python, and passes every other
call on to the method. Its parameters are taken from the method's signature.
"""

from __future__ import annotations

import functools
import inspect
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from gompi import _arguments, _core, _library, _table
from gompi._order import CopyBacks
from gompi._protocols import BUFFER_TYPES, prefers_buffer
from gompi._submit import OPS
from gompi._table import OPERATIONS
from gompi._work import Work

IN, OUT, OP, RANK, TAG, EXTRA = range(6)  # These match enum role.
_ROLES = {"array": IN, "out": OUT, "op": OP, "root": RANK, "peer": RANK, "tag": TAG}


class Parameters(NamedTuple):
    packed: bytes  # The fields of struct method, from op on.
    positions: int
    roles: dict[str, int]
    operators: dict[Any, int]
    doc: str


def fast_methods(
    operations: object, group: _core.Group, mode: int, copy_backs: CopyBacks
) -> dict[str, Callable[..., Any]]:
    """Gives the replacement of each method that nobody has wrapped or overridden, by name."""
    made = {}
    for kind, (name, *_) in OPERATIONS.items():
        function = getattr(type(operations), name, None)
        if getattr(function, "__globals__", {}).get("__name__") != "gompi._operations":
            continue
        parameters = _own_parameters(function)
        settle = functools.partial(_settle, kind, copy_backs)
        in_python = functools.partial(_in_python, getattr(operations, name), parameters.positions)
        made[name] = fast_method(group, mode, kind, parameters, copy_backs, settle, in_python)
    return made


def fast_method(
    group: _core.Group,
    mode: int,
    kind: int,
    parameters: Parameters,
    copy_backs: CopyBacks,
    settle: Callable[..., Any],
    in_python: Callable[..., Any],
    mpi: tuple[object, ...] | None = None,
) -> Callable[..., Any]:
    """settle gets any result but 0, and in_python any call that C declines."""
    method = struct.pack("=Qii", group.handle, mode, kind) + parameters.packed
    context = (
        *(BUFFER_TYPES, prefers_buffer),
        *(method, mode, parameters.roles, parameters.operators, copy_backs.unwritten),
        *(settle, in_python, mpi),
    )
    return _library.builtin("gompi_py_array_method", *context, doc=parameters.doc)


@functools.cache
def _own_parameters(function: Callable[..., Any]) -> Parameters:
    return parameters_of(function, _ROLES, OPS)


def parameters_of(
    function: Callable[..., Any], role_by_name: dict[str, int], operators: dict[Any, int]
) -> Parameters:
    _, *declared = inspect.signature(function).parameters.values()
    roles = {p.name: role_by_name.get(p.name, EXTRA) for p in declared}
    defaults = {roles[p.name]: p.default for p in declared if p.default is not p.empty}
    required = sum(1 << roles[p.name] for p in declared if p.default is p.empty)
    positional = bytes(roles[p.name] for p in declared if p.kind is not p.KEYWORD_ONLY)
    numbers = operators.get(defaults.get(OP), 0), defaults.get(RANK, 0), defaults.get(TAG, 0)
    packed = struct.pack("=iiiBB6s", *numbers, required, len(positional), positional)
    signature = inspect.Signature([p.replace(annotation=p.empty) for p in declared])
    doc = f"{function.__name__}{signature}\n--\n\n{inspect.getdoc(function) or ''}"
    return Parameters(packed, len(positional), roles, operators, doc)


def _in_python(method: Callable[..., Any], positions: int, /, *arguments: Any, **named: Any) -> Any:
    if len(arguments) > positions:
        _arguments.refuse_extra_positions(method, len(arguments))
    return method(*arguments, **named)


def _settle(kind: int, copy_backs: CopyBacks, result: int, mode: int, keep: object) -> Any:
    work = _core.settle(result, mode, keep)
    if mode == _core.START:
        return Work(work, None, copy_backs)
    return work.source() if kind == _table.RECV else None
