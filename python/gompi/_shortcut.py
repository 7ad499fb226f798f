"""Puts a built-in function before each method of the array API.

It takes dense host arrays to the library with no Python in between, and passes any other call on
to the method. It learns its parameters from the method's signature. See cabi/python_arrays.c.
"""

from __future__ import annotations

import functools
import inspect
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from gompi import _core, _library
from gompi._submit import NAMES, OPS
from gompi._work import Work

_IN, _OUT, _OP, _RANK, _TAG, _EXTRA = range(6)  # enum role
_ROLES = {"array": _IN, "out": _OUT, "op": _OP, "root": _RANK, "peer": _RANK, "tag": _TAG}


class _Parameters(NamedTuple):
    packed: bytes  # struct method, from op on
    roles: dict[str, int]
    doc: str


def shortcuts(operations: object, group: _core.Group, mode: int) -> dict[str, Callable[..., Any]]:
    """A stand-in for each method that nobody has wrapped or overridden, by name."""
    made = {}
    for kind, name in enumerate(NAMES[1:], 1):
        function = getattr(type(operations), name)
        if getattr(function, "__globals__", {}).get("__name__") != "gompi._operations":
            continue
        packed, roles, doc = _parameters(function)
        method = struct.pack("=Qii", group.handle, mode, kind) + packed
        settle = functools.partial(_settle, mode, kind)
        context = method, roles, OPS, settle, getattr(operations, name)
        made[name] = _library.builtin("gompi_py_array_method", *context, doc=doc)
    return made


@functools.cache
def _parameters(function: Callable[..., Any]) -> _Parameters:
    _, *declared = inspect.signature(function).parameters.values()
    roles = {p.name: _ROLES.get(p.name, _EXTRA) for p in declared}
    defaults = {roles[p.name]: p.default for p in declared if p.default is not p.empty}
    required = sum(1 << roles[p.name] for p in declared if p.default is p.empty)
    positional = bytes(roles[p.name] for p in declared if p.kind is not p.KEYWORD_ONLY)
    op, rank = OPS[defaults.get(_OP)], defaults.get(_RANK, 0)
    packed = struct.pack("=iiBB6s", op, rank, required, len(positional), positional)
    signature = inspect.Signature([p.replace(annotation=p.empty) for p in declared])
    doc = f"{function.__name__}{signature}\n--\n\n{inspect.getdoc(function) or ''}"
    return _Parameters(packed, roles, doc)


def _settle(mode: int, kind: int, result: int, array: Any, out: Any) -> Work | int | None:
    work = _core.settle(result, mode, (_pin(array), _pin(out)))
    if mode == _core.START:
        return Work(work)
    return work.source() if kind == _core.RECV else None


def _pin(arrays: Any) -> object:
    """Keeps arrays alive, and stops them from being resized."""
    if isinstance(arrays, list):
        return [memoryview(array) for array in arrays]
    return None if arrays is None else memoryview(arrays)
