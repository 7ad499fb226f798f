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

_IN, _OUT, _OP, _RANK, _TAG, _EXTRA = range(6)  # These match enum role.
_ROLES = {"array": _IN, "out": _OUT, "op": _OP, "root": _RANK, "peer": _RANK, "tag": _TAG}


class _Parameters(NamedTuple):
    packed: bytes  # The fields of struct method, from op on.
    positions: int
    roles: dict[str, int]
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
        packed, positions, roles, doc = _parameters(function)
        method = struct.pack("=Qii", group.handle, mode, kind) + packed
        settle = functools.partial(_settle, kind, copy_backs)
        in_python = functools.partial(_in_python, getattr(operations, name), positions)
        context = (
            *(BUFFER_TYPES, prefers_buffer),
            *(method, mode, roles, OPS, copy_backs.unwritten, settle, in_python),
        )
        made[name] = _library.builtin("gompi_py_array_method", *context, doc=doc)
    return made


@functools.cache
def _parameters(function: Callable[..., Any]) -> _Parameters:
    _, *declared = inspect.signature(function).parameters.values()
    roles = {p.name: _ROLES.get(p.name, _EXTRA) for p in declared}
    defaults = {roles[p.name]: p.default for p in declared if p.default is not p.empty}
    required = sum(1 << roles[p.name] for p in declared if p.default is p.empty)
    positional = bytes(roles[p.name] for p in declared if p.kind is not p.KEYWORD_ONLY)
    op, rank = OPS.get(defaults.get(_OP, ""), 0), defaults.get(_RANK, 0)
    packed = struct.pack("=iiBB6s", op, rank, required, len(positional), positional)
    signature = inspect.Signature([p.replace(annotation=p.empty) for p in declared])
    doc = f"{function.__name__}{signature}\n--\n\n{inspect.getdoc(function) or ''}"
    return _Parameters(packed, len(positional), roles, doc)


def _in_python(method: Callable[..., Any], positions: int, /, *arguments: Any, **named: Any) -> Any:
    if len(arguments) > positions:
        _arguments.refuse_extra_positions(method, len(arguments))
    return method(*arguments, **named)


def _settle(kind: int, copy_backs: CopyBacks, result: int, mode: int, keep: object) -> Any:
    work = _core.settle(result, mode, keep)
    if mode == _core.START:
        return Work(work, None, copy_backs)
    return work.source() if kind == _table.RECV else None
