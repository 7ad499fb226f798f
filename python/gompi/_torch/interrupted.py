"""Blocking calls that a signal handler has interrupted, and that finish in the background."""

from __future__ import annotations

from gompi import _core, _in_flight
from gompi._errors import Error
from gompi._library import PENDING

ENDS_THE_CALL = (Error, KeyboardInterrupt)
"""After any other exception from a wait, the call goes on."""


class InterruptedCall(_core.Work):
    """Follows a call that was submitted with `keep`, if it is still in flight.

    The core owns the call's handle, and frees it at some time after the call has finished.
    """

    __slots__ = ("_group", "_handles")

    def __init__(self, group: _core.Group, keep: object, more_to_keep: object = None) -> None:
        self._group = group
        self._handles = [handle for handle, kept in _in_flight.kept.copy().items() if kept is keep]
        for handle in self._handles:
            _in_flight.kept[handle] = keep, more_to_keep

    def wait(self, timeout: float | None = None) -> bool:
        if any(_in_flight.wait(handle, timeout) == PENDING for handle in self._handles):
            return False
        if failure := self._group.error():
            raise failure
        return True

    def poll(self) -> bool:
        return all(_in_flight.wait(handle, 0) != PENDING for handle in self._handles)
