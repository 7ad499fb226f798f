"""Keeps the memory of calls in flight alive, through interruptions and until the process exits.

Groups are closed only after the interpreter has finished, so that exit handlers and finalizers can
still communicate. See gompi_py_set_up in cabi/python.c.
"""

from __future__ import annotations

import atexit
import functools
import math
import sys
import time
from collections import deque
from traceback import walk_tb

from gompi import _library
from gompi._library import PENDING

SLICE_MS = 50
"""A wait returns to Python this often, so that signal handlers can run."""

EXIT_SECONDS = 5.0
"""How long an exiting process waits for a group to close, as gompi_close_all does."""

kept: dict[int, object] = {}
"""For each work handle, the objects that own the memory of its call."""

dropped: deque[int] = deque()
"""The handles of calls in flight that nobody will wait for. A handle may appear twice."""


@functools.cache
def set_up() -> None:
    _library.builtin("gompi_py_set_up", kept, dropped)()
    atexit.register(_tear_down_main_first)


def _tear_down_main_first() -> None:
    # Python empties the modules that are still referenced in reverse order of sys.modules. That
    # would leave the finalizers of the program's globals with gompi and torch already emptied.
    if "__main__" in sys.modules:
        sys.modules["__main__"] = sys.modules.pop("__main__")


def wait(handle: int, timeout: float | None = None) -> int:
    """Gives the call's code, which is PENDING after timeout seconds. Ctrl-C cancels the call.

    Any other exception from a signal handler leaves the call in flight and the group usable.
    """
    lib = _library.load()
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    milliseconds = SLICE_MS if timeout is None else _next_slice(deadline)
    try:
        code: int = lib.gompi_work_wait_for(handle, milliseconds)
        while code == PENDING and (milliseconds := _next_slice(deadline)):
            code = lib.gompi_work_wait_for(handle, milliseconds)
    except KeyboardInterrupt:
        lib.gompi_work_cancel(handle)
        raise
    return code


def _next_slice(deadline: float) -> int:
    return math.ceil(max(0.0, min(SLICE_MS, (deadline - time.monotonic()) * 1000)))


def release_dropped() -> None:
    """Frees the dropped calls that have finished. It stops at the second one still in flight."""
    lib, in_flight = _library.load(), 0
    while in_flight < 2:
        try:
            handle = dropped.popleft()
        except IndexError:
            return
        if lib.gompi_work_poll(handle) == PENDING:
            dropped.append(handle)
            in_flight += 1
        else:
            lib.gompi_work_free(handle)
            kept.pop(handle, None)


def exiting_from_a_wait() -> bool:
    """Whether the exception being handled is a signal handler's sys.exit from inside gompi."""
    exception = sys.exc_info()[1]
    return isinstance(exception, SystemExit) and any(
        frame.f_globals.get("__name__", "").startswith("gompi.")
        for frame, _ in walk_tb(exception.__traceback__)
    )
