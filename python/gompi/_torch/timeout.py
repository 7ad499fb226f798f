"""A group's timeout, which the program may change and a barrier may extend."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import timedelta

from gompi import _core
from gompi._errors import ClosedError

# A wait with a limit of its own gets this much longer, so that it is the one to report a timeout.
_MARGIN_SECONDS = 5.0


class Timeout:
    def __init__(self, group: _core.Group, value: timedelta) -> None:
        self._group, self.value = group, value

    def set(self, value: timedelta) -> None:
        self._group.set_timeout(value.total_seconds())
        self.value = value

    @contextlib.contextmanager
    def outlasting(self, seconds: float) -> Iterator[None]:
        """Keeps the group from timing out before a wait that has a limit of its own."""
        if seconds + _MARGIN_SECONDS <= self.value.total_seconds():
            yield
            return
        self._group.set_timeout(seconds + _MARGIN_SECONDS)
        try:
            yield
        finally:
            with contextlib.suppress(ClosedError):
                self._group.set_timeout(self.value.total_seconds())
