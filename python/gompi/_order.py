"""Makes collectives take effect in order when some of their arrays go through dense copies.

The library keeps calls in order, but a copy is made when its call is issued and is copied back
later. A call therefore waits for an earlier one if a copy on either side involves the same memory.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gompi import _core, _in_flight, _library
from gompi._errors import Error
from gompi._footprint import Footprint
from gompi._memory_index import MemoryIndex
from gompi._operand import Operand
from gompi._view import View


class HostCollective(NamedTuple):
    """What a collective that the host waits for keeps alive while it is in flight."""

    views: list[View]
    written: list[View]


def _await_earlier(handle: int, interruptions: list[Exception]) -> None:
    """Waits for an earlier call. If that has failed, the next call on its group says so.

    The peers make the later call even if a signal handler raises meanwhile, so this rank must make
    it too. The handler's exception is kept in interruptions, to be raised after that.
    """
    while True:
        try:
            _in_flight.wait(handle)
            return
        except Exception as interruption:
            interruptions.append(interruption)


class _Writers:
    """The memory that the collectives in flight write to.

    It catches up with `_in_flight.kept` when it is asked, so dense calls pay nothing for it.
    """

    def __init__(self) -> None:
        self._index: MemoryIndex[int] = MemoryIndex()
        self._seen: set[int] = set()
        self._lock = threading.RLock()

    def overlapping(self, footprint: Footprint) -> list[int]:
        with self._lock:
            if len(self._seen) > 2 * len(_in_flight.kept):
                for handle in self._seen.difference(_in_flight.kept):
                    self._seen.discard(handle)
                    self._index.discard(handle)
            for handle in reversed(self._unseen()):
                self._index.add(handle, _written_by(_in_flight.kept.get(handle)))
                self._seen.add(handle)
            return self._index.overlapping(footprint)

    def finished(self, handle: int) -> None:
        self._index.discard(handle)

    def _unseen(self) -> list[int]:
        """Gives the handles that are new since the last search, the newest first."""
        while True:
            with contextlib.suppress(RuntimeError):  # Another thread has started or ended a call.
                newest_first = reversed(_in_flight.kept)
                return list(itertools.takewhile(lambda h: h not in self._seen, newest_first))


_writers = _Writers()


def await_writers(view: View, interruptions: list[Exception]) -> None:
    """Waits for the collectives in flight that write to an array which is about to be copied."""
    if not _in_flight.kept:
        return
    for handle in _writers.overlapping(Footprint.of(view)):
        if handle in _in_flight.kept:
            _await_earlier(handle, interruptions)
        _writers.finished(handle)


def _written_by(keep: object) -> Iterable[Footprint]:
    if isinstance(keep, HostCollective):
        return map(Footprint.of, keep.written)
    return (Footprint(start, start + size, size) for start, size in _written_memory()(keep))


@functools.cache
def _written_memory() -> Callable[..., Any]:
    return _library.builtin("gompi_py_written_memory")


class _Unwritten(NamedTuple):
    work: _core.Work
    operand: Operand
    collective: bool


class CopyBacks:
    """The calls of one group whose results are still to be copied into strided arrays."""

    def __init__(self) -> None:
        # Receives come first, and then collectives in order. The fast path in C declines unless
        # this is empty.
        self.unwritten: list[_Unwritten] = []
        self._collectives: MemoryIndex[_Unwritten] = MemoryIndex()

    def add(self, work: _core.Work, operand: Operand, *, collective: bool) -> None:
        entry = _Unwritten(work, operand, collective)
        if collective:
            self._collectives.add(entry, operand.originals)
            self.unwritten.append(entry)
        else:
            self.unwritten.insert(0, entry)

    def after_interruption(
        self, work: _core.Work | None, keep: object, operand: Operand, *, collective: bool
    ) -> None:
        """Sees to it that the result of a blocking call arrives, though an exception has ended it.

        work is None if the exception came before the call had returned one.
        """
        if work := work or _core.Work.reclaim(keep):
            self.add(work, operand, collective=collective)
            self.finish_completed()
        else:  # The call has ended, or it never began and the copies are unchanged.
            operand.put_back(None)

    def finish_overlapping(self, view: View, interruptions: list[Exception]) -> None:
        """Completes the collectives whose results belong in the memory of view."""
        for entry in self._collectives.overlapping(Footprint.of(view)):
            _await_earlier(entry.work.handle, interruptions)
            self._put_back(entry)

    def finish_completed(self) -> None:
        """Copies back the results that have arrived. It does not block."""
        position = 0
        while following := self.unwritten[position : position + 1]:
            if (entry := following[0]).work.poll():
                self._put_back(entry)
            elif entry.collective:  # Collectives finish in order, so the later ones are in flight.
                return
            else:
                position += 1

    def _put_back(self, entry: _Unwritten) -> None:
        try:
            succeeded = entry.work.wait()
        except Error:  # The group reports it again.
            succeeded = False
        if succeeded:
            entry.operand.put_back(None)
        self._collectives.discard(entry)
        with contextlib.suppress(ValueError):  # Another thread has removed it.
            self.unwritten.remove(entry)
