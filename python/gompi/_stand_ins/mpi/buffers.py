"""Reads mpi4py's buffer arguments: an array, alone or with counts, displacements and a datatype."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from gompi._stand_ins.mpi.constants import ERR_TYPE, IN_PLACE
from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._stand_ins.mpi.errors import wrong
from gompi._stand_ins.mpi.memory import Memory, Parts
from gompi._stand_ins.mpi.predefined import BYTE, TypeDict

Spec = Any


class Buffer(NamedTuple):
    """So many items of a datatype, from an offset in bytes on."""

    memory: Memory
    offset: int
    items: int
    datatype: Datatype

    @property
    def nbytes(self) -> int:
        return self.items * self.datatype.nbytes

    def parts(self, read_as: Datatype | None = None) -> Parts:
        elements = self.datatype if read_as is None else read_as
        runs = self.datatype.runs_of(self.items, self.offset)
        has_gaps = not self.datatype.dense  # Programs say where such a type starts with a slice.
        return [self.memory.part(*run, elements, has_gaps) for run in runs] or [
            self.memory.part(0, 0, elements)
        ]

    def cut(self, first: int, items: int) -> Buffer:
        return Buffer(self.memory, self.offset + first * self.datatype.extent, items, self.datatype)

    def block(self, rank: int, size: int) -> Buffer:
        return self.cut(rank * (self.items // size), self.items // size)


def in_place(spec: Spec) -> bool:
    return spec is IN_PLACE or spec is None


def scratch(items: int, datatype: Datatype = BYTE) -> tuple[bytearray, Buffer]:
    data = bytearray(items * datatype.extent)
    return data, Buffer(Memory(data), 0, items, datatype)


def simple(spec: Spec, blocks: int = 1) -> Buffer:
    """A count, if the argument has one, is that of each of the blocks."""
    memory, count, displacement, datatype = _unpack(spec, (list, tuple))
    offset = _natural("displacement", displacement) * datatype.extent if displacement else 0
    if count is not None:
        return Buffer(memory, offset, _natural("count", count) * blocks, datatype)
    if (items := _items(memory.nbytes - offset, datatype)) % blocks:
        raise ValueError(f"gompi: a buffer of {items} items is not {blocks} equal blocks")
    return Buffer(memory, offset, items, datatype)


def vector(spec: Spec, size: int) -> list[Buffer]:
    """The argument of a v-form, as each rank's block."""
    memory, counts, displacements, datatype = _unpack(spec, (tuple,))
    if counts is None:
        each, extra = divmod(_items(memory.nbytes, datatype), size)
        counts = [each + (rank < extra) for rank in range(size)]
    counts = per_rank("counts", [counts] * size if _is_number(counts) else counts, size)
    if displacements is None:
        displacements = [0, *itertools.accumulate(counts[:-1])]
    elif _is_number(displacements):
        displacements = [displacements * rank for rank in range(size)]
    places = zip(per_rank("displacements", displacements, size), counts, strict=True)
    return [Buffer(memory, at * datatype.extent, count, datatype) for at, count in places]


def general(spec: Spec, size: int) -> list[Buffer]:
    """The argument of Alltoallw, whose blocks have a datatype each and displacements in bytes."""
    array, *layout, datatypes = spec
    counts, offsets = (layout[0] if len(layout) == 1 else layout) or ([1] * size, [0] * size)
    if len(datatypes) != size:
        raise ValueError(f"gompi: there are {len(datatypes)} datatypes for {size} ranks")
    offsets, counts = per_rank("displacements", offsets, size), per_rank("counts", counts, size)
    memory = Memory(_in_any_byte_order(array))
    return list(map(Buffer, [memory] * size, offsets, counts, map(_datatype, datatypes)))


def joined(blocks: Sequence[Buffer]) -> Parts:
    """The bytes of blocks, end to end."""
    return [part for block in blocks for part in block.parts(BYTE)]


def lengths(blocks: Sequence[Buffer]) -> list[int]:
    return [block.nbytes for block in blocks]


def per_rank(name: str, numbers: Sequence[int], size: int) -> list[int]:
    if len(numbers) != size:
        raise ValueError(f"gompi: there are {len(numbers)} {name} for {size} ranks")
    return [_natural(f"one of the {name}", number) for number in numbers]


def _unpack(spec: Spec, pair: tuple[type, ...]) -> tuple[Memory, Any, Any, Datatype]:
    """pair has the types in which a count and a displacement may come together."""
    if not isinstance(spec, (list, tuple)):
        if spec is None:
            raise TypeError("gompi: this rank needs a buffer there, not None")
        memory = Memory(spec)
        return memory, None, None, memory.datatype
    if not 2 <= len(spec) <= 4:
        raise ValueError(f"gompi: a buffer argument has 2 to 4 items, not {len(spec)}")
    array, *layout = spec
    datatype = layout.pop() if len(layout) > 1 or isinstance(layout[0], (Datatype, str)) else None
    if len(layout) == 1 and isinstance(layout[0], pair):
        layout = spec[1]
    count, displacement = (*layout, None, None)[:2]
    memory = Memory(array if datatype is None else _in_any_byte_order(array))
    return memory, count, displacement, memory.datatype if datatype is None else _datatype(datatype)


def _in_any_byte_order(array: Any) -> Any:
    """Where the program names a datatype, the array's own does not matter."""
    dtype: Any = getattr(array, "dtype", None)
    return array if getattr(dtype, "isnative", True) else array.view(f"V{dtype.itemsize}")


def _datatype(given: object) -> Datatype:
    datatype = TypeDict.get(given) if isinstance(given, str) else given
    if not isinstance(datatype, Datatype) or not datatype:
        raise wrong(ERR_TYPE, f"{given!r} is not a datatype")
    return datatype


def _items(nbytes: int, datatype: Datatype) -> int:
    if nbytes and (nbytes < 0 or datatype.extent <= 0 or nbytes % datatype.extent):
        raise ValueError(f"gompi: {nbytes} bytes are not a whole number of {datatype}")
    return nbytes and nbytes // datatype.extent


def _natural(name: str, number: Any) -> int:
    if (value := operator.index(number)) < 0:
        raise ValueError(f"gompi: {name} is negative: {value}")
    return value


def _is_number(value: object) -> bool:
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0)
