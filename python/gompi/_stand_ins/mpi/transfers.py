"""Sends and receives of buffers."""

from __future__ import annotations

from functools import partial

from gompi._stand_ins.mpi import process
from gompi._stand_ins.mpi.base import Base
from gompi._stand_ins.mpi.buffers import Buffer, Spec, simple
from gompi._stand_ins.mpi.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.requests import Prequest, Request
from gompi._stand_ins.mpi.status import Status
from gompi._stand_ins.mpi.unawaited import buffered_sends

# MPI's modes of sending. A ready send is a standard one.
STANDARD, SYNCHRONOUS, BUFFERED = "send", "sync_send", "buffered"


def _for_peer(spec: Spec, peer: int) -> Buffer | None:
    return None if peer == PROC_NULL else simple(spec)


class Transfers(Base):
    def Send(self, buf: Spec, dest: int, tag: int = 0) -> None:
        self._send(True, STANDARD, _for_peer(buf, dest), dest, tag)

    def Ssend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        self._send(True, SYNCHRONOUS, _for_peer(buf, dest), dest, tag)

    def Bsend(self, buf: Spec, dest: int, tag: int = 0) -> None:
        self._send(True, BUFFERED, _for_peer(buf, dest), dest, tag)

    def Isend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request(self._send(False, STANDARD, _for_peer(buf, dest), dest, tag))

    def Issend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request(self._send(False, SYNCHRONOUS, _for_peer(buf, dest), dest, tag))

    def Ibsend(self, buf: Spec, dest: int, tag: int = 0) -> Request:
        return Request(self._send(False, BUFFERED, _for_peer(buf, dest), dest, tag))

    def Send_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return self._persistent_send(STANDARD, buf, dest, tag)

    def Ssend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return self._persistent_send(SYNCHRONOUS, buf, dest, tag)

    def Bsend_init(self, buf: Spec, dest: int, tag: int = 0) -> Prequest:
        return self._persistent_send(BUFFERED, buf, dest, tag)

    Rsend, Irsend, Rsend_init = Send, Isend, Send_init

    def Recv(
        self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> None:
        self.Irecv(buf, source, tag).wait(status)

    def Irecv(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        return Request(self._receive(_for_peer(buf, source), source, tag))

    def Recv_init(self, buf: Spec, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        return Prequest.of(partial(self._retained()._receive, _for_peer(buf, source), source, tag))

    def Sendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        receiving = self.Irecv(recvbuf, source, recvtag)
        try:
            self.Send(sendbuf, dest, sendtag)
        except BaseException:
            receiving.Cancel()  # It would take a later call's message.
            raise
        receiving.wait(status)

    def Isendrecv(
        self,
        sendbuf: Spec,
        dest: int,
        sendtag: int = 0,
        recvbuf: Spec = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        incoming = _for_peer(recvbuf, source)
        sending = self._send(False, STANDARD, _for_peer(sendbuf, dest), dest, sendtag)
        pending = self._receive(incoming, source, recvtag)
        pending.works, pending.group = [*pending.works, *sending.works], self._group
        return Request(pending)

    def Sendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        self.Isendrecv_replace(buf, dest, sendtag, source, recvtag).Wait(status)

    def Isendrecv_replace(
        self,
        buf: Spec,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        copy = None if dest == PROC_NULL else process.packed(simple(buf))[0]
        return self.Isendrecv(copy, dest, sendtag, buf, source, recvtag)

    def _persistent_send(self, mode: str, buf: Spec, dest: int, tag: int) -> Prequest:
        send = self._retained()._send
        return Prequest.of(partial(send, False, mode, _for_peer(buf, dest), dest, tag))

    def _send(self, wait: bool, mode: str, buffer: Buffer | None, dest: int, tag: int) -> Pending:
        if buffer is None:
            return Pending()
        if mode != BUFFERED:
            return self._issue(wait, mode, buffer.parts(), dest, tag=tag)
        copy = process.packed(buffer)[0]
        buffered_sends.add(*self._issue(False, STANDARD, copy, dest, tag=tag).works)
        return Pending()

    def _receive(self, buffer: Buffer | None, source: int, tag: int) -> Pending:
        if buffer is None:
            return Pending(source=PROC_NULL)
        pending = self._issue(False, "recv", buffer.parts(), source, tag=tag)
        pending.element_bytes = buffer.datatype.element_bytes
        return pending
