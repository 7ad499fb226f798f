"""Keeps the calls of a group in order where they share memory.

The core runs collectives in order, but it knows nothing of the copies that non-contiguous tensors
need, and it runs sends and receives beside collectives. So a new call looks here for earlier ones
that it depends on. If it may not block, it is postponed until they have finished.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import torch

from gompi import _core, _in_flight
from gompi._errors import Error, TimedOutError
from gompi._memory_index import MemoryIndex
from gompi._torch import futures, overlap
from gompi._torch.interrupted import BorrowedCall
from gompi._torch.overlap import Use

_MOST_NOTED = 4096


class Call(Protocol):
    def poll(self) -> bool: ...

    def wait(self) -> object: ...


class InFlight:
    """Calls that nobody has waited for yet, with the memory that each uses.

    Most calls are waited for before anyone looks here, so addresses are worked out on demand. A
    call's work removes it when it is waited for, and abandons it if it is dropped before that.
    """

    def __init__(self) -> None:
        self.calls: dict[Call, None] = {}
        self._unindexed: dict[Call, list[Use]] = {}
        self._readers: MemoryIndex[Call] = MemoryIndex()
        self._writers: MemoryIndex[Call] = MemoryIndex()
        self._indexing = threading.RLock()  # A finalizer may enter while its thread holds it.
        self._abandoned: deque[Call] = deque()

    def add(self, call: Call, uses: list[Use]) -> None:
        if self._abandoned:
            self._sweep()
        self.calls[call] = None
        self._unindexed[call] = uses

    def abandon(self, call: Call) -> None:
        """Has later calls remove one that nobody may wait for, once it has finished."""
        self._abandoned.append(call)

    def _sweep(self) -> None:
        """Stops at the second call still in flight, so that many of them do not slow a new one."""
        in_flight = 0
        with contextlib.suppress(IndexError):  # Another thread has taken the last one.
            while self._abandoned and in_flight < 2:
                call = self._abandoned.popleft()
                if call not in self.calls or call.poll():
                    self.discard(call)
                else:
                    self._abandoned.append(call)
                    in_flight += 1

    def discard(self, call: Call) -> None:
        if self._unindexed.pop(call, None) is not None:
            self.calls.pop(call, None)
            return
        with self._indexing:
            self.calls.pop(call, None)
            self._readers.discard(call)
            self._writers.discard(call)

    def index(self) -> None:
        """Replaces the tensors of the calls by their addresses."""
        with self._indexing:
            for call in list(self._unindexed):
                if (uses := self._unindexed.pop(call, None)) is not None:
                    spans = overlap.spans(uses)
                    self._readers.add(call, (s.footprint for s in spans if not s.written))
                    self._writers.add(call, (s.footprint for s in spans if s.written))

    def conflicts(self, uses: list[Use]) -> list[Call]:
        """The unfinished calls that write what a new call uses, or use what it writes."""
        if self._abandoned:
            self._sweep()
        if not self.calls:
            return []
        self.index()
        found: dict[Call, None] = {}
        for footprint, written in overlap.spans(uses):
            for index in (self._writers, self._readers) if written else (self._writers,):
                found.update(dict.fromkeys(index.overlapping(footprint)))
        return [call for call in found if not call.poll()]

    def clear(self) -> None:
        self._abandoned.clear()
        for call in list(self.calls):
            self.discard(call)


class HostCollectives(InFlight):
    """Also knows the calls of the fast path, which only note their handles, to save time.

    The core keeps the tensors of such a call under its handle for as long as they may be in use.
    """

    def __init__(self, group: _core.Group) -> None:
        super().__init__()
        self._group = group
        self.noted: deque[tuple[int, bool]] = deque()

    def note(self, handle: int, writes: bool) -> None:
        noted = self.noted
        while noted and noted[0][0] not in _in_flight.kept:
            noted.popleft()
        noted.append((handle, writes))
        if len(noted) > _MOST_NOTED:  # The program holds on to a work that it never waits for.
            self.enter_noted()

    def enter_noted(self) -> None:
        while self.noted:
            handle, writes = self.noted.popleft()
            kept: Any = _in_flight.kept.get(handle)
            if kept is not None:
                call = BorrowedCall(self._group, [handle])
                in_place = not isinstance(kept, tuple)
                self.add(
                    call, [(kept, writes)] if in_place else [(kept[0], False), (kept[1], True)]
                )
                self.abandon(call)

    def conflicts(self, uses: list[Use]) -> list[Call]:
        self.enter_noted()
        return super().conflicts(uses)


def await_all(calls: list[Call]) -> None:
    """Waits for calls. Their failures are left to their own works, and to the group, to raise."""
    for call in calls:
        with contextlib.suppress(Error):
            call.wait()


class Postponed:
    """The start of an asynchronous call that must wait for earlier calls."""

    def __init__(self, group: _core.Group, earlier: list[Call], start: Callable[[], None]) -> None:
        self._group = group
        self._job: tuple[list[Call], Callable[[], None]] | None = earlier, start
        self._tried = threading.Event()
        self.failure: Exception | None = None

    def run(self) -> None:
        assert self._job is not None
        (earlier, start), self._job = self._job, None
        try:
            await_all(earlier)
            with torch.inference_mode():  # The call's copies may have been made in that mode.
                start()
        except Exception as error:
            # The caller has gone on as if the call had been accepted, and may never wait for it.
            self._group.abort(f"a call that waited for an earlier one could not start: {error}")
            self.failure = self._group.error() or error
        finally:
            self._tried.set()

    def wait(self, seconds: float | None = None) -> None:
        """Waits until the call has started, or has failed to."""
        try:
            tried = self._tried.wait(seconds)
        except KeyboardInterrupt:
            self._group.abort("it was interrupted")
            raise
        if not tried:
            self._group.abort("the time given to a call ran out")
            raise TimedOutError(
                f"gompi: after the {seconds:g} s given to it, a call still waited for an earlier "
                "call on the same memory, and is cancelled; to look without cancelling, use "
                "is_completed()"
            )


class Backlog:
    """Postponed calls, which a thread starts in order. The thread lives only while any are left."""

    def __init__(self, group: _core.Group) -> None:
        self.queue: deque[Postponed] = deque()
        self._group = group
        self._lock = threading.Lock()

    def add(self, earlier: list[Call], start: Callable[[], None]) -> Postponed:
        call = Postponed(self._group, earlier, start)
        with self._lock:
            self.queue.append(call)
            unserved = len(self.queue) == 1
        if unserved:
            futures.run_in_background(self._serve)
        return call

    def _serve(self) -> None:
        while True:
            self.queue[0].run()
            with self._lock:
                self.queue.popleft()
                if not self.queue:
                    return

    def drain(self) -> None:
        """Waits until every call so far has started."""
        for call in list(self.queue):
            call.wait()


class Order:
    """The calls in flight on one group."""

    def __init__(self, group: _core.Group) -> None:
        self.host_collectives = HostCollectives(group)
        self.device_collectives = InFlight()
        self.transfers = InFlight()

    def clear(self) -> None:
        for calls in (self.host_collectives, self.device_collectives, self.transfers):
            calls.clear()
