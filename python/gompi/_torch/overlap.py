"""Finds out whether tensors share memory."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from gompi._footprint import Footprint

Use = tuple[Tensor, bool]
"""A tensor of a call, and whether the call writes it."""


class Span(NamedTuple):
    """The memory of a tensor."""

    footprint: Footprint
    written: bool

    def conflicts_with(self, other: Span) -> bool:
        """Whether one of the two writes a byte that the other uses.

        This must be exact. A call that waited needlessly for a receive could deadlock, because the
        peer may send only after that call.
        """
        return (self.written or other.written) and self.footprint.overlaps(other.footprint)


def spans(uses: list[Use]) -> list[Span]:
    return [_span(tensor, written) for tensor, written in uses if tensor.numel()]


def _span(tensor: Tensor, written: bool) -> Span:
    start, item = tensor.data_ptr(), tensor.element_size()
    if tensor.is_contiguous():
        size = tensor.nbytes
        return Span(Footprint(start, start + size, size), written)
    strides = [step * item for step in tensor.stride()]
    return Span(Footprint.strided(start, item, strides, tensor.shape), written)


def conflict_within(uses: list[Use]) -> bool:
    """Whether a call may write memory that another of its own tensors uses."""
    ordered = sorted(spans(uses), key=lambda span: span.footprint.start)
    for position, span in enumerate(ordered):
        for later in ordered[position + 1 :]:
            if later.footprint.start >= span.footprint.end:
                break
            if span.conflicts_with(later):
                return True
    return False
