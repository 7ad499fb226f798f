"""The collectives whose blocks have counts and displacements. They all move bytes.

gompi's gather and scatter need every count on every rank, and MPI has them on the root alone. The
blocking forms broadcast them first. The others may not wait for that, so they are an all_to_all in
which most blocks are empty.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable

from gompi._stand_ins.mpi.base import Base
from gompi._stand_ins.mpi.buffers import (
    Buffer,
    Spec,
    general,
    in_place,
    joined,
    lengths,
    simple,
    vector,
)
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.requests import Request


class Vectors(Base):
    def Gatherv(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        own, blocks = self._rooted(sendbuf, recvbuf, root)
        counts = self._from_root(blocks, root)
        self._issue(True, "gather", joined([own]), joined(blocks) or None, root=root, counts=counts)

    def Scatterv(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        own, blocks = self._rooted(recvbuf, sendbuf, root)
        whole, counts = joined(blocks) or None, self._from_root(blocks, root)
        if own.nbytes > counts[self.rank]:  # Programs give every rank room for the largest block.
            own = own.cut(0, counts[self.rank] // own.datatype.nbytes)
        self._issue(True, "scatter", whole, joined([own]), root=root, counts=counts)

    def Igatherv(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Request:
        with_root, with_all = self._as_exchange(sendbuf, recvbuf, root)
        return Request(self._exchange(False, with_root, with_all))

    def Iscatterv(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Request:
        with_root, with_all = self._as_exchange(recvbuf, sendbuf, root)
        return Request(self._exchange(False, with_all, with_root))

    def Allgatherv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        self._all_gather_blocks(True, sendbuf, recvbuf)

    def Iallgatherv(self, sendbuf: Spec, recvbuf: Spec) -> Request:
        return Request(self._all_gather_blocks(False, sendbuf, recvbuf))

    def Alltoallv(self, sendbuf: Spec, recvbuf: Spec) -> None:
        self._exchange(True, *self._both(vector, sendbuf, recvbuf))

    def Ialltoallv(self, sendbuf: Spec, recvbuf: Spec) -> Request:
        return Request(self._exchange(False, *self._both(vector, sendbuf, recvbuf)))

    def Alltoallw(self, sendbuf: Spec, recvbuf: Spec) -> None:
        self._exchange(True, *self._both(general, sendbuf, recvbuf))

    def Ialltoallw(self, sendbuf: Spec, recvbuf: Spec) -> Request:
        return Request(self._exchange(False, *self._both(general, sendbuf, recvbuf)))

    def _rooted(self, share: Spec, whole: Spec, root: int) -> tuple[Buffer, list[Buffer]]:
        """This rank's block, and on the root all of them."""
        if not self._is_root(root):
            return simple(share), []
        blocks = vector(whole, self.size)
        return blocks[root] if in_place(share) else simple(share), blocks

    def _from_root(self, blocks: list[Buffer], root: int) -> array[int]:
        counts = array("q", lengths(blocks) or [0] * self.size)
        self._call("broadcast", counts, root=root)
        return counts

    def _as_exchange(
        self, share: Spec, whole: Spec, root: int
    ) -> tuple[list[Buffer], list[Buffer]]:
        own, blocks = self._rooted(share, whole, root)
        with_root, with_all = [own.cut(0, 0)] * self.size, blocks or [own.cut(0, 0)] * self.size
        if blocks and in_place(share):
            with_all[root] = with_root[root]
        else:
            with_root[root] = own
        return with_root, with_all

    def _all_gather_blocks(self, wait: bool, sendbuf: Spec, recvbuf: Spec) -> Pending:
        blocks = vector(recvbuf, self.size)
        own = blocks[self.rank] if in_place(sendbuf) else simple(sendbuf)
        return self._issue(
            wait, "all_gather", joined([own]), joined(blocks), counts=lengths(blocks)
        )

    def _both(
        self, read: Callable[[Spec, int], list[Buffer]], sendbuf: Spec, recvbuf: Spec
    ) -> tuple[list[Buffer], list[Buffer]]:
        incoming = read(recvbuf, self.size)
        return incoming if in_place(sendbuf) else read(sendbuf, self.size), incoming

    def _exchange(self, wait: bool, outgoing: list[Buffer], incoming: list[Buffer]) -> Pending:
        sides = joined(outgoing), joined(incoming)
        return self._issue(
            wait, "all_to_all", *sides, counts=lengths(outgoing), out_counts=lengths(incoming)
        )
