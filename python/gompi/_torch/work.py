"""What an asynchronous call returns."""

from __future__ import annotations

import contextlib
import os
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from gompi import _core
from gompi._errors import AbortedError, ArgumentError, ClosedError, Error, TimedOutError
from gompi._torch import compat, events, futures, streams
from gompi._torch.tensors import Staging

_PID = os.getpid()
_writing_back = threading.Lock()  # the caller and a future's thread may wait at once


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
        futures.run_apart(complete)

    def _future_on_new_stream(self, device: int) -> Future[Any]:
        stream = streams.borrow(device)
        try:
            return _stream_future(stream, self.wait, self._outputs)
        finally:
            streams.give_back(stream)


FINISHED = Work([])  # what every blocking call returns: torch only waits on it


@compat.hidden_from_dynamo
class HostWork(Work):
    """A call on host memory. `call` is None while its batch is still being collected."""

    def __init__(
        self,
        call: _core.Work | None,
        outputs: list[Tensor],
        staging: Staging | None = None,
        completer: futures.Completer | None = None,
    ) -> None:
        dist.Work.__init__(self)
        self.call = call
        self._outputs = outputs
        self._staging = staging
        self._completer = completer

    def wait(self, timeout: timedelta | None = None) -> bool:
        call = self.call or _not_started()
        if timeout:
            _wait_or_cancel(call, timeout)
        else:
            call.wait()
        if self._staging is not None:
            self._release()
        return True

    def _release(self) -> None:
        with _writing_back:
            if self._staging is not None:
                self._staging.write_back()
                self._staging.held.clear()
                self._staging = None

    def is_completed(self) -> bool:
        if self.call is None or not self.call.poll():
            return False
        if self._staging is not None and self._staging.has_copies():
            with contextlib.suppress(Error):  # finished all the same, and wait raises it again
                self.wait()
        return True

    def _source_rank(self) -> int:
        call = self.call or _not_started()
        call.wait()
        return call.source()

    def source_rank(self) -> int:
        return self._source_rank()

    def _complete_later(self, complete: futures.Job) -> None:
        if self._completer is None:  # sends and receives finish in any order
            futures.run_apart(complete)
        else:
            self._completer.complete(self.wait, complete)


@compat.hidden_from_dynamo
class DeviceTransfer(HostWork):
    """A send or receive on a device. It runs beside all streams until one waits for it."""

    def __init__(self, outputs: list[Tensor], staging: Staging) -> None:
        super().__init__(None, outputs, staging)
        self._device = staging.device
        self._origin = compat.raw_stream(staging.device)
        self._written: torch.cuda.Event | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        call = self.call or _not_started()
        if timeout:
            _wait_or_cancel(call, timeout)
        stream = streams.current(self._device)
        call.order(stream.cuda_stream)
        if staging := self._staging:
            if stream.cuda_stream != self._origin:
                streams.reserve(staging.held, stream)
            copies = staging.has_copies()
            self._release()
            self._written = events.record(stream) if copies else None
        elif self._written is not None:
            stream.wait_event(self._written)
        return True

    def _make_future(self) -> Future[Any]:
        return self._future_on_new_stream(self._device)


@compat.hidden_from_dynamo
class StreamWork(Work):
    """A collective that has been enqueued on a stream. `held` is the memory that it uses.

    `call` is None if it has finished, as one that also has host tensors does before it returns.
    """

    def __init__(
        self,
        group: _core.Group,
        call: _core.Work | None,
        side: streams.Side,
        outputs: list[Tensor],
        held: list[Tensor],
    ) -> None:
        dist.Work.__init__(self)
        self._group, self._call = group, call
        self._side, self._turn, self._origin = side, side.turn, side.origin
        self._outputs = outputs
        self._held = held
        self._done = events.record(side.stream)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            if self._call:
                _wait_or_cancel(self._call, timeout)
            self._done.synchronize()
        stream = streams.current(self._side.device)
        stream.wait_event(self._done)
        if stream.cuda_stream != self._origin:
            streams.reserve(self._held, self._side.stream)
        self._held = []  # whatever reuses this memory is now behind the call
        self._raise_failure()
        return True

    def _raise_failure(self) -> None:
        failure = self._group.error()
        if failure and not isinstance(failure, ClosedError):
            raise failure

    def is_completed(self) -> bool:
        return bool(self._done.query())  # type: ignore[no-untyped-call]

    def _make_future(self) -> Future[Any]:
        if self._side.turn != self._turn:  # the future must not wait for later calls
            return self._future_on_new_stream(self._side.device)
        return _stream_future(self._side.stream, self._raise_failure, self._outputs)

    def __del__(self, getpid: Any = os.getpid, pid: int = _PID) -> None:
        # Nobody waited, so the allocator must. A forked child cannot use CUDA.
        if self._held and getpid() == pid:
            streams.reserve(self._held, self._side.stream)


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


def _stream_future(
    stream: torch.cuda.Stream, wait: futures.Job, outputs: list[Tensor]
) -> Future[Any]:
    """A future that is complete at once. Its wait puts a stream behind this one, as it is now."""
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


def _not_started() -> _core.Work:
    raise ArgumentError("gompi: a send or receive cannot be waited for until its batch has ended")


def _wait_or_cancel(call: _core.Work, timeout: timedelta | float) -> None:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not call.wait(seconds):
        call.cancel()
        try:
            call.wait()
        except AbortedError as cancelled:  # which says who was missing
            raise TimedOutError(
                f"gompi: a call had not finished within the {seconds:g} s given to it, and is "
                f"cancelled; to look without cancelling, use is_completed()\n{cancelled}"
            ) from None
