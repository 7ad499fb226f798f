"""Probes, and the messages that matched probes set aside."""

from __future__ import annotations

from typing import Any

import gompi
from gompi._stand_ins.mpi.buffers import Spec
from gompi._stand_ins.mpi.constants import ANY_SOURCE, ANY_TAG, ERR_REQUEST, PROC_NULL
from gompi._stand_ins.mpi.errors import wrong
from gompi._stand_ins.mpi.pickling import pickle
from gompi._stand_ins.mpi.requests import Request
from gompi._stand_ins.mpi.status import Status, describe
from gompi._stand_ins.mpi.transfers import Transfers

_FROM_NOBODY = gompi.Message(PROC_NULL, ANY_TAG, 0, ANY_TAG)


class Probes(Transfers):
    def Probe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        return self._probe(source, tag, status, wait=True, claim=False) is not None

    def Iprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        return self._probe(source, tag, status, wait=False, claim=False) is not None

    def Mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        return Message(self._retained(), self._probe(source, tag, status, wait=True, claim=True))

    def Improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        found = self._probe(source, tag, status, wait=False, claim=True)
        return found and Message(self._retained(), found)

    probe, iprobe, mprobe, improbe = Probe, Iprobe, Mprobe, Improbe

    def _probe(
        self, source: int, tag: int, status: Status | None, *, wait: bool, claim: bool
    ) -> gompi.Message | None:
        found: gompi.Message | None = _FROM_NOBODY
        if source != PROC_NULL:
            found = self._call("probe", source, tag=tag, wait=wait, claim=claim)
        if found:
            describe(status, found.source, found.tag, found.nbytes)
        return found


class Message:
    def __init__(self, comm: Probes | None = None, found: gompi.Message | None = None) -> None:
        self._comm, self._found = comm, found

    def __bool__(self) -> bool:
        return self._found is not None

    def __eq__(self, other: object) -> bool:
        return self._found is other._found if isinstance(other, Message) else NotImplemented

    @classmethod
    def Probe(cls, comm: Probes, *arguments: Any, **named: Any) -> Message:
        return comm.Mprobe(*arguments, **named)

    @classmethod
    def Iprobe(cls, comm: Probes, *arguments: Any, **named: Any) -> Message | None:
        return comm.Improbe(*arguments, **named)

    probe, iprobe = Probe, Iprobe

    def Irecv(self, buf: Spec) -> Request:
        if self._comm is None or self._found is None or self._found.claim is None:
            raise wrong(ERR_REQUEST, "the message is null, or has been received")
        request = self._comm.Irecv(buf, self._found.source, self._found.claim)
        if self is not MESSAGE_NO_PROC:
            self._comm = self._found = None
        return request

    def Recv(self, buf: Spec, status: Status | None = None) -> None:
        self.Irecv(buf).Wait(status)

    def irecv(self) -> Request:
        data = bytearray(self._found.nbytes if self._found else 0)
        request = self.Irecv(data)
        assert request._pending is not None
        request._pending.then = lambda: pickle.loads(data)
        return request

    def recv(self, status: Status | None = None) -> Any:
        return self.irecv().wait(status)


MESSAGE_NULL, MESSAGE_NO_PROC = Message(), Message(Probes(), _FROM_NOBODY)
