"""The functions of the MPI module: starting and ending, clocks, versions and attached buffers."""

from __future__ import annotations

import atexit
import math
import os
import socket
import sys
import threading
import time
import traceback
from typing import Any

import gompi
from gompi._stand_ins.mpi import process
from gompi._stand_ins.mpi.communicators import COMM_SELF, COMM_WORLD
from gompi._stand_ins.mpi.constants import ERR_OTHER, SUBVERSION, THREAD_MULTIPLE, VERSION
from gompi._stand_ins.mpi.errors import translated, wrong
from gompi._stand_ins.mpi.unawaited import buffered_sends, freed_sends

_main_thread: threading.Thread | None = None
_finalized = _announces = False
_attached: object = None


def Init() -> None:
    global _main_thread
    if Is_initialized():
        raise wrong(ERR_OTHER, "MPI.Init has already run; importing MPI does that")
    try:
        world = gompi.init(timeout=None if os.environ.get("GOMPI_TIMEOUT") else math.inf)
        process.alone = world.new_group([world.rank])
    except gompi.Error as error:
        raise translated(error) from None
    COMM_WORLD._bind(world)
    COMM_SELF._bind(process.alone)
    _main_thread = threading.current_thread()
    atexit.register(_at_exit, os.getpid())
    if _announces:
        announce()


def announce() -> None:
    """Has rank 0 say that gompi is standing in, now or once Init has told it its number."""
    global _announces
    _announces = True
    if COMM_WORLD and COMM_WORLD.rank == 0:
        print("gompi: standing in for mpi4py", file=sys.stderr, flush=True)


def _at_exit(pid: int) -> None:
    """gompi closes the groups after this, and gives what is still in flight only a few seconds."""
    if pid != os.getpid():  # A forked child inherits the handler, but not the sends.
        return
    if exception := _fatal_exception():
        # A peer that only tests its receives would take a close for an orderly end, and go on.
        process.abort("".join(traceback.format_exception_only(exception)).strip())
    else:
        buffered_sends.wait()
        freed_sends.wait()


def _fatal_exception() -> BaseException | None:
    """A prompt or a test runner also leaves exceptions in sys, but goes on after them."""
    trace = getattr(sys, "last_traceback", None)
    if trace is None or trace.tb_frame.f_back or hasattr(sys, "ps1"):
        return None
    return sys.last_value


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    Init()
    return THREAD_MULTIPLE


def Finalize() -> None:
    global _finalized
    _finalized = True
    try:
        for group in list(process.groups):
            group.close()
    except gompi.Error as error:
        raise translated(error) from None


def Is_initialized() -> bool:
    return process.alone is not None


def Is_finalized() -> bool:
    return _finalized


def Query_thread() -> int:
    return THREAD_MULTIPLE


def Is_thread_main() -> bool:
    return threading.current_thread() is _main_thread


Wtime = time.perf_counter


def Wtick() -> float:
    return time.get_clock_info("perf_counter").resolution


def Get_processor_name() -> str:
    return socket.gethostname()


def Get_version() -> tuple[int, int]:
    return VERSION, SUBVERSION


def get_vendor() -> tuple[str, tuple[int, ...]]:
    import importlib.metadata  # It is slow to load.

    try:
        version = importlib.metadata.version("gompi")
    except importlib.metadata.PackageNotFoundError:  # It runs from a checkout.
        version = "0.0.0"
    return "gompi", tuple(map(int, version.split(".")[:3]))


def Get_library_version() -> str:
    name, version = get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def Alloc_mem(size: int, info: object = None) -> memoryview:
    return memoryview(bytearray(size))


def Free_mem(mem: memoryview) -> None:
    """The garbage collector frees it."""


def Attach_buffer(buf: object) -> None:
    """Buffered sends make their own copies, so the buffer is only kept to be given back."""
    global _attached
    _attached = buf


def Detach_buffer() -> Any:
    global _attached
    buffered_sends.wait()
    detached, _attached = _attached, None
    return detached
