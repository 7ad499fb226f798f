"""The vocabulary: a table has a row for each cell and a column for each contender."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
OTHER_OPS = ("all_gather", "reduce", "reduce_scatter", "broadcast", "all_to_all", "send_recv")
GOMPI, FLOOR = "gompi", "floor"
NAMES = {"gloo": "Gloo", "nccl": "NCCL", "openmpi": "Open MPI", "mpich": "MPICH"}


def size_name(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size} B"


@dataclass(frozen=True)
class Cell:
    """One thing to time. The size is that of the larger buffer, in bytes."""

    op: str
    size: int = 0
    dtype: str = "float32"
    mode: str = "blocking"

    @property
    def key(self) -> str:
        """The form in which workers read and write it."""
        return f"{self.op}:{self.size}:{self.dtype}:{self.mode}"

    @property
    def kind(self) -> str:
        """All but the size, in words."""
        details = [d for d in (self.dtype, self.mode) if d not in ("float32", "blocking")]
        return " ".join([self.op, *details])

    def __str__(self) -> str:
        return f"{self.kind} {size_name(self.size)}" if self.size else self.kind


@dataclass(frozen=True)
class Target:
    """At least so many times faster than the best peer, or at most so many microseconds."""

    ratio: float | None = None
    micros: float | None = None


@dataclass(frozen=True)
class Check:
    """A figure drawn from several cells, beside its target."""

    text: str
    value: float
    least: float

    @property
    def met(self) -> bool:
        return self.value >= self.least


@dataclass
class Table:
    """Samples are microseconds, one for each round. NaN stands for a wrong result."""

    section: str
    title: str
    ranks: int
    contenders: list[str]
    cells: list[Cell]
    target: Callable[[Cell], Target] = lambda _: Target()
    samples: dict[tuple[Cell, str], list[float]] = field(default_factory=dict)
    # The bytes that the busiest host sent in one call, where the ranks are on several.
    sent: dict[tuple[Cell, str], float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # The column holds a rate, under this name, in place of a time.
    rate: str | None = None
    failed: bool = False

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(f"  {text}", flush=True)

    def add(self, cell: Cell, contender: str, micros: float) -> None:
        self.samples.setdefault((cell, contender), []).append(micros)
        if math.isnan(micros):
            self.failed |= contender == GOMPI
            self.note(f"WRONG RESULT from {contender} in {cell}.")

    def median(self, cell: Cell, contender: str = GOMPI) -> float | None:
        samples = self.samples.get((cell, contender))
        return statistics.median(samples) if samples and not math.isnan(sum(samples)) else None

    def ratio(self, cell: Cell) -> float | None:
        """How many times faster gompi is than the best peer."""
        peers = (self.median(cell, c) for c in self.contenders if c not in (GOMPI, FLOOR))
        best, own = min(filter(None, peers), default=None), self.median(cell)
        return best / own if best and own else None

    def met(self, cell: Cell) -> bool | None:
        target, ratio, own = self.target(cell), self.ratio(cell), self.median(cell)
        if target.micros and own:
            return own <= target.micros
        if target.ratio and ratio:
            return ratio >= target.ratio
        return None

    def check_geometric_means(self) -> None:
        """Wants each of the other operations ahead of the best peer, over all its sizes."""
        for op in OTHER_OPS:
            ratios = [r for cell in self.cells if cell.op == op and (r := self.ratio(cell))]
            if ratios:
                text = f"{op}: times faster, geometric mean over {len(ratios)} sizes"
                self.checks.append(Check(text, statistics.geometric_mean(ratios), least=1))

    def check_speed_per_byte(self, cell: Cell, base: Cell, least: float) -> None:
        micros, base_micros = self.median(cell), self.median(base)
        if micros and base_micros:
            share = (cell.size / micros) / (base.size / base_micros)
            self.checks.append(Check(f"bytes per second of {cell} over {base}", share, least))
