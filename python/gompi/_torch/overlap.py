"""Finds out whether tensors share memory."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

Use = tuple[Tensor, bool]
"""A tensor of a call, and whether the call writes it."""


class Span(NamedTuple):
    """The memory of a tensor: `width` bytes at every multiple of `period` from start to end."""

    storage: int  # The address of the storage, by which spans are indexed.
    start: int
    end: int
    period: int
    width: int
    written: bool

    def conflicts_with(self, other: Span) -> bool:
        """Whether one of the two may write a byte that the other uses."""
        if self.end <= other.start or other.end <= self.start:
            return False
        if not (self.written or other.written):
            return False
        if self.period != other.period:
            return True
        # Views such as two columns of a matrix are interleaved, but share nothing.
        distance = (other.start - self.start) % self.period
        return distance < self.width or self.period - distance < other.width


def spans(uses: list[Use]) -> list[Span]:
    return [_span(tensor, written) for tensor, written in uses if tensor.numel()]


def _span(tensor: Tensor, written: bool) -> Span:
    start, item = tensor.data_ptr(), tensor.element_size()
    storage = start - int(tensor.storage_offset()) * item
    if tensor.is_contiguous():
        size = tensor.nbytes
        return Span(storage, start, start + size, size, size, written)
    steps = [(step * item, n) for step, n in zip(tensor.stride(), tensor.shape, strict=True)]
    period, rows = max((step, n) for step, n in steps if n > 1)
    size = item + sum(step * (n - 1) for step, n in steps)
    return Span(storage, start, start + size, period or size, size - period * (rows - 1), written)


def conflict_within(uses: list[Use]) -> bool:
    """Whether a call may write memory that another of its own tensors uses."""
    ordered = sorted(spans(uses), key=lambda span: span.start)
    for position, span in enumerate(ordered):
        for later in ordered[position + 1 :]:
            if later.start >= span.end:
                break
            if span.conflicts_with(later):
                return True
    return False
