"""Where an array's elements lie, and of what type they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gompi import _core


@dataclass(slots=True)
class View:
    address: int
    shape: Sequence[int]
    strides: Sequence[int] | None  # In bytes. None means row-major order without gaps.
    itemsize: int
    type: int  # It is 0 for a type that gompi can move but not reduce.
    type_name: str  # It is empty unless type is 0.
    readonly: bool
    owner: object  # It keeps the memory alive and in place.
    on_device: bool = False
    stream: int | None = None  # The CUDA stream that the array's library uses, if that is known.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def unit(self) -> int:
        """How many of gompi's elements make one of the array's."""
        return 1 if self.type else self.itemsize

    @property
    def dense(self) -> bool:
        return not self._split()[1]

    def parts(self) -> list[_core.Buffer]:
        """The runs of adjacent elements, in row-major order."""
        run, axes = self._split()
        addresses = [self.address]
        for length, stride in axes:
            addresses = [start + i * stride for start in addresses for i in range(length)]
        count, element = run * self.unit, self.type or _core.UINT8
        return [(address, count, element) for address in addresses]

    def _split(self) -> tuple[int, list[tuple[int, int]]]:
        """The elements in one run, and the length and stride of each axis outside it."""
        if self.strides is None or 0 in self.shape or not self.itemsize:
            return self.size, []
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        run = 1
        while axes and axes[-1][1] == run * self.itemsize:
            run *= axes.pop()[0]
        return run, axes


# The keys are NumPy's letter for the kind of element, and the width in bytes.
TYPES = {
    ("b", 1): _core.BOOL,
    ("i", 1): _core.INT8,
    ("i", 2): _core.INT16,
    ("i", 4): _core.INT32,
    ("i", 8): _core.INT64,
    ("u", 1): _core.UINT8,
    ("u", 2): _core.UINT16,
    ("u", 4): _core.UINT32,
    ("u", 8): _core.UINT64,
    ("f", 2): _core.FLOAT16,
    ("f", 4): _core.FLOAT32,
    ("f", 8): _core.FLOAT64,
    ("c", 8): _core.COMPLEX64,
    ("c", 16): _core.COMPLEX128,
}

_KIND_NAMES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}

# The keys are the names that NumPy and torch use. The last three types have no letter.
TYPES_BY_NAME = {
    **{
        f"{_KIND_NAMES[k]}{8 * width}": element for (k, width), element in TYPES.items() if k != "b"
    },
    "bool": _core.BOOL,
    "bfloat16": _core.BFLOAT16,
    "float8_e4m3fn": _core.FLOAT8_E4M3,
    "float8_e5m2": _core.FLOAT8_E5M2,
}
