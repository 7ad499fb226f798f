"""Communicators: how they are made, compared and ended. Each has a gompi group of its own."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import gompi
from gompi import _core
from gompi._stand_ins.mpi import constants, launcher, process, refused
from gompi._stand_ins.mpi.collectives import Collectives
from gompi._stand_ins.mpi.constants import ERR_ARG, ERR_COMM, ERR_DIMS, ERR_GROUP, UNDEFINED
from gompi._stand_ins.mpi.errors import wrong
from gompi._stand_ins.mpi.fast_path import NAMES, fast_methods
from gompi._stand_ins.mpi.object_collectives import ObjectCollectives
from gompi._stand_ins.mpi.object_transfers import ObjectTransfers
from gompi._stand_ins.mpi.rank_groups import Group
from gompi._stand_ins.mpi.reductions import Reductions
from gompi._stand_ins.mpi.vectors import Vectors

if TYPE_CHECKING:
    from gompi._stand_ins.mpi.grids import Cartcomm

C = TypeVar("C", bound="Comm")
_ATTRIBUTES = {constants.TAG_UB: 2**31 - 1, constants.WTIME_IS_GLOBAL: False}


class Comm(Collectives, Vectors, Reductions, ObjectCollectives, ObjectTransfers):
    name = ""
    topology = UNDEFINED
    is_inter, is_intra = False, True
    _grid: tuple[list[int], list[int]] = [], []  # A Cartcomm's dims and periods.

    def __new__(cls: type[C], comm: Comm | None = None) -> C:
        """Gives another handle on comm, or a null one."""
        made = super().__new__(cls)
        if comm is not None:
            made._grid = comm._grid
            made._bind(comm._bound)
        return made

    def _bind(self: C, group: gompi.Group | None) -> C:
        if group is not None:
            process.groups.add(group)
            # The fast methods fall back on other handles, since a reference cycle would keep the
            # group open. A blocking method's fallback may use the fast nonblocking ones.
            plain, starting = Comm(), Comm()
            self._bound = plain._bound = starting._bound = group
            vars(starting).update(started := fast_methods(type(self), plain, group, _core.START))
            vars(self).update(started, **fast_methods(type(self), starting, group, _core.BLOCK))
        return self

    def __bool__(self) -> bool:
        return self._bound is not None

    def __eq__(self, other: object) -> bool:
        return self._bound is other._bound if isinstance(other, Comm) else NotImplemented

    def __reduce__(self) -> str:
        for name in ("COMM_NULL", "COMM_WORLD", "COMM_SELF"):
            if self is globals()[name]:
                return name
        raise ValueError("gompi: only a predefined communicator can be pickled or copied")

    def Dup(self: C, info: object = None) -> C:
        duplicate = Comm.__new__(type(self))._bind(self._call("new_group", range(self.size)))
        duplicate._grid = self._grid
        return duplicate

    Clone = Dup_with_info = Dup

    def Split(self, color: int = 0, key: int = 0) -> Intracomm:
        if color < 0 and color != UNDEFINED:
            raise wrong(ERR_ARG, f"color is {color}, but may be negative only as MPI.UNDEFINED")
        return Intracomm()._bind(self._call("split", int(color), int(key)))

    def Split_type(self, split_type: int, key: int = 0, info: object = None) -> Intracomm:
        if split_type not in (constants.COMM_TYPE_SHARED, UNDEFINED):
            raise wrong(ERR_ARG, "Split_type knows only MPI.COMM_TYPE_SHARED and MPI.UNDEFINED")
        hosts = self.allgather(os.environ.get("GOMPI_HOST_ID") or socket.gethostname())
        first_on_host = hosts.index(hosts[self.rank])
        return self.Split(UNDEFINED if split_type == UNDEFINED else first_on_host, key)

    def Create(self, group: Group) -> Intracomm:
        if UNDEFINED in (ranks := group.Translate_ranks(None, self.Get_group())):
            raise wrong(ERR_GROUP, "the group has ranks that the communicator lacks")
        return Intracomm()._bind(self._call("new_group", ranks) if self.rank in ranks else None)

    def Free(self) -> None:
        """The group closes once the requests that are still in flight have let go of it."""
        if self is COMM_WORLD or self is COMM_SELF or not self:
            raise wrong(ERR_COMM, "a null or predefined communicator cannot be freed")
        for name in NAMES:
            vars(self).pop(name, None)
        self._bound = None

    def free(self) -> None:
        if self and self is not COMM_WORLD and self is not COMM_SELF:
            self.Free()

    def Abort(self, errorcode: int = 0) -> NoReturn:
        reason = f"MPI.Abort with error code {errorcode}"
        with contextlib.suppress(OSError, ValueError, gompi.Error):
            sys.stdout.flush()
            print(f"gompi: rank {COMM_WORLD.rank} called {reason}", file=sys.stderr, flush=True)
        process.abort(reason)
        launcher.end_job(errorcode)

    def Get_group(self) -> Group:
        return Group(self._group.ranks)

    group = property(Get_group)

    def Compare(self, comm: Comm) -> int:
        likeness = self.Get_group().Compare(comm.Get_group())
        return constants.CONGRUENT if likeness == constants.IDENT and self != comm else likeness

    def Get_attr(self, keyval: int) -> Any:
        return _ATTRIBUTES.get(keyval)

    def Get_name(self) -> str:
        return self.name

    def Set_name(self, name: str) -> None:
        self.name = name

    def Get_topology(self) -> int:
        return self.topology

    def Is_inter(self) -> bool:
        return False

    def Is_intra(self) -> bool:
        return True

    def Set_errhandler(self, errhandler: object) -> None:
        """Errors are always raised as exceptions."""

    @classmethod
    def Get_parent(cls) -> Comm:
        """No process of the stand-in's has been spawned."""
        return COMM_NULL


class Intracomm(Comm):
    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        return self.Create(group)

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        from gompi._stand_ins.mpi.grids import Cartcomm

        lengths = [int(length) for length in dims]
        wraps = [bool(periods)] * len(lengths) if isinstance(periods, int | None) else periods
        if len(wraps) != len(lengths) or min(lengths, default=1) < 1:
            raise wrong(ERR_DIMS, f"dims {lengths} and periods {list(wraps)} do not make a grid")
        if (size := math.prod(lengths)) > self.size:
            raise wrong(ERR_DIMS, f"a grid of {lengths} needs more than {self.size} ranks")
        grid = Cartcomm(self.Create(self.Get_group().Incl(range(size))))
        grid._grid = lengths, [int(bool(wrap)) for wrap in wraps]
        return grid


refused.add_methods(Comm)

COMM_NULL, COMM_WORLD, COMM_SELF = Comm(), Intracomm(), Intracomm()
COMM_WORLD.name, COMM_SELF.name = "MPI_COMM_WORLD", "MPI_COMM_SELF"
