"""CUDA events that a forked child never frees.

torch aborts a child that frees an event of its parent's, or a tensor that a second stream has used.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import os

import torch


class _Event(torch.cuda.Event):
    pass


def record(stream: torch.cuda.Stream) -> torch.cuda.Event:
    _watch_forks()
    event = _Event()  # type: ignore[no-untyped-call]
    event.record(stream)
    return event


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_keep_inherited)


def _keep_inherited() -> None:
    gc.freeze()  # The parent's garbage may hold works and their tensors.
    keep = ctypes.pythonapi.Py_IncRef  # Unlike a list, it also holds while the interpreter exits.
    boxed = ctypes.py_object
    _Event.__del__ = lambda event: keep(boxed(event))  # type: ignore[attr-defined]
