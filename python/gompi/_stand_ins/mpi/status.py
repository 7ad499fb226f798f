"""What a receive or a probe says of its message."""

from __future__ import annotations

from dataclasses import dataclass

from gompi._stand_ins.mpi.constants import ANY_SOURCE, ANY_TAG, SUCCESS, UNDEFINED
from gompi._stand_ins.mpi.datatypes import Datatype
from gompi._stand_ins.mpi.predefined import BYTE


@dataclass(init=False)
class Status:
    source: int = ANY_SOURCE
    tag: int = ANY_TAG
    count: int = 0
    """In bytes."""
    error: int = SUCCESS
    cancelled: bool = False

    def __init__(self, status: Status | None = None) -> None:
        if status is not None:
            vars(self).update(vars(status))

    def Get_source(self) -> int:
        return self.source

    def Get_tag(self) -> int:
        return self.tag

    def Get_error(self) -> int:
        return self.error

    def Get_count(self, datatype: Datatype = BYTE) -> int:
        return _whole(self.count, datatype.nbytes)

    def Get_elements(self, datatype: Datatype) -> int:
        return _whole(self.count, datatype.element_bytes if datatype.type else datatype.nbytes)

    def Is_cancelled(self) -> bool:
        return self.cancelled


def describe(
    status: Status | None,
    source: int = ANY_SOURCE,
    tag: int = ANY_TAG,
    nbytes: int = 0,
    cancelled: bool = False,
) -> None:
    if status is not None:
        status.source, status.tag, status.count, status.cancelled = source, tag, nbytes, cancelled


def _whole(nbytes: int, width: int) -> int:
    return width and (UNDEFINED if nbytes % width else nbytes // width)
