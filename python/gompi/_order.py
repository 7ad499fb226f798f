"""Makes collectives take effect in order when some of their arrays go through dense copies.

The library keeps calls in order, but a copy is made when its call is issued and is copied back
later. A call therefore waits for an earlier one if a copy on either side involves the same memory.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gompi import _core, _in_flight, _library
from gompi._errors import Error
from gompi._footprint import Footprint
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


def await_writers(view: View, interruptions: list[Exception]) -> None:
    """Waits for the collectives in flight that write to an array which is about to be copied."""
    if not _in_flight.kept:
        return
    footprint = Footprint.of(view)
    for handle, keep in _in_flight.kept.copy().items():
        if any(footprint.overlaps(other) for other in _written_by(keep)):
            _await_earlier(handle, interruptions)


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
        self.unwritten: list[_Unwritten] = []  # The fast path in C declines unless this is empty.

    def add(self, work: _core.Work, operand: Operand, *, collective: bool) -> None:
        self.unwritten.append(_Unwritten(work, operand, collective))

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
        footprint = Footprint.of(view)
        for entry in tuple(self.unwritten):
            if entry.collective and any(footprint.overlaps(f) for f in entry.operand.originals):
                _await_earlier(entry.work.handle, interruptions)
                self._put_back(entry)

    def finish_completed(self) -> None:
        """Copies back the results that have arrived. It does not block."""
        in_order = True  # Collectives finish in order, so one in flight rules out the later ones.
        for entry in tuple(self.unwritten):
            if (in_order or not entry.collective) and entry.work.poll():
                self._put_back(entry)
            elif entry.collective:
                in_order = False

    def _put_back(self, entry: _Unwritten) -> None:
        try:
            succeeded = entry.work.wait()
        except Error:  # The group reports it again.
            succeeded = False
        if succeeded:
            entry.operand.put_back(None)
        with contextlib.suppress(ValueError):  # Another thread has removed it.
            self.unwritten.remove(entry)
