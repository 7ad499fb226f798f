"""What an asynchronous call returns."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from gompi import _core
from gompi._errors import AbortedError, Error, TimedOutError
from gompi._torch import compat, futures, streams


@compat.hidden_from_dynamo
class Work(dist.Work):
    """A call that has finished, and the base of those in flight."""

    _future: Future[Any] | None = None

    def __init__(self, outputs: list[Tensor]) -> None:
        dist.Work.__init__(self)
        self._outputs = outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout of zero, which is what C++ passes, means the group's own."""
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> Any:
        try:
            if self.is_completed():
                self.wait()
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[Any]:
        if self._future is None:
            self._future = self._make_future()
        return self._future

    def _make_future(self) -> Future[Any]:
        future, complete = futures.promise(self.result)
        if self.is_completed():
            complete()
        else:
            self._complete_later(complete)
        return future

    def _complete_later(self, complete: futures.Job) -> None:
        futures.run_in_background(complete)

    def _future_on_new_stream(self, device: int) -> Future[Any]:
        stream = streams.borrow(device)
        try:
            return stream_future(stream, self.wait, self._outputs)
        finally:
            streams.give_back(stream)


FINISHED = Work([])  # Blocking calls share it where nobody can ask it for tensors.


@compat.hidden_from_dynamo
class Works(Work):
    """Several calls that torch sees as one."""

    def __init__(self, works: list[Work], outputs: list[Tensor] | None = None) -> None:
        super().__init__(outputs or [tensor for work in works for tensor in work._outputs])
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        for work in self._works:
            work.wait(timeout)
        return True

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def _make_future(self) -> Future[Any]:
        if self._outputs and self._outputs[0].is_cuda:
            return self._future_on_new_stream(self._outputs[0].get_device())
        return super()._make_future()


def stream_future(
    stream: torch.cuda.Stream, wait: futures.Job, outputs: list[Tensor]
) -> Future[Any]:
    """Gives a complete future. Its wait makes a stream wait for what this one holds now."""
    with torch.cuda.stream(stream):
        try:
            wait()
        except Error:
            failed, complete = futures.promise(wait)
            complete()
            return failed
        future: Future[Any] = Future(devices=[stream.device])
        future.set_result(outputs)
        return future


def in_seconds(timeout: timedelta | float) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def wait_or_cancel(call: _core.Work, seconds: float, spent: float = 0.0) -> None:
    if not call.wait(seconds - spent):
        call.cancel()
        try:
            call.wait()
        except AbortedError as cancelled:  # Its text says which ranks were missing.
            raise TimedOutError(
                f"gompi: a call had not finished within the {seconds:g} s given to it, and is "
                f"cancelled; to look without cancelling, use is_completed()\n{cancelled}"
            ) from None
