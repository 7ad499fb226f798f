"""A datatype says which bytes of a buffer make one item, and what elements those hold."""

from __future__ import annotations

import itertools
import math
import pkgutil
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from gompi._stand_ins.mpi.constants import ERR_ARG, ERR_COUNT, ORDER_C
from gompi._stand_ins.mpi.errors import wrong

Run = tuple[int, int]
"""The offset and the length of some adjacent bytes."""


class Datatype:
    def __init__(self, nbytes: int = 0, *, name: str = "", code: str = "", type: int = 0) -> None:
        self.name = name
        self.typechar = code  # NumPy's description of a predefined type.
        self.lb, self.extent, self.size = 0, nbytes, nbytes
        self.runs: list[Run] = [(0, nbytes)] if nbytes else []
        self.nbytes = nbytes  # What a message carries. Unlike size, it includes a pair's padding.
        self.type = type  # This is gompi's type for the elements, or 0 if they move as bytes.
        self.element_bytes = nbytes if type else 1
        self.alignment = min(nbytes & -nbytes, 16) or 1
        self.is_predefined = bool(name)

    def __repr__(self) -> str:
        return f"MPI.{self.name[4:]}" if self.is_predefined else f"<{self.size}-byte MPI.Datatype>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A predefined datatype is known by identity, so a copy must be the datatype itself."""
        if not self.is_predefined:
            return super().__reduce_ex__(protocol)
        return pkgutil.resolve_name, (f"{__package__}.predefined:{self.name[4:]}",)

    def __bool__(self) -> bool:
        return self.name != "MPI_DATATYPE_NULL"

    @property
    def dense(self) -> bool:
        """Whether any number of items are one run."""
        return self.runs == [(0, self.extent)]

    @property
    def ub(self) -> int:
        return self.lb + self.extent

    def Get_size(self) -> int:
        return self.size

    def Get_extent(self) -> tuple[int, int]:
        return self.lb, self.extent

    def Get_name(self) -> str:
        return self.name

    def Commit(self) -> Datatype:
        return self

    def Free(self) -> None:
        """A datatype holds nothing that the garbage collector does not free."""

    free = Free

    def Dup(self) -> Datatype:
        return self.Create_contiguous(1)

    def Create_contiguous(self, count: int) -> Datatype:
        return _derive([(count, 0, self)])

    def Create_vector(self, count: int, blocklength: int, stride: int) -> Datatype:
        return self.Create_hvector(count, blocklength, stride * self.extent)

    def Create_hvector(self, count: int, blocklength: int, stride: int) -> Datatype:
        return self.Create_hindexed_block(blocklength, [i * stride for i in range(count)])

    def Create_indexed(self, blocklengths: Sequence[int], displacements: Sequence[int]) -> Datatype:
        return self.Create_hindexed(blocklengths, [d * self.extent for d in displacements])

    def Create_indexed_block(self, blocklength: int, displacements: Sequence[int]) -> Datatype:
        return self.Create_indexed([blocklength] * len(displacements), displacements)

    def Create_hindexed_block(self, blocklength: int, displacements: Sequence[int]) -> Datatype:
        return self.Create_hindexed([blocklength] * len(displacements), displacements)

    def Create_hindexed(
        self, blocklengths: Sequence[int], displacements: Sequence[int]
    ) -> Datatype:
        if len(displacements) == 0:
            return self.Create_contiguous(0)
        return self.Create_struct(blocklengths, displacements, [self] * len(displacements))

    @classmethod
    def Create_struct(
        cls,
        blocklengths: Sequence[int],
        displacements: Sequence[int],
        datatypes: Sequence[Datatype],
    ) -> Datatype:
        return _derive(zip(blocklengths, displacements, datatypes, strict=True))

    def Create_resized(self, lb: int, extent: int) -> Datatype:
        resized = self.Dup()
        resized.lb, resized.extent = lb, extent
        return resized

    def Create_subarray(
        self,
        sizes: Sequence[int],
        subsizes: Sequence[int],
        starts: Sequence[int],
        order: int = ORDER_C,
    ) -> Datatype:
        axes = list(zip(sizes, subsizes, starts, strict=True))
        if not axes or not all(0 <= start <= size - length for size, length, start in axes):
            raise wrong(ERR_ARG, f"a subarray of {subsizes} at {starts} is not within {sizes}")
        inner = self
        for size, length, start in reversed(axes) if order == ORDER_C else axes:
            inner = inner.Create_indexed([length], [start]).Create_resized(0, size * inner.extent)
        return inner

    def runs_of(self, count: int, offset: int) -> Iterable[Run]:
        """Where count items lie, if the first is at offset."""
        if self.dense:
            return [(offset, count * self.extent)] if count else []
        starts = (offset + item * self.extent for item in range(count))
        return ((start + at, length) for start in starts for at, length in self.runs)


def _derive(given: Iterable[tuple[int, int, Datatype]]) -> Datatype:
    """Makes a type of blocks, each a number of items of a datatype at an offset in bytes."""
    blocks = [(int(count), int(offset), datatype) for count, offset, datatype in given]
    if any(count < 0 for count, _, _ in blocks):
        raise wrong(ERR_COUNT, "a block of a datatype has a negative length")
    derived = Datatype()
    for start, length in itertools.chain.from_iterable(t.runs_of(n, at) for n, at, t in blocks):
        if derived.runs and sum(derived.runs[-1]) == start:
            start, before = derived.runs.pop()
            length += before
        derived.runs.append((start, length))
    derived.size = sum(count * datatype.size for count, _, datatype in blocks)
    derived.nbytes = sum(length for _, length in derived.runs)
    derived.alignment = max((datatype.alignment for _, _, datatype in blocks), default=1)
    if filled := [block for block in blocks if block[0]]:
        derived.lb = min(offset + datatype.lb for _, offset, datatype in filled)
        derived.extent = max(at + t.lb + n * t.extent for n, at, t in filled) - derived.lb
    if len(elements := {(t.type, t.element_bytes) for _, _, t in blocks}) == 1:
        derived.type, derived.element_bytes = elements.pop()
    else:  # A C compiler pads a struct to the alignment of its widest member.
        derived.extent = math.ceil(derived.extent / derived.alignment) * derived.alignment
    return derived
