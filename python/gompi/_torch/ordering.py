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
from typing import Protocol

import torch

from gompi import _core
from gompi._errors import Error, TimedOutError
from gompi._torch import futures, overlap
from gompi._torch.overlap import Span, Use


class Call(Protocol):
    def is_completed(self) -> bool: ...

    def wait(self) -> object: ...


class InFlight:
    """Calls that nobody has waited for yet, with the memory that each uses.

    Most calls are waited for before anyone looks here, so addresses are worked out on demand.
    """

    def __init__(self, fewest_to_sweep: int = 4) -> None:
        self.calls: dict[Call, list[Span]] = {}
        self._unindexed: dict[Call, list[Use]] = {}
        self._by_storage: dict[int, dict[Call, list[Span]]] = {}
        self._indexing = threading.RLock()  # A finalizer may enter while its thread holds it.
        self._sweep_at = self._fewest_to_sweep = fewest_to_sweep

    def add(self, call: Call, uses: list[Use]) -> None:
        if len(self.calls) >= self._sweep_at:
            for finished in [each for each in list(self.calls) if each.is_completed()]:
                self.discard(finished)
            self._sweep_at = max(self._fewest_to_sweep, 2 * len(self.calls))
        self.calls[call] = []
        self._unindexed[call] = uses

    def discard(self, call: Call) -> None:
        if self._unindexed.pop(call, None) is not None:
            self.calls.pop(call, None)
            return
        with self._indexing:
            for storage in {span.storage for span in self.calls.pop(call, ())}:
                del self._by_storage[storage][call]
                if not self._by_storage[storage]:
                    del self._by_storage[storage]

    def index(self) -> None:
        """Replaces the tensors of the calls by their addresses."""
        with self._indexing:
            for call in list(self._unindexed):
                if (uses := self._unindexed.pop(call, None)) is not None:
                    self.calls[call] = overlap.spans(uses)
                    for span in self.calls[call]:
                        self._by_storage.setdefault(span.storage, {}).setdefault(call, [])
                        self._by_storage[span.storage][call].append(span)

    def conflicts(self, uses: list[Use]) -> list[Call]:
        """The unfinished calls that write what a new call uses, or use what it writes."""
        if not self.calls:
            return []
        self.index()
        found = {
            call: None
            for span in overlap.spans(uses)
            for call, theirs in list(self._by_storage.get(span.storage, {}).items())
            if any(map(span.conflicts_with, theirs))
        }
        return [call for call in found if not call.is_completed()]

    def clear(self) -> None:
        for call in list(self.calls):
            self.discard(call)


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

    def __init__(self) -> None:
        self.host_collectives = InFlight()
        self.device_collectives = InFlight(fewest_to_sweep=64)  # These hold on to no memory.
        self.transfers = InFlight()

    def clear(self) -> None:
        for calls in (self.host_collectives, self.device_collectives, self.transfers):
            calls.clear()
