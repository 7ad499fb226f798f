"""Cartesian grids. Ranks are laid out in row-major order, and are never reordered."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from gompi._stand_ins.mpi.communicators import Intracomm
from gompi._stand_ins.mpi.constants import CART, ERR_ARG, ERR_DIMS, ERR_RANK, PROC_NULL
from gompi._stand_ins.mpi.errors import wrong


class Topocomm(Intracomm):
    pass


class Cartcomm(Topocomm):
    topology = CART

    @property
    def dims(self) -> list[int]:
        return list(self._grid[0])

    @property
    def periods(self) -> list[int]:
        return list(self._grid[1])

    @property
    def coords(self) -> list[int]:
        return self.Get_coords(self.rank)

    def Get_dim(self) -> int:
        return len(self.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        return self.dims, self.periods, self.coords

    dim = ndim = property(Get_dim)
    topo = property(Get_topo)

    def Get_coords(self, rank: int) -> list[int]:
        if not 0 <= rank < self.size:
            raise wrong(ERR_RANK, f"rank {rank} is not among the ranks 0 to {self.size - 1}")
        dims = self.dims
        return [rank // math.prod(dims[axis + 1 :]) % length for axis, length in enumerate(dims)]

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        if len(coords) != self.ndim or (rank := self._rank_at(coords)) == PROC_NULL:
            raise wrong(ERR_ARG, f"{list(coords)} is not within a grid of {self.dims}")
        return rank

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        if not 0 <= direction < self.ndim:
            raise wrong(ERR_DIMS, f"a grid of {self.dims} has no direction {direction}")
        source, dest = self.coords, self.coords
        source[direction] -= disp
        dest[direction] += disp
        return self._rank_at(source), self._rank_at(dest)

    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        if len(remain_dims) != self.ndim:
            raise wrong(ERR_DIMS, f"remain_dims needs an entry for each of {self.dims}")
        corner = [0 if kept else at for at, kept in zip(self.coords, remain_dims, strict=True)]
        part = Cartcomm(self.Split(self._rank_at(corner), self.rank))
        axes = [axis for axis, kept in enumerate(remain_dims) if kept]
        part._grid = [self.dims[axis] for axis in axes], [self.periods[axis] for axis in axes]
        return part

    def _rank_at(self, coords: Sequence[int]) -> int:
        rank = 0
        for at, length, wraps in zip(coords, *self._grid, strict=True):
            if not wraps and not 0 <= at < length:
                return PROC_NULL
            rank = rank * length + int(at) % length
        return rank


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """Fills the zeros of dims with lengths that are as near each other as can be, falling."""
    given = [int(length) for length in dims] if isinstance(dims, Iterable) else [0] * dims
    fixed, free = math.prod(filter(None, given)), given.count(0)
    if nnodes < 1 or min(given, default=0) < 0 or nnodes % fixed or (not free and fixed != nnodes):
        raise wrong(ERR_DIMS, f"no grid of {nnodes} ranks has the dims {given}")
    lengths = iter(_most_even_factors(nnodes // fixed, free))
    return [length or next(lengths) for length in given]


def _most_even_factors(number: int, count: int) -> list[int]:
    if count <= 1:
        return [number] * count
    for largest in range(1, number):
        if number % largest == 0 and largest**count >= number:
            rest = _most_even_factors(number // largest, count - 1)
            if rest[0] <= largest:
                return [largest, *rest]
    return [number] + [1] * (count - 1)
