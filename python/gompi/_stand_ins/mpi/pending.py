"""The operation that a request stands for."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gompi
from gompi._stand_ins.mpi.constants import ANY_SOURCE
from gompi._stand_ins.mpi.errors import translated
from gompi._stand_ins.mpi.status import Status, describe
from gompi._stand_ins.mpi.unawaited import freed_sends

_SPIN_SECONDS, _LONGEST_NAP = 200e-6, 1e-3
_cancelling = threading.RLock()  # A signal handler may cancel too.


@dataclass(slots=True)
class Pending:
    works: Sequence[gompi.Work] = ()
    group: gompi.Group | None = None
    """A group whose communicator is freed closes once nothing refers to it."""
    then: Callable[[], Any] | None = None
    """It runs once when the works have finished, and gives the result."""
    element_bytes: int = 0
    """If the first work is a receive, this is the width of its elements."""
    source: int = ANY_SOURCE
    """It is what the status says if there is no receive."""
    cancelled: bool = False
    result: Any = None
    sender_left: bool = False
    """No message can come. MPI keeps such a receive pending, so only a wait is an error."""

    def done(self) -> bool:
        try:
            return all(work.wait(0) for work in self.works)
        except gompi.Error as error:
            if self._was_cancelled():
                return True
            if not self._notice_sender_left(error):
                raise translated(error) from None
            return False

    def finish(self, status: Status | None) -> Any:
        try:
            for work in self.works:
                work.wait()
        except gompi.Error as error:
            if not self._was_cancelled():
                raise translated(error) from None
        if status is not None and self.element_bytes:
            receive = self.works[0]
            describe(status, receive.source, receive.tag, receive.count * self.element_bytes)
        else:
            describe(status, self.source, cancelled=self.cancelled)
        if then := self.then:
            self.then = None
            self.result = then()
        return self.result

    def cancel(self) -> None:
        """Only a receive that no message has matched can be cancelled. MPI lets any other go on."""
        with _cancelling:
            if self._only_receives() and self._withdraw():
                self.works, self.then, self.element_bytes, self.cancelled = (), None, 0, True

    def release(self) -> None:
        """The program will not wait. A receive, which comes first, is not awaited at exit."""
        for work in self.works[bool(self.element_bytes) :]:
            freed_sends.add(work)

    def _only_receives(self) -> bool:
        return bool(self.element_bytes) and len(self.works) == 1

    def _withdraw(self) -> bool:
        try:
            if self.works[0].withdraw():
                return True
            self.works[0].done()
        except gompi.Error as error:
            return self._notice_sender_left(error)
        return False

    def _was_cancelled(self) -> bool:
        """A thread that waits may wake before the one that cancels has said so."""
        with _cancelling:
            return self.cancelled

    def _notice_sender_left(self, error: gompi.Error) -> bool:
        """A rank that dies fails the whole group. One that closes it ends only such receives."""
        if not self.sender_left and isinstance(error, gompi.PeerLostError) and self.group:
            self.sender_left = self._only_receives() and "error" not in self.group.status()
        return self.sender_left


def await_any(operations: Sequence[Pending]) -> None:
    """gompi waits for one work at a time, so this polls, with naps that lengthen."""
    began = time.monotonic()
    while operations and not any(operation.done() for operation in operations):
        if len(operations) == 1 or all(operation.sender_left for operation in operations):
            operations[0].finish(None)
        elif (waited := time.monotonic() - began) < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, _LONGEST_NAP))
