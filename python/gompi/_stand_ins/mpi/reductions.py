"""The reductions of buffers.

Where gompi lacks the operator or the type, a rank collects the contributions to its result in host
memory and folds them in rank order itself.
"""

from __future__ import annotations

import functools
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from gompi._stand_ins.mpi import process
from gompi._stand_ins.mpi.base import Base
from gompi._stand_ins.mpi.buffers import Buffer, Spec, in_place, per_rank, scratch, simple
from gompi._stand_ins.mpi.operators import SUM, Op, check_alike
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.predefined import BYTE
from gompi._stand_ins.mpi.requests import Request

Counts = Sequence[int] | None


class Reductions(Base):
    def Allreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        self._reduce_for_all(True, "all_reduce", self.size, sendbuf, recvbuf, op)

    def Iallreduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        return Request(self._reduce_for_all(False, "all_reduce", self.size, sendbuf, recvbuf, op))

    def Scan(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        self._reduce_for_all(True, "scan", self.rank + 1, sendbuf, recvbuf, op)

    def Iscan(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        return Request(self._reduce_for_all(False, "scan", self.rank + 1, sendbuf, recvbuf, op))

    def Exscan(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        self._reduce_for_all(True, "exclusive_scan", self.rank, sendbuf, recvbuf, op)

    def Iexscan(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        name = "exclusive_scan"
        return Request(self._reduce_for_all(False, name, self.rank, sendbuf, recvbuf, op))

    def Reduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0) -> None:
        self._reduce(True, sendbuf, recvbuf, op, root)

    def Ireduce(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM, root: int = 0) -> Request:
        return Request(self._reduce(False, sendbuf, recvbuf, op, root))

    def Reduce_scatter(
        self, sendbuf: Spec, recvbuf: Spec, recvcounts: Counts = None, op: Op = SUM
    ) -> None:
        self._reduce_scatter(True, sendbuf, recvbuf, self._shares(sendbuf, recvbuf, recvcounts), op)

    def Ireduce_scatter(
        self, sendbuf: Spec, recvbuf: Spec, recvcounts: Counts = None, op: Op = SUM
    ) -> Request:
        counts = self._shares(sendbuf, recvbuf, recvcounts)
        return Request(self._reduce_scatter(False, sendbuf, recvbuf, counts, op))

    def Reduce_scatter_block(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> None:
        self._reduce_scatter(True, sendbuf, recvbuf, None, op)

    def Ireduce_scatter_block(self, sendbuf: Spec, recvbuf: Spec, op: Op = SUM) -> Request:
        return Request(self._reduce_scatter(False, sendbuf, recvbuf, None, op))

    def _reduce_for_all(
        self, wait: bool, name: str, contributors: int, sendbuf: Spec, recvbuf: Spec, op: Op
    ) -> Pending:
        target = simple(sendbuf if recvbuf is None and not contributors else recvbuf)
        source = target if in_place(sendbuf) else simple(sendbuf)
        check_alike(source, target)
        if native := _checked(op).native_for(target.datatype):
            return self._issue(wait, name, source.parts(), native, out=target.parts())
        inbox, fold = self._inbox(op, target, contributors)
        return self._issue(wait, "all_gather", source.parts(BYTE), inbox, then=fold)

    def _reduce(self, wait: bool, sendbuf: Spec, recvbuf: Spec, op: Op, root: int) -> Pending:
        source = simple(recvbuf if in_place(sendbuf) else sendbuf)
        target = None
        if self._is_root(root):
            check_alike(source, target := source if in_place(sendbuf) else simple(recvbuf))
        if native := _checked(op).native_for(source.datatype):
            out = target and target.parts()
            return self._issue(wait, "reduce", source.parts(), native, root=root, out=out)
        inbox, fold = self._inbox(op, target or source.cut(0, 0), self.size if target else 0)
        return self._issue(wait, "gather", source.parts(BYTE), inbox, root=root, then=fold)

    def _shares(self, sendbuf: Spec, recvbuf: Spec, given: Counts) -> list[int]:
        if given is not None:
            return per_rank("recvcounts", given, self.size)
        if in_place(sendbuf):
            raise ValueError("gompi: Reduce_scatter in place needs recvcounts")
        counts = array("q", [0] * self.size)
        self._call("all_gather", array("q", [simple(recvbuf).items]), counts)
        return list(counts)

    def _reduce_scatter(
        self, wait: bool, sendbuf: Spec, recvbuf: Spec, counts: list[int] | None, op: Op
    ) -> Pending:
        source = simple(recvbuf if in_place(sendbuf) else sendbuf, 1 if counts else self.size)
        counts = counts or [source.items // self.size] * self.size
        target = source.cut(0, counts[self.rank]) if in_place(sendbuf) else simple(recvbuf)
        check_alike(source.cut(0, counts[self.rank]), target)
        nbytes = [count * source.datatype.nbytes for count in counts]
        if not (native := _checked(op).native_for(source.datatype)):
            inbox, fold = self._inbox(op, target, self.size)
            cuts: dict[str, Any] = {"counts": nbytes, "out_counts": [target.nbytes] * self.size}
            return self._issue(wait, "all_to_all", source.parts(BYTE), inbox, then=fold, **cuts)
        out, then = target, None
        if in_place(sendbuf) and any(counts[: self.rank]):
            # MPI puts the result at the start of the buffer, which is another rank's block.
            out = scratch(target.nbytes)[1]
            then = functools.partial(process.copy, out, target)
        sides = source.parts(), out.parts(source.datatype)
        elements = [n // source.datatype.element_bytes for n in nbytes]
        uneven = elements if len(set(elements)) > 1 else None
        return self._issue(wait, "reduce_scatter", *sides, native, counts=uneven, then=then)

    def _inbox(
        self, op: Op, target: Buffer, contributors: int
    ) -> tuple[bytearray, Callable[[], None]]:
        """Room for a block from each rank, and a function that folds the first ones into target."""
        combine, nbytes = op.fold_for(target.datatype), target.nbytes
        data, inbox = scratch(self.size * nbytes)

        def fold() -> None:
            blocks = [memoryview(data)[i * nbytes :][:nbytes] for i in range(contributors)]
            if blocks and nbytes:
                for lower, upper in itertools.pairwise(blocks):
                    combine(lower, upper, target.datatype)
                process.copy(inbox.cut((contributors - 1) * nbytes, nbytes), target)

        return data, fold


def _checked(op: object) -> Op:
    if not isinstance(op, Op):
        raise TypeError(f"gompi: op must be an MPI.Op, not {op!r}; MPI.Op.Create makes one")
    return op
