"""What the process holds between Init and Finalize, apart from its communicators."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

import gompi
from gompi._stand_ins.mpi.buffers import Buffer, scratch
from gompi._stand_ins.mpi.constants import ERR_OTHER
from gompi._stand_ins.mpi.errors import translated, wrong
from gompi._stand_ins.mpi.memory import on_device
from gompi._stand_ins.mpi.predefined import BYTE

groups: weakref.WeakSet[gompi.Group] = weakref.WeakSet()
"""The groups that Finalize closes."""

alone: gompi.Group | None = None
"""The group of this rank alone. It is None until Init."""


def option(name: str, default: Any) -> Any:
    """An entry of mpi4py.rc."""
    return getattr(getattr(sys.modules.get("mpi4py"), "rc", None), name, default)


def abort(reason: str) -> None:
    for group in list(groups):
        with contextlib.suppress(gompi.Error):
            group.abort(reason)


def copy(source: Buffer, target: Buffer) -> None:
    """A broadcast among one rank copies between any layouts, and between host and device."""
    if alone is None:
        raise wrong(ERR_OTHER, "MPI.Init has not been called")
    array, out = source.parts(BYTE), target.parts(BYTE)
    try:
        if on_device(array) or on_device(out):
            alone.start.broadcast(array, out=out).wait()
        else:
            alone.broadcast(array, out=out)
    except gompi.Error as error:
        raise translated(error) from None


def packed(source: Buffer) -> tuple[bytearray, Buffer]:
    """A copy of a buffer's bytes in host memory."""
    data, target = scratch(source.nbytes)
    copy(source, target)
    return data, target
