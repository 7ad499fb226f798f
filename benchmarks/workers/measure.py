"""The method that every contender is measured by. measure.h and goapi repeat it in C and Go.

Data is random, differs by rank and position, and has so few bits that its sums are exact in any
order. It repeats after a prime number of elements, which makes it quick to fill and to check.

Calls run back to back in batches. A batch begins when all ranks are ready and counts with the
slowest rank's time, so all ranks agree on when they have had enough. Between batches, off the
clock, data that was summed in place is filled again, before it can overflow.

A worker's rank 0 prints "sample CONTENDER CELL MICROSECONDS", with nan for a wrong result, and
"note TEXT". Between hosts it also prints "sent CONTENDER CELL BYTES".
"""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

PERIOD = 65521
# By type: bytes, bits of the data, its scale, and how often it can double without overflow.
FORMATS = {
    "float32": (4, 20, 1.0, 120),
    "bfloat16": (2, 5, 1.0, 120),
    "float16": (2, 8, 2.0**-7, 22),
}
IN_PLACE = ("all_reduce", "reduce", "broadcast")


def say(rank: int, *words: object) -> None:
    if rank == 0:
        os.write(1, f"\n{' '.join(map(str, words))}\n".encode())


@functools.cache
def _period(rank: int, dtype: str) -> Any:
    _, bits, scale, _ = FORMATS[dtype]
    half = 1 << bits - 1
    return np.random.default_rng(rank).integers(-half, half, PERIOD) * (scale / half)


def _rows(array: Any, cycle: Any) -> list[tuple[Any, Any]]:
    """Pairs the whole periods of an array, and the rest, with what belongs there."""
    whole = len(array) // PERIOD * PERIOD
    pairs = [(array[:whole].reshape(-1, PERIOD), cycle)] if whole else []
    return [*pairs, (array[whole:], cycle[: len(array) - whole])]


class Case:
    """A cell's buffers on one rank. They may be NumPy's or torch's."""

    def __init__(
        self,
        key: str,
        rank: int,
        ranks: int,
        empty: Callable[[int, str], Any],
        convert: Callable[[Any, str], Any],
    ) -> None:
        self.key, self.rank, self.ranks, self._convert = key, rank, ranks, convert
        self.op, size, self.dtype, self.mode = key.split(":")
        in_blocks = ranks if self.op in ("reduce_scatter", "all_to_all") else 1
        out_blocks = ranks if self.op in ("all_gather", "all_to_all") else 1
        self.block = max(1, int(size) // FORMATS[self.dtype][0] // max(in_blocks, out_blocks))
        self.input = self.output = empty(in_blocks * self.block, self.dtype)
        if self.op not in IN_PLACE or self.mode == "out-of-place":
            self.output = empty(out_blocks * self.block, self.dtype)
        self._fills = _rows(self.input, convert(_period(rank, self.dtype), self.dtype))

    def fill(self) -> None:
        for part, values in self._fills:
            part[:] = values

    def correct(self, calls: int) -> bool:
        """Whether the output is what so many calls make of fresh data."""
        everyone = list(range(self.ranks))
        sources = {
            "all_reduce": [everyone],
            "reduce": [everyone] if self.rank == 0 else [],
            "reduce_scatter": [everyone],
            "broadcast": [[0]],
            "send_recv": [[1 - self.rank]] if self.rank <= 1 else [],
        }.get(self.op, [[rank] for rank in everyone])
        position = self.rank * self.block if len(self.input) > self.block else 0
        growth = float(self.ranks) ** (calls - 1) if self.op == "all_reduce" else 1
        for i, ranks in enumerate(sources):
            total = sum(_period(rank, self.dtype) for rank in ranks) * growth
            cycle = self._convert(np.roll(total, -position), self.dtype)
            block = self.output[i * self.block : (i + 1) * self.block]
            if not all((part == values).all() for part, values in _rows(block, cycle)):
                return False
        return True


@dataclass
class Timer:
    """Samples one contender on one case."""

    case: Case
    step: Callable[[], object]
    maximum: Callable[[float], float]  # over all ranks
    synchronize: Callable[[], None] = lambda: None
    calls: int = 1  # in one step
    _estimate: float = math.inf  # the seconds of one step

    def sample(self, seconds: float) -> float:
        """The mean microseconds of a call. The first sample also checks the result."""
        first = self._estimate == math.inf
        self.case.fill()
        if first or self._estimate < seconds:  # a longer call needs warming only once
            self._run(seconds / 4, seconds / 4)
        micros = self._run(seconds, seconds / 4) * 1e6 / self.calls
        if first and not self._verified():
            return math.nan
        return micros / 2 if self.case.op == "send_recv" else micros

    def report_bytes(self, contender: str) -> None:
        """Between hosts, says how much the busiest one sends in a call."""
        if interface := os.environ.get("BENCH_INTERFACE"):
            self.case.fill()
            self.maximum(0)
            before = _bytes_sent(interface)
            self.maximum(0)
            self.step()
            self.maximum(0)
            most = self.maximum(_bytes_sent(interface) - before)
            say(self.case.rank, "sent", contender, self.case.key, most)

    def _run(self, seconds: float, batch_seconds: float) -> float:
        case, step = self.case, self.step
        limit = FORMATS[case.dtype][3] / max(1, math.log2(case.ranks)) / self.calls
        spent, steps = 0.0, 0
        while spent < seconds:
            batch = range(int(max(1, min(limit, batch_seconds / self._estimate))))
            self.maximum(0)
            began = time.perf_counter()
            for _ in batch:
                step()
            self.synchronize()
            took = self.maximum(time.perf_counter() - began)
            spent, steps, self._estimate = spent + took, steps + len(batch), took / len(batch)
            if case.op in ("all_reduce", "reduce"):
                case.fill()
        return spent / steps

    def _verified(self) -> bool:
        self.case.output[:] = math.nan
        self.case.fill()
        self.step()
        self.synchronize()
        return self.maximum(float(not self.case.correct(self.calls))) == 0


def _bytes_sent(interface: str) -> int:
    with open("/proc/self/net/dev") as table:
        counters = {name.strip(): rest for name, _, rest in (row.partition(":") for row in table)}
    return int(counters[interface].split()[8])


def ping_pong(
    rank: int, send: Callable[[], object], recv: Callable[[], object]
) -> Callable[[], object]:
    if rank > 1:
        return lambda: None
    first, second = (send, recv) if rank == 0 else (recv, send)
    return lambda: (first(), second())
