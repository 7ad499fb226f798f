"""The collectives that move buffers in equal blocks."""

from __future__ import annotations

from gompi._stand_ins.mpi.base import Base
from gompi._stand_ins.mpi.buffers import Spec, in_place, simple
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.requests import Request


class Collectives(Base):
    def Barrier(self) -> None:
        self._call("barrier")

    def Ibarrier(self) -> Request:
        return Request(self._issue(False, "barrier"))

    def Bcast(self, buf: Spec, root: int = 0) -> None:
        self._broadcast(True, buf, root)

    def Ibcast(self, buf: Spec, root: int = 0) -> Request:
        return Request(self._broadcast(False, buf, root))

    def Gather(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        self._gather(True, sendbuf, recvbuf, root)

    def Igather(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Request:
        return Request(self._gather(False, sendbuf, recvbuf, root))

    def Scatter(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> None:
        self._scatter(True, sendbuf, recvbuf, root)

    def Iscatter(self, sendbuf: Spec, recvbuf: Spec, root: int = 0) -> Request:
        return Request(self._scatter(False, sendbuf, recvbuf, root))

    def Allgather(self, sendbuf: Spec, recvbuf: Spec) -> None:
        self._all_gather(True, sendbuf, recvbuf)

    def Iallgather(self, sendbuf: Spec, recvbuf: Spec) -> Request:
        return Request(self._all_gather(False, sendbuf, recvbuf))

    def Alltoall(self, sendbuf: Spec, recvbuf: Spec) -> None:
        self._all_to_all(True, sendbuf, recvbuf)

    def Ialltoall(self, sendbuf: Spec, recvbuf: Spec) -> Request:
        return Request(self._all_to_all(False, sendbuf, recvbuf))

    def _broadcast(self, wait: bool, buf: Spec, root: int) -> Pending:
        self._is_root(root)
        return self._issue(wait, "broadcast", simple(buf).parts(), root=root)

    def _gather(self, wait: bool, sendbuf: Spec, recvbuf: Spec, root: int) -> Pending:
        if not self._is_root(root):
            return self._issue(wait, "gather", simple(sendbuf).parts(), root=root)
        whole = simple(recvbuf, self.size)
        own = whole.block(root, self.size) if in_place(sendbuf) else simple(sendbuf)
        return self._issue(wait, "gather", own.parts(), whole.parts(), root=root)

    def _scatter(self, wait: bool, sendbuf: Spec, recvbuf: Spec, root: int) -> Pending:
        if not self._is_root(root):
            return self._issue(wait, "scatter", None, simple(recvbuf).parts(), root=root)
        whole = simple(sendbuf, self.size)
        own = whole.block(root, self.size) if in_place(recvbuf) else simple(recvbuf)
        return self._issue(wait, "scatter", whole.parts(), own.parts(), root=root)

    def _all_gather(self, wait: bool, sendbuf: Spec, recvbuf: Spec) -> Pending:
        whole = simple(recvbuf, self.size)
        own = whole.block(self.rank, self.size) if in_place(sendbuf) else simple(sendbuf)
        return self._issue(wait, "all_gather", own.parts(), whole.parts())

    def _all_to_all(self, wait: bool, sendbuf: Spec, recvbuf: Spec) -> Pending:
        out = simple(recvbuf, self.size).parts()
        array = out if in_place(sendbuf) else simple(sendbuf, self.size).parts()
        return self._issue(wait, "all_to_all", array, out)
