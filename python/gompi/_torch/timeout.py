"""A group's timeout, which the program may change and a barrier may extend."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import timedelta

from gompi import _core
from gompi._errors import Error

# A wait with a limit of its own gets this much longer, so that it is the one to report a timeout.
_MARGIN_SECONDS = 5.0


class Timeout:
    def __init__(self, group: _core.Group, value: timedelta) -> None:
        self._group, self.value = group, value
        self._extensions: list[float] = []  # The seconds that each barrier under way needs.

    def set(self, value: timedelta) -> None:
        self._group.set_timeout(max([value.total_seconds(), *self._extensions]))
        self.value = value

    @contextlib.contextmanager
    def outlasting(self, seconds: float) -> Iterator[None]:
        """Keeps the group from timing out before a wait that has a limit of its own."""
        self._extensions.append(seconds + _MARGIN_SECONDS)
        try:
            self.set(self.value)
            yield
        finally:
            self._extensions.remove(seconds + _MARGIN_SECONDS)
            with contextlib.suppress(Error):  # The group may have been closed meanwhile.
                self.set(self.value)
