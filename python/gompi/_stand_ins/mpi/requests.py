"""Requests, and their wait and test families. The lower-case forms also give received objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gompi._stand_ins.mpi.constants import ERR_REQUEST, UNDEFINED
from gompi._stand_ins.mpi.errors import wrong
from gompi._stand_ins.mpi.pending import Pending, await_any
from gompi._stand_ins.mpi.status import Status

Requests = Sequence["Request"]
Statuses = list[Status] | None


class Request:
    def __init__(self, request: Request | Pending | None = None) -> None:
        self._pending: Pending | None = (
            request._pending if isinstance(request, Request) else request
        )
        # This starts a persistent request.
        self._begin: Callable[[], Pending] | None = getattr(request, "_begin", None)

    def __bool__(self) -> bool:
        return self._pending is not None or self._begin is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Request):
            return NotImplemented
        return self._pending is other._pending and self._begin is other._begin

    def wait(self, status: Status | None = None) -> Any:
        result = (self._pending or Pending()).finish(status)
        self._pending = None
        return result

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        return (True, self.wait(status)) if self._done() else (False, None)

    def Wait(self, status: Status | None = None) -> bool:
        self.wait(status)
        return True

    def Test(self, status: Status | None = None) -> bool:
        return self.test(status)[0]

    def Get_status(self, status: Status | None = None) -> bool:
        if done := self._done():
            (self._pending or Pending()).finish(status)
        return done

    def Cancel(self) -> None:
        if self._pending:
            self._pending.cancel()

    def Free(self) -> None:
        """What is in flight goes on, and keeps its buffer alive."""
        if self._pending:
            self._pending.release()
        self._pending = self._begin = None

    get_status, cancel, free = Get_status, Cancel, Free

    def _done(self) -> bool:
        return self._pending is None or self._pending.done()

    @classmethod
    def waitall(cls, requests: Requests, statuses: Statuses = None) -> list[Any]:
        if statuses is None:
            return [request.wait() for request in requests]
        statuses.extend(Status() for _ in range(len(requests) - len(statuses)))
        return [request.wait(status) for request, status in zip(requests, statuses, strict=False)]

    @classmethod
    def testall(cls, requests: Requests, statuses: Statuses = None) -> tuple[bool, Any]:
        done = all(request._done() for request in requests)
        return done, cls.waitall(requests, statuses) if done else None

    @classmethod
    def testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool, Any]:
        for index, request in enumerate(requests):
            if request._pending and request._done():
                return index, True, request.wait(status)
        return UNDEFINED, not _active(requests) and Request().Wait(status), None

    @classmethod
    def waitany(cls, requests: Requests, status: Status | None = None) -> tuple[int, Any]:
        await_any(_active(requests))
        index, _, result = cls.testany(requests, status)
        return index, result

    @classmethod
    def testsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[Any, Any]:
        if not _active(requests):
            return None, None
        indices = [i for i, request in enumerate(requests) if request._pending and request._done()]
        return indices, cls.waitall([requests[index] for index in indices], statuses)

    @classmethod
    def waitsome(cls, requests: Requests, statuses: Statuses = None) -> tuple[Any, Any]:
        await_any(_active(requests))
        return cls.testsome(requests, statuses)

    @classmethod
    def Waitall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        cls.waitall(requests, statuses)
        return True

    @classmethod
    def Testall(cls, requests: Requests, statuses: Statuses = None) -> bool:
        return cls.testall(requests, statuses)[0]

    @classmethod
    def Waitany(cls, requests: Requests, status: Status | None = None) -> int:
        return cls.waitany(requests, status)[0]

    @classmethod
    def Testany(cls, requests: Requests, status: Status | None = None) -> tuple[int, bool]:
        return cls.testany(requests, status)[:2]

    @classmethod
    def Waitsome(cls, requests: Requests, statuses: Statuses = None) -> Any:
        return cls.waitsome(requests, statuses)[0]

    @classmethod
    def Testsome(cls, requests: Requests, statuses: Statuses = None) -> Any:
        return cls.testsome(requests, statuses)[0]


class Prequest(Request):
    @classmethod
    def of(cls, begin: Callable[[], Pending]) -> Prequest:
        request = cls()
        request._begin = begin
        return request

    def Start(self) -> None:
        if self._begin is None or self._pending is not None:
            raise wrong(ERR_REQUEST, "Start needs a persistent request that is not active")
        self._pending = self._begin()

    @classmethod
    def Startall(cls, requests: Sequence[Prequest]) -> None:
        for request in requests:
            request.Start()


def _active(requests: Requests) -> list[Pending]:
    return [request._pending for request in requests if request._pending]


REQUEST_NULL = Request()
