"""One side of a call, an array or a list of them, made ready for the library."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from gompi import _core
from gompi._errors import ArgumentError
from gompi._protocols import assign, copier, has_padding, view_of
from gompi._streams import follow
from gompi._view import View


class Operand:
    """A strided array is replaced by a dense copy, or failing that passed as its runs.

    Raises ArgumentError with a reason, in which "it" is the array.
    """

    def __init__(self, arrays: Any, *, written: bool, reduced: bool) -> None:
        self.views: list[View] = []
        self.copies: list[tuple[Any, Any, View]] = []  # to put back: array, copy, copy's view
        if arrays is None:
            return
        if not isinstance(arrays, (list, tuple)):
            arrays = [arrays]
        elif not arrays:
            raise ArgumentError("it is an empty list")
        for array in arrays:
            self._add(array, written, reduced)

    def _add(self, array: Any, written: bool, reduced: bool) -> None:
        view = view_of(array)
        if reduced and not view.type:
            raise ArgumentError(f"its elements, {view.type_name}, can be moved but not reduced")
        if written and view.readonly:
            raise ArgumentError("it is read-only, and this call would write to it")
        if self.views and view.type_name != self.views[0].type_name:
            raise ArgumentError("its arrays have different types; make a call for each type")
        if not view.dense or (written and not view.type and has_padding(array)):
            if written and view.repeats:
                raise ArgumentError("it is a broadcast view, whose elements share memory")
            if make_copy := copier(array):
                copy = make_copy()
                view = view_of(copy)
                if written:
                    self.copies.append((array, copy, view))
        self.views.append(view)

    @property
    def unit(self) -> int:
        """How many of gompi's elements make one of the arrays', or 0 if there are none."""
        return self.views[0].unit if self.views else 0

    def buffer(self) -> _core.Buffer | list[_core.Buffer]:
        parts = [part for view in self.views for part in view.parts()]
        return parts if len(parts) > 1 else parts[0] if parts else _core.NONE

    def put_back(self, work: _core.Work | None, then: int | None = None) -> None:
        """Copies results into strided arrays; on a GPU, after work and before stream `then`."""
        copies, self.copies = self.copies, []
        for array, copy, view in copies:
            current = view_of(array).stream if view.on_device else None
            if work and current is not None:
                work.order(current)
            assign(array, copy)
            # The copy's memory goes back to the pool of the stream that it was made on.
            for stream in (view.stream, then):
                if current is not None and stream is not None:
                    follow(stream, current)


def scaled(counts: Sequence[int] | None, unit: int) -> list[int] | None:
    try:
        return None if counts is None else [operator.index(count) * unit for count in counts]
    except TypeError:
        raise ArgumentError(f"gompi: counts must be integers, not {counts!r}") from None
