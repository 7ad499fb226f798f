"""Takes an operation of the array API to the library, on arrays of any kind."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gompi import _arguments, _core
from gompi._errors import ArgumentError
from gompi._operand import Operand
from gompi._order import CopyBacks, HostCollective, await_writers
from gompi._streams import follow
from gompi._table import (
    ALL_TO_ALL,
    BROADCAST,
    OPERATIONS,
    RECV,
)
from gompi._view import View
from gompi._work import Work

OPS = {
    "sum": _core.SUM,
    "product": _core.PRODUCT,
    "min": _core.MIN,
    "max": _core.MAX,
    "avg": _core.AVG,
    "band": _core.BAND,
    "bor": _core.BOR,
    "bxor": _core.BXOR,
}


class Submitter:
    """Submits in one mode. An operation gives a Work if the mode is START, and else None.

    A blocking receive gives its source instead. rank is the root or the peer.
    """

    __slots__ = ("_copy_backs", "_group", "_mode", "_prefixes", "_stream")

    def __init__(
        self, group: _core.Group, mode: int, stream: int | None, copy_backs: CopyBacks
    ) -> None:
        self._group, self._mode, self._copy_backs = group, mode, copy_backs
        self._stream = stream  # Only a reserved VCI has one.
        self._prefixes = {
            kind: f"gompi: {o.name} on rank {group.rank}: " for kind, o in OPERATIONS.items()
        }

    def submit(
        self,
        kind: int,
        op: str | None,
        rank: int,
        tag: int,
        array: Any,
        out: Any,
        *,
        scale: float | None = None,
        in_counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
    ) -> Any:
        operation = OPERATIONS[kind]
        prefix, transfer = self._prefixes[kind], operation.transfer
        operator = self._operator(kind, op, scale) if operation.reduces else 0
        rank = _arguments.integer("peer" if transfer else "root", rank, prefix=prefix)
        tag = _arguments.integer("tag", tag, prefix=prefix)
        scale = 1.0 if scale is None else _arguments.real("scale", scale, prefix=prefix)
        if self._copy_backs.unwritten:
            self._copy_backs.finish_completed()
        interruptions: list[Exception] = []
        source, target, written = self._operands(kind, rank, array, out, interruptions)
        views = [view for view in target.views + source.views if view.size]
        on_device = bool(views) and all(view.on_device for view in views)
        unit = source.unit or target.unit
        if unit > 1 and kind == ALL_TO_ALL and in_counts is None:
            self._check_whole_blocks(source)
        if in_counts is not None:
            in_counts = self._counts(kind, "counts", in_counts, unit)
        if out_counts is not None:
            name = "out_counts" if kind == ALL_TO_ALL else "counts"
            out_counts = self._counts(kind, name, out_counts, unit)

        # The call runs on one stream, after whatever produced each of its arrays.
        streams = list(dict.fromkeys(view.stream or 0 for view in views if view.on_device))
        stream = self._stream if self._stream is not None else streams[0] if streams else 0
        for earlier in streams:
            follow(stream, earlier)

        # An array's library frees memory in the order of its own stream. For a call on any other
        # stream, and for copies, a work has to keep the arrays alive.
        mode = _core.START if interruptions else self._mode
        blocking = mode != _core.START
        if on_device and (written.copies or any(view.stream != stream for view in views)):
            mode = _core.START
        elif blocking and written.copies:
            mode = _core.TRY  # The wait is below, where an interruption can be handled.
        keep = views if transfer or on_device else HostCollective(views, written.views)
        work = None
        try:
            work = self._group.call(
                mode,
                kind,
                operator,
                source.buffer(),
                target.buffer(),
                stream,
                0 if transfer else rank,
                keep,
                scale=scale,
                peer=rank if transfer else 0,
                tag=tag,
                in_counts=in_counts,
                out_counts=out_counts,
                type_name=(source.views or target.views)[0].type_name if unit else "",
            )
            if work and mode == _core.TRY:
                work.wait()
        except ArgumentError as reason:
            if unit > 1:
                reason.args = (f"{reason} (gompi counts this type in bytes, {unit} an element)",)
            raise
        except BaseException:
            if mode == _core.TRY:
                self._copy_backs.after_interruption(work, keep, written, collective=not transfer)
            raise

        if on_device and work and (blocking or not transfer):
            for later in streams if self._stream is None else [stream]:
                if transfer or later != stream:
                    work.order(later)
            written.put_back(work, then=stream)
        if not blocking:
            assert work is not None
            if written.copies and not transfer:
                self._copy_backs.add(work, written, collective=True)
            if interruptions:
                raise interruptions[0]
            return Work(work, written, self._copy_backs)
        written.put_back(None)
        if self._copy_backs.unwritten:
            self._copy_backs.finish_completed()
        if kind == RECV and rank == _core.ANY_RANK:
            assert work is not None
            work.wait()
            return work.source()
        return rank if kind == RECV else None

    def _check_whole_blocks(self, source: Operand) -> None:
        """The library sees only bytes, and would cut through an element."""
        count, ranks = sum(view.size for view in source.views), self._group.size
        if count % ranks:
            raise self._error(ALL_TO_ALL, f"{count} elements are not {ranks} equal blocks")

    def _operator(self, kind: int, op: object, scale: float | None) -> int:
        operator = OPS.get(op.strip().lower()) if isinstance(op, str) else None
        if operator is None:
            names = ", ".join(map(repr, OPS))
            hint = "" if isinstance(op, str) else "; the other arguments go by keyword, as in out=y"
            raise self._error(kind, f"op is {_arguments.shown(op)}, which is none of {names}{hint}")
        if scale is not None and operator != _core.SUM:
            raise self._error(kind, f"scale goes with op 'sum', not {op!r}")
        return operator if scale is None else _core.PREMUL_SUM

    def _counts(self, kind: int, name: str, counts: object, unit: int) -> list[int]:
        """Converts counts of the arrays' elements into counts of gompi's."""
        if not (numbers := _arguments.integers(name, counts, 64, self._prefixes[kind])):
            raise self._error(kind, f"{name} is empty; it needs a number for each rank")
        return [number * unit for number in numbers]

    def _operands(
        self, kind: int, root: int, array: Any, out: Any, interruptions: list[Exception]
    ) -> tuple[Operand, Operand, Operand]:
        """The input, the output, and whichever of them gets the result."""
        operation, is_root = OPERATIONS[kind], self._group.rank == root
        in_place = out is None and operation.in_place
        uses_array = in_place or operation.needs_in[is_root]
        uses_out = operation.needs_out[is_root] and not in_place
        overwritten = in_place and operation.writes_in_place[is_root]
        array, out = array if uses_array else None, out if uses_out else None
        if kind == BROADCAST and array is None and out is not None:
            uses_array = False  # The root then sends out.
        if (uses_array and array is None) or (uses_out and out is None):
            name = "array" if uses_array and array is None else "out"
            raise self._error(kind, f"{name} is missing: this rank needs an array there, not None")
        ordered = partial(self._follow_earlier_collectives, interruptions)
        prepare = _leave_unordered if operation.transfer else ordered
        name = "array"
        try:
            source = Operand(array, prepare, written=overwritten, reduced=operation.reduces)
            name = "out"
            target = Operand(out, prepare, written=True, reduced=operation.reduces)
        except ArgumentError as reason:
            raise self._error(kind, f"cannot use {name}: {reason}") from reason.__cause__
        if source.views and target.views and source.views[0].type_name != target.views[0].type_name:
            raise self._error(kind, "array and out have different types")
        return source, target, source if in_place else target

    def _follow_earlier_collectives(
        self, interruptions: list[Exception], view: View, copied: bool
    ) -> None:
        if self._copy_backs.unwritten:
            self._copy_backs.finish_overlapping(view, interruptions)
        if copied:
            await_writers(view, interruptions)
            if view.on_device and self._stream is not None:
                follow(view.stream or 0, self._stream)

    def _error(self, kind: int, text: str) -> ArgumentError:
        return ArgumentError(self._prefixes[kind] + text)


def _leave_unordered(view: View, copied: bool) -> None:
    """Sends and receives have no order with respect to collectives."""
