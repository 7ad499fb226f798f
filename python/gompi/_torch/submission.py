"""Turns the tensors of a collective into a call of the core."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gompi import _core, _table
from gompi._core import NONE
from gompi._errors import ArgumentError
from gompi._torch import profiling
from gompi._torch.compat import profiler
from gompi._torch.tensors import Staging, Tensors

# Its arguments are the mode, the stream, and the tensors that must outlive the call.
Submit = Callable[[int, int, list[Tensor] | None], _core.Work | None]


def describe(
    group: _core.Group,
    staging: Staging,
    kind: int,
    source: Tensors | None,
    out: Tensors | None,
    op: int,
    root: int,
    details: dict[str, Any],
) -> Submit:
    """Enters a call's tensors in staging, and gives the function that submits the call."""
    if op == _core.PREMUL_SUM and source is not None and isinstance(details["scale"], Tensor):
        if out is None and use_of_source(group.rank, kind, root)[1]:
            out = source
        details = details.copy()
        source, op = staging.premultiplied(source, details.pop("scale")), _core.SUM
    read, write = use_of_source(group.rank, kind, root) if out is None else (True, False)
    in_buffer = NONE if source is None else staging.buffer(source, read, write)
    out_buffer = NONE if out is None else staging.buffer(out, False, True)
    if type_name := staging.type_name():
        if op:
            raise ArgumentError(f"gompi: cannot reduce torch.{type_name}; convert it first")
        details["type_name"] = type_name
    call = group.call
    if profiler._is_profiler_enabled:
        call = profiling.recorded(group, kind, listed(source), listed(out))

    def submit(mode: int, stream: int, keep: list[Tensor] | None) -> _core.Work | None:
        return call(mode, kind, op, in_buffer, out_buffer, stream, root, keep, **details)

    return submit


def use_of_source(rank: int, kind: int, root: int) -> tuple[bool, bool]:
    """Whether a call with no separate output reads its source, and whether it writes it."""
    operation = _table.OPERATIONS[kind]
    return operation.needs_in[rank == root], operation.writes_in_place[rank == root]


def listed(tensors: Tensors | None) -> list[Tensor]:
    if tensors is None:
        return []
    return tensors if isinstance(tensors, list) else [tensors]
