"""monitored_barrier: rank 0 hears from every rank, and then tells them all who was missing.

It is made of sends and receives, so the group is still usable after it has failed. The messages
keep the wording of torch's own, which programs match.
"""

from __future__ import annotations

import time
from array import array
from datetime import timedelta

from gompi import _core
from gompi._errors import Error, TimedOutError
from gompi._torch.messages import MONITOR_TAGS, receive, send
from gompi._torch.runner import Runner

_VERDICT_SECONDS = 1.0  # how much longer than rank 0 the others wait


def barrier(runner: Runner, timeout: timedelta | None, wait_all_ranks: bool) -> None:
    # Each has a tag of its own, so that a rank that is late for one is not counted in the next.
    tag = MONITOR_TAGS[runner.monitored_barriers % len(MONITOR_TAGS)]
    runner.monitored_barriers += 1
    seconds = timeout.total_seconds() if timeout is not None and timeout >= timedelta(0) else None
    if runner.rank == 0:
        _call_the_roll(runner.group, tag, seconds, wait_all_ranks)
    else:
        _answer(runner.group, tag, seconds)


def _call_the_roll(group: _core.Group, tag: int, seconds: float | None, name_all: bool) -> None:
    if seconds == 0 and group.size > 1:
        raise TimedOutError("gompi: Rank 0 timed out in monitoredBarrier after 0 s")
    began = time.monotonic()
    answers = [receive(group, array("B", [0]), r, tag) for r in range(1, group.size)]
    missing = array("B", bytes(group.size))
    for rank, answer in enumerate(answers, start=1):
        if not answer.wait(None if seconds is None else seconds - (time.monotonic() - began)):
            answer.cancel()
            missing[rank] = 1
    present = [rank for rank in range(1, group.size) if not missing[rank]]
    for verdict in [send(group, missing, rank, tag) for rank in present]:
        verdict.wait()
    if any(missing):
        raise TimedOutError(f"gompi: {_failed(missing, name_all)} in {seconds:g} s")


def _answer(group: _core.Group, tag: int, seconds: float | None) -> None:
    missing = array("B", bytes(group.size))
    reached = (
        f"gompi: Rank {group.rank} successfully reached monitoredBarrier, but received errors "
        "while waiting for send/recv from rank 0"
    )
    try:
        send(group, array("B", [0]), 0, tag)
        verdict = receive(group, missing, 0, tag)
        # Rank 0 may itself be up to a timeout late, and then waits for one more.
        heard = verdict.wait(None if seconds is None else 2 * seconds + _VERDICT_SECONDS)
    except Error as error:
        raise type(error)(f"{reached}: {error}") from None
    if not heard:
        verdict.cancel()
        raise TimedOutError(f"{reached}, which did not answer")
    if any(missing):
        raise TimedOutError(f"{reached}: {_failed(missing, True)}")


def _failed(missing: array[int], name_all: bool) -> str:
    ranks = [str(rank) for rank, absent in enumerate(missing) if absent]
    who = f"Ranks {', '.join(ranks)}" if name_all else f"Rank {ranks[0]}"
    return f"{who} failed to pass monitoredBarrier"
