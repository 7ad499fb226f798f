"""The operations of the array API, written once for their blocking and async forms."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Generic, Literal, TypeVar, cast

from gompi import _core, _table
from gompi._fast_path import fast_methods
from gompi._order import CopyBacks
from gompi._submit import Submitter

Array = object
"""Anything with the buffer protocol, DLPack or __cuda_array_interface__, or a list of such."""
Op = Literal["sum", "product", "min", "max", "avg", "band", "bor", "bxor"]
ANY_RANK, ANY_TAG = _core.ANY_RANK, _core.ANY_TAG

Result = TypeVar("Result")
Received = TypeVar("Received")


class Operations(Generic[Result, Received]):
    """Shapes do not matter: an array stands for its elements in row-major order, and a list of
    arrays is treated as their concatenation. counts gives each rank's number of elements where
    they differ. With scale, "sum" multiplies each contribution by it first.
    """

    def __init__(
        self, group: _core.Group, mode: int, stream: int | None, copy_backs: CopyBacks
    ) -> None:
        self._submit: Callable[..., Result] = Submitter(group, mode, stream, copy_backs).submit
        # The methods are bound to a copy, since a reference cycle would keep a dropped group open
        # until the garbage collector runs.
        vars(self).update(fast_methods(copy.copy(self), group, mode, copy_backs))

    def barrier(self) -> Result:
        """Finishes once every rank has called it."""
        return self._submit(_table.BARRIER, None, 0, 0, None, None)

    def all_reduce(
        self, array: Array, op: Op = "sum", *, out: Array = None, scale: float | None = None
    ) -> Result:
        """Gives every rank the reduction of all ranks' arrays, in out or else in place."""
        return self._submit(_table.ALL_REDUCE, op, 0, 0, array, out, scale=scale)

    def reduce(
        self,
        array: Array,
        op: Op = "sum",
        *,
        root: int = 0,
        out: Array = None,
        scale: float | None = None,
    ) -> Result:
        """Gives the root the reduction, in out or else in place. Other ranks write nothing."""
        return self._submit(_table.REDUCE, op, root, 0, array, out, scale=scale)

    def scan(
        self, array: Array, op: Op = "sum", *, out: Array = None, scale: float | None = None
    ) -> Result:
        """Gives rank r the reduction of the arrays of ranks 0 to r, in out or else in place."""
        return self._submit(_table.SCAN, op, 0, 0, array, out, scale=scale)

    def exclusive_scan(
        self, array: Array, op: Op = "sum", *, out: Array = None, scale: float | None = None
    ) -> Result:
        """Is `scan` over the ranks below this one. Rank 0 writes nothing."""
        return self._submit(_table.EXCLUSIVE_SCAN, op, 0, 0, array, out, scale=scale)

    def broadcast(self, array: Array, *, root: int = 0, out: Array = None) -> Result:
        """Copies the root's array to every rank, into out or else in place."""
        return self._submit(_table.BROADCAST, None, root, 0, array, out)

    def all_gather(
        self, array: Array, out: Array, *, counts: Sequence[int] | None = None
    ) -> Result:
        """Fills out with every rank's array, in rank order. array may be its own block of out."""
        return self._submit(_table.ALL_GATHER, None, 0, 0, array, out, out_counts=counts)

    def gather(
        self, array: Array, out: Array = None, *, root: int = 0, counts: Sequence[int] | None = None
    ) -> Result:
        """Fills the root's out with every rank's array. All ranks give the same counts."""
        return self._submit(_table.GATHER, None, root, 0, array, out, out_counts=counts)

    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        op: Op = "sum",
        *,
        counts: Sequence[int] | None = None,
        scale: float | None = None,
    ) -> Result:
        """Reduces, and gives block i of the result to rank i. out may be its own block of array."""
        kind = _table.REDUCE_SCATTER
        return self._submit(kind, op, 0, 0, array, out, scale=scale, in_counts=counts)

    def scatter(
        self, array: Array, out: Array, *, root: int = 0, counts: Sequence[int] | None = None
    ) -> Result:
        """Gives block i of the root's array to rank i. Other ranks may pass None for array."""
        return self._submit(_table.SCATTER, None, root, 0, array, out, in_counts=counts)

    def all_to_all(
        self,
        array: Array,
        out: Array = None,
        *,
        counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
    ) -> Result:
        """Sends block i of array to rank i, and fills block i of out, or of array, from rank i.

        counts cuts array and out_counts cuts out; give both or neither.
        """
        kind = _table.ALL_TO_ALL
        return self._submit(kind, None, 0, 0, array, out, in_counts=counts, out_counts=out_counts)

    def send(self, array: Array, peer: int, *, tag: int = 0) -> Result:
        """Sends to a peer. Messages with the same tag arrive in order."""
        return self._submit(_table.SEND, None, peer, tag, array, None)

    def sync_send(self, array: Array, peer: int, *, tag: int = 0) -> Result:
        """Is `send`, but finishes only once the peer has received the message."""
        return self._submit(_table.SYNC_SEND, None, peer, tag, array, None)

    def recv(self, out: Array, peer: int = ANY_RANK, *, tag: int = 0) -> Received:
        """Receives into the start of out. The blocking form gives the sender's rank."""
        return cast("Received", self._submit(_table.RECV, None, peer, tag, None, out))
