"""Decides whether strided arrays share memory. The common layouts need no look at each element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gompi._view import View


class Footprint(NamedTuple):
    """The bytes that an array occupies: runs of `run` bytes, repeated along each axis."""

    start: int
    end: int
    run: int
    axes: tuple[tuple[int, int], ...] = ()  # Each is a stride and a length, smallest stride first.

    @staticmethod
    def of(view: View) -> Footprint:
        start, size = view.address, view.size * view.itemsize
        if view.strides is None or not size:
            return Footprint(start, start + size, size)
        return Footprint.strided(start, view.itemsize, view.strides, view.shape)

    @staticmethod
    def strided(
        start: int, itemsize: int, strides: Iterable[int], shape: Iterable[int]
    ) -> Footprint:
        """Describes an array that is not empty. Its strides are in bytes."""
        end, run, axes = start + itemsize, itemsize, []
        for stride, length in zip(strides, shape, strict=True):
            if length > 1:
                axes.append((abs(stride), length))
                if stride < 0:
                    start += stride * (length - 1)
                else:
                    end += stride * (length - 1)
        axes.sort()
        while axes and axes[0][0] == run:
            run *= axes.pop(0)[1]
        return Footprint(start, end, run, tuple(axes))

    def overlaps_itself(self) -> bool:
        """Whether two indices share memory, as in a broadcast view or in sliding windows."""
        span = self.run
        for stride, length in self.axes:
            if stride < span:
                return stride < self.run or _intersect(
                    (start, start + self.run, index) for index, start in enumerate(self._starts())
                )
            span += stride * (length - 1)
        return False

    def overlaps(self, other: Footprint) -> bool:
        """Whether the two arrays share a byte. It compares their rows, outermost axis first."""
        if not (self.start < other.end and other.start < self.end and self.run and other.run):
            return False
        if self._row_stride() < other._row_stride():
            return other.overlaps(self)
        if not (stride := self._row_stride()):
            return True
        # Columns of one matrix interleave, but each keeps to its own offsets within a row.
        period = math.gcd(*(step for step, _ in (*self.axes, *other.axes)))
        if self.run <= (other.start - self.start) % period <= period - other.run:
            return False
        row, rows = self._first_row(), self.axes[-1][1]
        lowest = 0
        if other._row_stride() == stride:  # Then only the distance between two rows matters.
            lowest, other = 1 - other.axes[-1][1], other._first_row()
        first = max(lowest, (other.start - row.end) // stride + 1)
        last = min(rows - 1, (other.end - row.start - 1) // stride)
        return any(row._moved(i * stride).overlaps(other) for i in range(first, last + 1))

    def _row_stride(self) -> int:
        return self.axes[-1][0] if self.axes else 0

    def _first_row(self) -> Footprint:
        stride, rows = self.axes[-1]
        return Footprint(self.start, self.end - stride * (rows - 1), self.run, self.axes[:-1])

    def _moved(self, distance: int) -> Footprint:
        return Footprint(self.start + distance, self.end + distance, self.run, self.axes)

    def _starts(self) -> list[int]:
        starts = [self.start]
        for stride, length in self.axes:
            starts = [start + i * stride for i in range(length) for start in starts]
        return starts


def any_overlap(footprints: Iterable[Footprint]) -> bool:
    """Whether two of the arrays share memory."""
    return any(len(cluster) > 1 and _cluster_overlaps(cluster) for cluster in _clusters(footprints))


def _clusters(footprints: Iterable[Footprint]) -> Iterator[list[Footprint]]:
    """Groups the arrays whose ranges of addresses are linked by overlaps."""
    cluster: list[Footprint] = []
    end = 0
    for footprint in sorted((f for f in footprints if f.run), key=lambda f: f.start):
        if footprint.start >= end:
            yield cluster
            cluster = []
        cluster.append(footprint)
        end = max(end, footprint.end)
    yield cluster


def _cluster_overlaps(cluster: list[Footprint]) -> bool:
    first, second = cluster[:2]
    if second.start < first.start + first.run:
        return True
    # Columns of one matrix interleave, but each keeps to its own offsets within a row.
    if period := math.gcd(*(stride for footprint in cluster for stride, _ in footprint.axes)):
        offsets = [(f.start - first.start) % period for f in cluster]
        spans = [(offsets[i], offsets[i] + f.run, i) for i, f in enumerate(cluster)]
        if all(end <= period for _, end, _ in spans) and not _intersect(spans):
            return False
    return _intersect((s, s + f.run, i) for i, f in enumerate(cluster) for s in f._starts())


def _intersect(spans: Iterable[tuple[int, int, int]]) -> bool:
    """Whether two spans with different owners intersect. Each is a start, an end and an owner."""
    farthest, its_owner = 0, -1
    for start, end, owner in sorted(spans):
        if start < farthest and owner != its_owner:
            return True
        if end > farthest:
            farthest, its_owner = end, owner
    return False
