"""Sends and receives of pickled objects."""

from __future__ import annotations

import warnings
from numbers import Integral
from typing import Any

from gompi._stand_ins.mpi import process
from gompi._stand_ins.mpi.buffers import simple
from gompi._stand_ins.mpi.constants import ANY_SOURCE, ANY_TAG, PROC_NULL
from gompi._stand_ins.mpi.pending import Pending
from gompi._stand_ins.mpi.pickling import pickle
from gompi._stand_ins.mpi.probes import Probes
from gompi._stand_ins.mpi.requests import Request
from gompi._stand_ins.mpi.status import Status

_IRECV_BYTES = 32768  # This is mpi4py's default for rc.irecv_bufsz.


class ObjectTransfers(Probes):
    def send(self, obj: object, dest: int, tag: int = 0) -> None:
        self.Send(pickle.dumps(obj), dest, tag)

    def ssend(self, obj: object, dest: int, tag: int = 0) -> None:
        self.Ssend(pickle.dumps(obj), dest, tag)

    def bsend(self, obj: object, dest: int, tag: int = 0) -> None:
        self.Bsend(pickle.dumps(obj), dest, tag)

    def isend(self, obj: object, dest: int, tag: int = 0) -> Request:
        return self.Isend(pickle.dumps(obj), dest, tag)

    def issend(self, obj: object, dest: int, tag: int = 0) -> Request:
        return self.Issend(pickle.dumps(obj), dest, tag)

    def ibsend(self, obj: object, dest: int, tag: int = 0) -> Request:
        return self.Ibsend(pickle.dumps(obj), dest, tag)

    def recv(
        self,
        buf: Any = None,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        if buf is not None:
            warnings.warn("gompi: recv needs no buffer, and ignores it", UserWarning, stacklevel=2)
        found = self._probe(source, tag, status, wait=True, claim=True)
        assert found is not None and found.claim is not None
        data = bytearray(found.nbytes)
        self.Recv(data, found.source, found.claim)
        return pickle.loads(data)

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """As in mpi4py, the message must fit in buf, which is a buffer or a number of bytes."""
        if source == PROC_NULL:
            return Request(Pending(source=PROC_NULL))
        if buf is None or isinstance(buf, Integral):
            nbytes = process.option("irecv_bufsz", _IRECV_BYTES) if buf is None else buf
            buf = bytearray(int(nbytes))
        data = memoryview(buf).cast("B")
        pending = self._receive(simple(data), source, tag)
        receive = pending.works[0]
        pending.then = lambda: pickle.loads(data[: receive.count])
        return Request(pending)

    def sendrecv(
        self,
        sendobj: object,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:
        sending = self.isend(sendobj, dest, sendtag)
        received = self.recv(recvbuf, source, recvtag, status)
        sending.wait()
        return received
