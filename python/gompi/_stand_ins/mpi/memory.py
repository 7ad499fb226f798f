"""An array as MPI sees it: bytes in the order of memory, to be read as any type."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import gompi
from gompi._protocols import BUFFER_TYPES, view_of
from gompi._stand_ins.mpi.constants import BOTTOM, ERR_BUFFER, IN_PLACE
from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._stand_ins.mpi.errors import refused, wrong
from gompi._stand_ins.mpi.predefined import BY_TYPE, BYTE, TypeDict
from gompi._view import View

Parts = list[memoryview | View]
"""What the array API takes as one array. Its fast path reads only the first of these kinds."""

# The formats to which a memoryview can be cast, by gompi's type.
_CASTS: dict[int, Any] = {TypeDict[code].type: code for code in "?bBhHiIqQfd"}


class Memory:
    __slots__ = ("_array", "_base", "_bytes", "_view", "datatype", "nbytes")

    datatype: Datatype
    """That of the array's own elements."""

    def __init__(self, array: Any) -> None:
        array = bytearray() if array is None else array
        self._array: Any = array
        self._base: View | None = None
        self._bytes: memoryview | None = None
        self._view: View | None = None
        if type(array) in BUFFER_TYPES:
            with contextlib.suppress(KeyError, TypeError, ValueError):  # view_of deals with these.
                whole = memoryview(array)
                self.datatype, self.nbytes = TypeDict[whole.format], whole.nbytes
                self._bytes = whole.cast("B")
                return
        view = self._view = _contiguous_view(array)
        self.nbytes = view.size * view.itemsize
        self.datatype = BY_TYPE.get(view.type) or _other_datatype(array, view)

    def part(
        self, offset: int, nbytes: int, datatype: Datatype, may_overrun: bool = False
    ) -> memoryview | View:
        """Some of the bytes, as an array of the datatype's elements.

        With may_overrun they may lie anywhere in the array of which this one is a slice.
        """
        inside = offset >= 0 and offset + nbytes <= self.nbytes
        if not inside and not (may_overrun and self._within_base(offset, nbytes)):
            raise ValueError(
                f"gompi: the counts, displacements and datatype reach bytes {offset} to "
                f"{offset + nbytes} of a buffer of {self.nbytes}"
            )
        element, width = datatype.type or BYTE.type, datatype.element_bytes
        if inside and self._bytes is not None and element in _CASTS:
            part: memoryview = self._bytes[offset : offset + nbytes].cast(_CASTS[element])
            return part
        whole = self._view = self._view or view_of(self._array)
        return View(
            *(whole.address + offset, (nbytes // width,), None, width, element, ""),
            *(whole.readonly, whole.owner, whole.on_device, whole.stream),
        )

    def _within_base(self, offset: int, nbytes: int) -> bool:
        if self._base is None:
            try:
                self._base = _contiguous_view(self._array.base)
            except (AttributeError, BufferError, TypeError):
                return False
        whole = self._view = self._view or view_of(self._array)
        start = whole.address + offset - self._base.address
        return 0 <= start <= self._base.size * self._base.itemsize - nbytes


def _contiguous_view(array: Any) -> View:
    if array is BOTTOM:
        raise refused("absolute addresses", "MPI.BOTTOM")
    if array is IN_PLACE:
        raise wrong(ERR_BUFFER, "MPI.IN_PLACE cannot stand for this buffer on this rank")
    try:
        view = view_of(array)
    except gompi.ArgumentError as reason:
        raise TypeError(f"gompi: cannot use the buffer: {reason}") from reason.__cause__
    if view.strides is None or view.dense:
        return view
    if dataclasses.replace(view, shape=view.shape[::-1], strides=view.strides[::-1]).dense:
        return view
    raise BufferError("gompi: the buffer is not contiguous, in either C or Fortran order")


def _other_datatype(array: Any, view: View) -> Datatype:
    """A type that gompi lacks moves as bytes. Of those, only long doubles can be reduced."""
    if view.type:
        return Datatype(view.itemsize, type=view.type)
    code = getattr(getattr(array, "dtype", None), "char", "")
    return TypeDict[code] if code in ("g", "G") else Datatype(view.itemsize)


def on_device(parts: object) -> bool:
    return isinstance(parts, list) and isinstance(parts[0], View) and parts[0].on_device
