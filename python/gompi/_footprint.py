"""Decides whether strided arrays share memory. The common layouts need no look at each element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gompi._view import View


class Footprint(NamedTuple):
    """The bytes that an array occupies: runs of `run` bytes, repeated along each axis."""

    start: int
    end: int
    run: int
    axes: Sequence[tuple[int, int]] = ()  # Each is a stride and a length, smallest stride first.

    @staticmethod
    def of(view: View) -> Footprint:
        start, size = view.address, view.size * view.itemsize
        if view.strides is None or not size:
            return Footprint(start, start + size, size)
        end, run, axes = start + view.itemsize, view.itemsize, []
        for stride, length in zip(view.strides, view.shape, strict=True):
            if length > 1:
                axes.append((abs(stride), length))
                if stride < 0:
                    start += stride * (length - 1)
                else:
                    end += stride * (length - 1)
        axes.sort()
        while axes and axes[0][0] == run:
            run *= axes.pop(0)[1]
        return Footprint(start, end, run, axes)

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
        return self.start < other.end and other.start < self.end and any_overlap([self, other])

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
