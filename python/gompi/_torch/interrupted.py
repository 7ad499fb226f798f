"""Blocking calls that a signal handler has interrupted, and that finish in the background."""

from __future__ import annotations

from gompi import _core, _in_flight
from gompi._errors import Error
from gompi._library import PENDING

ENDS_THE_CALL = (Error, KeyboardInterrupt)
"""After any other exception from a wait, the call goes on."""


def interrupted_call(group: _core.Group, keep: object) -> BorrowedCall:
    """Finds the call in flight, if any, that keeps this object, alone or as the first of a pair."""
    handles = [
        handle
        for handle, kept in _in_flight.kept.copy().items()
        if kept is keep or (type(kept) is tuple and kept[0] is keep)
    ]
    return BorrowedCall(group, handles)


class BorrowedCall(_core.Work):
    """Follows calls without owning their handles, which may be freed once they have finished."""

    __slots__ = ("_group", "_handles")

    def __init__(self, group: _core.Group, handles: list[int]) -> None:
        self._group, self._handles = group, handles

    def wait(self, timeout: float | None = None) -> bool:
        if any(_in_flight.wait(handle, timeout) == PENDING for handle in self._handles):
            return False
        if failure := self._group.error():
            raise failure
        return True

    def poll(self) -> bool:
        return all(_in_flight.wait(handle, 0) != PENDING for handle in self._handles)
