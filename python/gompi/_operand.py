"""One side of a call, an array or a list of them, made ready for the library."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from gompi import _core
from gompi._errors import ArgumentError
from gompi._footprint import Footprint, any_overlap
from gompi._protocols import assign, copier, has_padding, view_of
from gompi._streams import follow
from gompi._view import View

Prepare = Callable[[View, bool], None]
"""Is given each array before its elements are read, and whether it is about to be copied."""


class Operand:
    """A strided array is replaced by a dense copy, or failing that passed as its runs.

    Raises ArgumentError with a reason, in which "it" is the array.
    """

    def __init__(self, arrays: Any, prepare: Prepare, *, written: bool, reduced: bool) -> None:
        self.views: list[View] = []
        self.copies: list[tuple[Any, Any, View]] = []  # Each is an array, its copy and that's view.
        self.originals: list[Footprint] = []  # The memory that the copies go back into.
        if arrays is None:
            return
        if not isinstance(arrays, (list, tuple)):
            arrays = [arrays]
        elif not arrays:
            raise ArgumentError("it is an empty list")
        given = [self._add(array, prepare, written, reduced) for array in tuple(arrays)]
        if self.copies:
            self._putting_back = threading.RLock()
            # The library refuses outputs that overlap, but it sees only the copies.
            if len(given) > 1 and any_overlap(map(Footprint.of, given)):
                raise ArgumentError("its arrays overlap, and this call would write to them")

    def _add(self, array: Any, prepare: Prepare, written: bool, reduced: bool) -> View:
        """Gives the view of the array itself."""
        given = view = view_of(array)
        if reduced and not view.type:
            raise ArgumentError(f"its elements, {view.type_name}, can be moved but not reduced")
        if written and view.readonly:
            raise ArgumentError("it is read-only, and this call would write to it")
        if self.views and view.type_name != self.views[0].type_name:
            raise ArgumentError("its arrays have different types; make a call for each type")
        footprint = make_copy = None
        if not view.dense or (written and not view.type and has_padding(array)):
            make_copy = copier(array)
            footprint = Footprint.of(view) if written else None
            if footprint and footprint.overlaps_itself():
                raise ArgumentError(
                    "its elements share memory, as in a broadcast view or overlapping windows, "
                    "and this call would write to it"
                )
        prepare(view, make_copy is not None)
        if make_copy:
            copy = make_copy()
            view = view_of(copy)
            if footprint:
                self.copies.append((array, copy, view))
                self.originals.append(footprint)
        self.views.append(view)
        return given

    @property
    def unit(self) -> int:
        """How many of gompi's elements make one of the arrays', or 0 if there are none."""
        return self.views[0].unit if self.views else 0

    def buffer(self) -> _core.Buffer | list[_core.Buffer]:
        parts = [part for view in self.views for part in view.parts()]
        return parts if len(parts) > 1 else parts[0] if parts else _core.NONE

    def put_back(self, work: _core.Work | None, then: int | None = None) -> None:
        """Copies results into strided arrays; on a GPU, after work and before stream `then`."""
        if not self.copies:
            return
        with self._putting_back:  # A thread that waits must not return while another copies.
            for array, copy, view in self.copies:
                current = view_of(array).stream if view.on_device else None
                if work and current is not None:
                    work.order(current)
                assign(array, copy)
                # The copy's memory goes back to the pool of the stream that it was made on.
                for stream in (view.stream, then):
                    if current is not None and stream is not None:
                        follow(stream, current)
            self.copies = []
