"""Finds the calls whose memory overlaps an array, without looking at every call in flight."""

from __future__ import annotations

import itertools
import math
import threading
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from gompi._footprint import Footprint

Owner = TypeVar("Owner")

_Entry = tuple[int, int, int, Footprint]
"""A cell, an offset within the period, the serial number of an owner, and its footprint."""


class _SizeClass(NamedTuple):
    """Footprints of a similar shape, of which only a few fit in one place without overlapping."""

    cell: int  # None of them is longer than this, and addresses are divided into such cells.
    period: int
    width: int  # None of them has wider stripes than this.


class MemoryIndex(Generic[Owner]):
    """Adding and discarding only record a change, so that finalizers may do so during a search."""

    def __init__(self) -> None:
        self._counter = itertools.count()
        self._serials: dict[Owner, int] = {}
        self._owners: dict[int, Owner] = {}
        self._added: dict[int, list[Footprint]] = {}
        self._discarded: deque[int] = deque()
        self._searching = threading.RLock()  # It guards the fields below.
        self._classes: dict[_SizeClass, list[_Entry]] = {}  # Each list is sorted.
        self._places: dict[int, list[tuple[_SizeClass, _Entry]]] = {}

    def add(self, owner: Owner, footprints: Iterable[Footprint]) -> None:
        if occupied := [footprint for footprint in footprints if footprint.run]:
            serial = next(self._counter)
            self._owners[serial], self._added[serial] = owner, occupied
            self._serials[owner] = serial

    def discard(self, owner: Owner) -> None:
        if (serial := self._serials.pop(owner, None)) is not None:
            del self._owners[serial]
            if self._added.pop(serial, None) is None:
                self._discarded.append(serial)

    def overlapping(self, footprint: Footprint) -> list[Owner]:
        """Gives the owners that share a byte with footprint, in the order of their addition."""
        with self._searching:
            self._apply_changes()
            serials = {
                serial
                for size_class, entries in list(self._classes.items())
                for _, _, serial, other in _near(footprint, size_class, entries)
                if footprint.overlaps(other)
            }
        return [owner for owner in map(self._owners.get, sorted(serials)) if owner is not None]

    def _apply_changes(self) -> None:
        for serial in list(self._added):
            for footprint in self._added.pop(serial, ()):
                period, width = _stripes(footprint)
                cell = _power_of_two(footprint.end - footprint.start)
                size_class = _SizeClass(cell, period, _power_of_two(width))
                offset = footprint.start % period if period else 0
                entry = footprint.start // cell, offset, serial, footprint
                insort(self._classes.setdefault(size_class, []), entry)
                self._places.setdefault(serial, []).append((size_class, entry))
        while self._discarded:
            for size_class, entry in self._places.pop(self._discarded.popleft(), ()):
                entries = self._classes[size_class]
                del entries[bisect_left(entries, entry)]
                if not entries:
                    del self._classes[size_class]


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _stripes(footprint: Footprint) -> tuple[int, int]:
    """Gives the period and width of the sparsest stripes that cover a footprint.

    They tell apart the columns of a matrix, whose ranges of addresses all overlap. A footprint that
    has no such stripes is one stripe with a period of 0.
    """
    best, share, width = (0, footprint.end - footprint.start), 1.0, footprint.run
    for axis, (stride, length) in enumerate(footprint.axes):
        period = math.gcd(*(step for step, _ in footprint.axes[axis:]))
        if width < share * period:
            best, share = (period, width), width / period
        width += stride * (length - 1)
    return best


def _near(footprint: Footprint, size_class: _SizeClass, entries: list[_Entry]) -> Iterator[_Entry]:
    """Gives the entries that may overlap a footprint."""
    position = bisect_left(entries, (footprint.start // size_class.cell - 1,))
    while position < len(entries) and entries[position][0] * size_class.cell < footprint.end:
        cell = entries[position][0]
        for low, high in _offsets_near(footprint, size_class):
            yield from entries[
                bisect_left(entries, (cell, low)) : bisect_left(entries, (cell, high))
            ]
        position = bisect_left(entries, (cell + 1,))


def _offsets_near(footprint: Footprint, size_class: _SizeClass) -> list[tuple[int, int]]:
    """Gives the ranges of offsets at which a stripe of this class may meet one of footprint."""
    if not (period := size_class.period):
        return [(0, 1)]
    own_period, width = _stripes(footprint)
    reach = size_class.width - 1 + width
    if own_period % period or reach >= period:
        return [(0, period)]
    low = (footprint.start - size_class.width + 1) % period
    return [(low, low + reach), (0, low + reach - period)]
