"""What an asynchronous call returns."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from gompi import _core
from gompi._errors import AbortedError, ArgumentError, ClosedError, Error, TimedOutError
from gompi._torch import compat, events, futures, streams
from gompi._torch.ordering import InFlight, Postponed, await_all
from gompi._torch.overlap import Use
from gompi._torch.tensors import Staging

_PID = os.getpid()
_writing_back = threading.Lock()  # The caller and a background thread may wait at once.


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
            return _stream_future(stream, self.wait, self._outputs)
        finally:
            streams.give_back(stream)


FINISHED = Work([])  # Blocking calls share it where nobody can ask it for tensors.


@compat.hidden_from_dynamo
class HostWork(Work):
    """A call on host memory. `call` is None while it is postponed, or its batch has not ended."""

    postponed: Postponed | None = None
    _turn: tuple[Receives, tuple[int, int]] | None = None

    def __init__(
        self,
        call: _core.Work | None,
        outputs: list[Tensor],
        in_flight: InFlight,
        staging: Staging | None = None,
        completer: futures.Completer | None = None,
    ) -> None:
        dist.Work.__init__(self)
        self.call = call
        self._outputs = outputs
        self._in_flight = in_flight
        self._staging = staging
        self._completer = completer

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._wait_or_cancel(timeout)
        else:
            (self.call or self._await_start()).wait()
        if self._staging is not None:
            self._release()
        self._in_flight.discard(self)
        return True

    def _wait_or_cancel(self, timeout: timedelta | float) -> None:
        seconds, began = _seconds(timeout), time.monotonic()
        call = self.call or self._await_start(seconds)
        _wait_or_cancel(call, seconds, time.monotonic() - began)

    def _await_start(self, seconds: float | None = None) -> _core.Work:
        if self.postponed:
            self.postponed.wait(seconds)
            if self.postponed.failure:
                raise self.postponed.failure
        if self.call is None:
            raise ArgumentError(
                "gompi: a send or receive cannot be waited for until its batch has ended"
            )
        return self.call

    def write_back_in_turn(self, receives: Receives, key: tuple[int, int]) -> None:
        """Marks a receive into a copy, to be written back after the earlier ones with its key."""
        self._turn = receives, key
        with _writing_back:
            receives.setdefault(key, deque()).append(self)

    def _await_turn(self, receives: Receives, key: tuple[int, int]) -> None:
        """The earlier receives with this peer and tag have been matched before this one."""
        while True:
            with _writing_back:
                first = receives[key][0] if self._turn else self
            if first is self:
                return
            await_all([first])
            first._leave_turn()

    def _leave_turn(self) -> None:
        with _writing_back:
            if self._turn:
                (receives, key), self._turn = self._turn, None
                receives[key].remove(self)
                if not receives[key]:
                    del receives[key]

    def _release(self) -> None:
        if turn := self._turn:
            self._await_turn(*turn)
        with _writing_back:
            if (staging := self._staging) is not None:
                if turn and self.call and staging.device < 0:
                    staging.keep_tail(self.call.count())
                staging.write_back()
                staging.held.clear()
                self._staging = None
        if turn:
            self._leave_turn()

    def is_completed(self) -> bool:
        if self.call is None:
            return bool(self.postponed and self.postponed.failure)
        if not self.call.poll():
            return False
        if (staging := self._staging) is not None and staging.has_copies():
            with contextlib.suppress(Error):  # A failed call has finished too, and wait raises.
                self.wait()
        return True

    def _source_rank(self) -> int:
        call = self.call or self._await_start()
        call.wait()
        return call.source()

    def source_rank(self) -> int:
        return self._source_rank()

    def _complete_later(self, complete: futures.Job) -> None:
        if self._completer is None:  # Sends and receives finish in any order.
            futures.run_in_background(complete)
        else:
            self._completer.complete(self.wait, complete)


Receives = dict[tuple[int, int], deque[HostWork]]


@compat.hidden_from_dynamo
class DeviceTransfer(HostWork):
    """A send or receive on a device. It runs beside all streams until one waits for it."""

    def __init__(self, outputs: list[Tensor], in_flight: InFlight, staging: Staging) -> None:
        super().__init__(None, outputs, in_flight, staging)
        self._device = staging.device
        self._origin = compat.raw_stream(staging.device)
        self._written: torch.cuda.Event | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        call = self.call or self._await_start()
        if timeout:
            self._wait_or_cancel(timeout)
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
        self._in_flight.discard(self)
        return True

    def _make_future(self) -> Future[Any]:
        return self._future_on_new_stream(self._device)


@compat.hidden_from_dynamo
class StreamWork(Work):
    """A collective that has been enqueued on a stream. `held` is the memory that it uses.

    `call` is None if it has finished, as one that also has host tensors does before it returns.
    """

    _entry: tuple[InFlight, streams.Completion] | None = None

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

    def enter(self, in_flight: InFlight, uses: list[Use]) -> None:
        """Lets sends and receives find this call, unless it is captured, as they cannot be."""
        if not torch.cuda.is_current_stream_capturing():
            self._entry = in_flight, streams.Completion(self._done, self._side.device)
            in_flight.add(self._entry[1], uses)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            if self._call:
                _wait_or_cancel(self._call, _seconds(timeout))
            self._done.synchronize()
        stream = streams.current(self._side.device)
        stream.wait_event(self._done)
        if stream.cuda_stream != self._origin:
            streams.reserve(self._held, self._side.stream)
        self._held = []  # Whatever reuses this memory now runs after the call.
        if self._entry:
            self._entry[0].discard(self._entry[1])
        self._raise_failure()
        return True

    def _raise_failure(self) -> None:
        failure = self._group.error()
        if failure and not isinstance(failure, ClosedError):
            raise failure

    def is_completed(self) -> bool:
        return bool(self._done.query())  # type: ignore[no-untyped-call]

    def _make_future(self) -> Future[Any]:
        if self._side.turn != self._turn:  # The future must not wait for later calls.
            return self._future_on_new_stream(self._side.device)
        return _stream_future(self._side.stream, self._raise_failure, self._outputs)

    def __del__(self, getpid: Any = os.getpid, pid: int = _PID) -> None:
        # If nobody has waited, the allocator must wait before it reuses the memory. A forked
        # child cannot use CUDA.
        if self._held and getpid() == pid:
            streams.reserve(self._held, self._side.stream)
            if self._entry:
                self._entry[0].index()  # The index then no longer holds the tensors.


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


def _seconds(timeout: timedelta | float) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def _wait_or_cancel(call: _core.Work, seconds: float, spent: float = 0.0) -> None:
    if not call.wait(seconds - spent):
        call.cancel()
        try:
            call.wait()
        except AbortedError as cancelled:  # Its text says which ranks were missing.
            raise TimedOutError(
                f"gompi: a call had not finished within the {seconds:g} s given to it, and is "
                f"cancelled; to look without cancelling, use is_completed()\n{cancelled}"
            ) from None
