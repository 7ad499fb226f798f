"""monitored_barrier: rank 0 hears from every rank, and then tells them all who was missing.

It is made of sends and receives, so the group is still usable after it has failed. The errors
keep the wording of torch's own, which programs match.
"""

from __future__ import annotations

import re
import threading
import time
from array import array
from datetime import timedelta

from gompi import _core
from gompi._errors import Error, TimedOutError
from gompi._torch import futures
from gompi._torch.messages import MONITOR_TAGS, receive, send
from gompi._torch.runner import Runner

_REPLY_SECONDS = 1.0  # The other ranks wait this much longer than rank 0 can take.


def barrier(runner: Runner, timeout: timedelta | None, wait_all_ranks: bool) -> None:
    # Each has a tag of its own, so that a rank that is late for one is not counted in the next.
    tag = MONITOR_TAGS[runner.monitored_barriers % len(MONITOR_TAGS)]
    runner.monitored_barriers += 1
    if timeout is None or timeout < timedelta(0):
        timeout = runner.timeout.value
    seconds, failures, over = timeout.total_seconds(), list[Exception](), threading.Event()

    def take_part() -> None:
        try:
            _take_part(runner, tag, seconds, wait_all_ranks)
        except Exception as error:
            failures.append(error)
        over.set()

    # The other ranks depend on this one's messages, so a signal handler must not cut them short.
    futures.run_in_background(take_part)
    try:
        over.wait()
    except KeyboardInterrupt:
        runner.group.abort("it was interrupted in monitored_barrier")
        raise
    if failures:
        raise failures.pop()


def _take_part(runner: Runner, tag: int, seconds: float, wait_all_ranks: bool) -> None:
    # Rank 0 may itself be up to a timeout late, and then waits for one more.
    longest = 2 * seconds + _REPLY_SECONDS
    try:
        with runner.timeout.outlasting(longest):
            if runner.rank == 0:
                _collect_arrivals(runner.group, tag, seconds, wait_all_ranks)
            else:
                _report_arrival(runner.group, tag, longest)
    except Error as error:
        raise type(error)(_without_tag(str(error), tag)) from None


def _without_tag(text: str, tag: int) -> str:
    """The core's errors describe the barrier's messages, which mean nothing to the program."""
    transfer = rf"\b(send|recv)\b[^\n:;]*? (to|from) rank \d+ with tag {tag}"
    return re.sub(transfer, "monitored_barrier", text).replace(f" with tag {tag}", "")


def _collect_arrivals(group: _core.Group, tag: int, seconds: float, name_all: bool) -> None:
    if seconds == 0 and group.size > 1:
        raise TimedOutError("gompi: Rank 0 timed out in monitoredBarrier after 0 s")
    deadline = time.monotonic() + seconds
    arrivals = [receive(group, array("B", [0]), r, tag) for r in range(1, group.size)]
    missing = array("B", bytes(group.size))
    for rank, arrival in enumerate(arrivals, start=1):
        if not arrival.wait(deadline - time.monotonic()):
            arrival.cancel()
            missing[rank] = 1
    present = [rank for rank in range(1, group.size) if not missing[rank]]
    for reply in [send(group, missing, rank, tag) for rank in present]:
        reply.wait()
    if any(missing):
        raise TimedOutError(f"gompi: {_failed(missing, name_all)} in {seconds:g} s")


def _report_arrival(group: _core.Group, tag: int, seconds: float) -> None:
    missing = array("B", bytes(group.size))
    reached = (
        f"gompi: Rank {group.rank} successfully reached monitoredBarrier, but received errors "
        "while waiting for send/recv from rank 0"
    )
    try:
        send(group, array("B", [0]), 0, tag)
        reply = receive(group, missing, 0, tag)
        heard = reply.wait(seconds)
    except Error as error:
        raise type(error)(f"{reached}: {error}") from None
    if not heard:
        reply.cancel()
        raise TimedOutError(f"{reached}, which did not answer")
    if any(missing):
        raise TimedOutError(f"{reached}: {_failed(missing, True)}")


def _failed(missing: array[int], name_all: bool) -> str:
    ranks = [str(rank) for rank, absent in enumerate(missing) if absent]
    who = f"Ranks {', '.join(ranks)}" if name_all else f"Rank {ranks[0]}"
    return f"{who} failed to pass monitoredBarrier"
