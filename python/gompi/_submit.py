"""Takes an operation of the array API to the library, on arrays of any kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gompi import _core
from gompi._core import ALL_REDUCE, ALL_TO_ALL, BROADCAST, GATHER, RECV, REDUCE, SCATTER, SEND
from gompi._errors import ArgumentError
from gompi._operand import Operand, scaled
from gompi._streams import follow
from gompi._work import Work

OPS = {
    None: 0,
    "sum": _core.SUM,
    "product": _core.PRODUCT,
    "min": _core.MIN,
    "max": _core.MAX,
    "avg": _core.AVG,
    "band": _core.BAND,
    "bor": _core.BOR,
    "bxor": _core.BXOR,
}
NAMES = (
    *("", "barrier", "all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter"),
    *("all_to_all", "gather", "scatter", "send", "recv"),
)


class Submitter:
    """Submits in one mode. An operation gives a Work if the mode is START, and else None.

    A blocking receive gives its source instead. rank is the root or the peer.
    """

    __slots__ = ("_group", "_mode", "_stream")

    def __init__(self, group: _core.Group, mode: int, stream: int | None) -> None:
        self._group, self._mode = group, mode
        self._stream = stream  # of a reserved VCI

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
        operator = self._operator(kind, op, scale)
        source, target, written = self._operands(kind, operator != 0, rank, array, out)
        views = [view for view in target.views + source.views if view.size]
        on_device = bool(views) and all(view.on_device for view in views)

        # The call runs on one stream, after whatever produced each of its arrays.
        streams = list(dict.fromkeys(view.stream or 0 for view in views if view.on_device))
        stream = self._stream if self._stream is not None else streams[0] if streams else 0
        for earlier in streams:
            follow(stream, earlier)

        # A library frees memory in the order of its own stream. For any other, and for copies,
        # a work has to keep the arrays alive.
        self_ordered = not written.copies and all(view.stream == stream for view in views)
        blocking, transfer = self._mode != _core.START, kind in (SEND, RECV)
        unit = source.unit or target.unit
        if unit > 1 and kind == ALL_TO_ALL and in_counts is None:
            self._check_whole_blocks(source)
        try:
            work = self._group.call(
                _core.START if on_device and not self_ordered else self._mode,
                kind,
                operator,
                source.buffer(),
                target.buffer(),
                stream,
                0 if transfer else rank,
                views,
                scale=1.0 if scale is None else scale,
                peer=rank if transfer else 0,
                tag=tag,
                in_counts=scaled(in_counts, unit),
                out_counts=scaled(out_counts, unit),
                type_name=(source.views or target.views)[0].type_name if unit else "",
            )
        except ArgumentError as reason:
            if unit > 1:
                reason.args = (f"{reason} (gompi counts this type in bytes, {unit} an element)",)
            raise

        if on_device and work and (blocking or not transfer):
            for later in streams if self._stream is None else [stream]:
                if transfer or later != stream:
                    work.order(later)
            written.put_back(work, then=stream)
        if not blocking:
            assert work is not None
            return Work(work, written)
        written.put_back(None)
        if kind == RECV and rank == _core.ANY_RANK:
            assert work is not None
            work.wait()
            return work.source()
        return rank if kind == RECV else None

    def _check_whole_blocks(self, source: Operand) -> None:
        """The library sees only bytes, and would cut through an element."""
        count, ranks = sum(view.size for view in source.views), self._group.size
        if count % ranks:
            raise self._complaint(ALL_TO_ALL, f"{count} elements are not {ranks} equal blocks")

    def _operator(self, kind: int, op: str | None, scale: float | None) -> int:
        if op not in OPS:
            names = ", ".join(repr(name) for name in OPS if name)
            raise self._complaint(kind, f"op is {op!r}, which is none of {names}")
        if scale is not None and op != "sum":
            raise self._complaint(kind, f"scale goes with op 'sum', not {op!r}")
        return OPS[op] if scale is None else _core.PREMUL_SUM

    def _operands(
        self, kind: int, reduced: bool, root: int, array: Any, out: Any
    ) -> tuple[Operand, Operand, Operand]:
        """The input, the output, and whichever of them gets the result."""
        in_place = out is None and kind in (ALL_REDUCE, REDUCE, BROADCAST, ALL_TO_ALL)
        if self._group.rank == root:
            overwritten = in_place and kind != BROADCAST
        else:
            overwritten = in_place and kind != REDUCE
            if kind in (REDUCE, GATHER):
                out = None
            elif kind == SCATTER or (kind == BROADCAST and not in_place):
                array = None
        side = "array"
        try:
            source = Operand(array, written=overwritten, reduced=reduced)
            side = "output"
            target = Operand(out, written=True, reduced=reduced)
        except ArgumentError as reason:
            raise self._complaint(kind, f"cannot use the {side}: {reason}") from reason.__cause__
        if source.views and target.views and source.views[0].type_name != target.views[0].type_name:
            raise self._complaint(kind, "the array and the output have different types")
        return source, target, source if in_place else target

    def _complaint(self, kind: int, text: str) -> ArgumentError:
        return ArgumentError(f"gompi: {NAMES[kind]} on rank {self._group.rank}: {text}")
