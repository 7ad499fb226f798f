"""Collectives of pickled objects. Each moves the lengths first, and then the bytes."""

from __future__ import annotations

import functools
import itertools
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gompi._stand_ins.mpi.base import Base
from gompi._stand_ins.mpi.operators import SUM
from gompi._stand_ins.mpi.pickling import pickle

Combine = Callable[[Any, Any], Any]


class ObjectCollectives(Base):
    def barrier(self) -> None:
        self._call("barrier")

    def bcast(self, obj: object, root: int = 0) -> Any:
        data = pickle.dumps(obj) if self._is_root(root) else b""
        length = array("q", [len(data)])
        self._call("broadcast", length, root=root)
        received = bytearray(length[0])
        self._call("broadcast", data if self.rank == root else None, root=root, out=received)
        return pickle.loads(received)

    def allgather(self, sendobj: object) -> list[Any]:
        data = pickle.dumps(sendobj)
        lengths = self._lengths("all_gather", [data])
        received = bytearray(sum(lengths))
        self._call("all_gather", data, received, counts=_if_uneven(lengths))
        return _load_each(received, lengths)

    def gather(self, sendobj: object, root: int = 0) -> list[Any] | None:
        is_root, data = self._is_root(root), pickle.dumps(sendobj)
        lengths = self._lengths("all_gather", [data])
        received = bytearray(sum(lengths) if is_root else 0)
        self._call("gather", data, received, root=root, counts=_if_uneven(lengths))
        return _load_each(received, lengths) if is_root else None

    def scatter(self, sendobj: Iterable[object] | None, root: int = 0) -> Any:
        parts = self._dump_each(sendobj) if self._is_root(root) else [b""] * self.size
        lengths = array("q", map(len, parts))
        self._call("broadcast", lengths, root=root)
        received = bytearray(lengths[self.rank])
        self._call("scatter", b"".join(parts), received, root=root, counts=_if_uneven(lengths))
        return pickle.loads(received)

    def alltoall(self, sendobj: Iterable[object] | None) -> list[Any]:
        parts = self._dump_each(sendobj)
        sent, lengths = list(map(len, parts)), self._lengths("all_to_all", parts)
        received = bytearray(sum(lengths))
        self._call("all_to_all", b"".join(parts), received, counts=sent, out_counts=lengths)
        return _load_each(received, lengths)

    def reduce(self, sendobj: object, op: Combine = SUM, root: int = 0) -> Any:
        objects = self.gather(sendobj, root)
        return None if objects is None else functools.reduce(op, objects)

    def allreduce(self, sendobj: object, op: Combine = SUM) -> Any:
        return self.bcast(self.reduce(sendobj, op))

    def scan(self, sendobj: object, op: Combine = SUM) -> Any:
        return self.scatter(itertools.accumulate(self.gather(sendobj) or (), op))

    def exscan(self, sendobj: object, op: Combine = SUM) -> Any:
        lower = (self.gather(sendobj) or [])[:-1]
        return self.scatter(itertools.chain([None], itertools.accumulate(lower, op)))

    def _lengths(self, operation: str, parts: Sequence[bytes]) -> array[int]:
        lengths = array("q", [0] * self.size)
        self._call(operation, array("q", map(len, parts)), lengths)
        return lengths

    def _dump_each(self, objects: Iterable[object] | None) -> list[bytes]:
        parts = list(map(pickle.dumps, [None] * self.size if objects is None else objects))
        if len(parts) != self.size:
            raise ValueError(f"gompi: there are {len(parts)} objects for {self.size} ranks")
        return parts


def _if_uneven(lengths: array[int]) -> array[int] | None:
    """A call without counts takes the array API's fast path."""
    return lengths if min(lengths) != max(lengths) else None


def _load_each(data: bytearray, lengths: array[int]) -> list[Any]:
    cuts = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [pickle.loads(memoryview(data)[start:end]) for start, end in cuts]
