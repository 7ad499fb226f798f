"""The operation that a request stands for."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gompi
from gompi._stand_ins.mpi.constants import ANY_SOURCE
from gompi._stand_ins.mpi.errors import translated
from gompi._stand_ins.mpi.status import Status, describe

_SPIN_SECONDS, _LONGEST_NAP = 200e-6, 1e-3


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

    def done(self) -> bool:
        try:
            return all(work.wait(0) for work in self.works)
        except gompi.Error as error:
            raise translated(error) from None

    def finish(self, status: Status | None) -> Any:
        try:
            for work in self.works:
                work.wait()
        except gompi.Error as error:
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
        if self.element_bytes and len(self.works) == 1 and self.works[0].withdraw():
            self.works, self.then, self.element_bytes, self.cancelled = (), None, 0, True


def await_any(operations: Sequence[Pending]) -> None:
    """gompi waits for one work at a time, so this polls, with naps that lengthen."""
    if len(operations) == 1:
        operations[0].finish(None)
        return
    began = time.monotonic()
    while operations and not any(operation.done() for operation in operations):
        if (waited := time.monotonic() - began) < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 8, _LONGEST_NAP))
