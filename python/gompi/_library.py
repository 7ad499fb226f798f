"""Loads libgompi.so and declares gompi.h to ctypes.

Loading starts the Go runtime, which does not survive fork, so it is put off until first use.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path
from typing import Any

from gompi._errors import BY_CODE, Error

ABI_VERSION = 1
PENDING = 1
NO_TIMEOUT = 2**63 - 1
GIVEN_RANK, GIVEN_DEVICE = 1, 2
PATH = Path(__file__).with_name("libgompi.so")


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("given", c_uint32),
        ("rank", c_int32),
        ("size", c_int32),
        ("device", c_int32),
        ("vcis", c_int32),
        ("timeout_ms", c_int64),
        ("address", c_char_p),
        ("secret", c_char_p),
        ("ticket", c_char_p),
        ("job_ranks", ctypes.POINTER(c_int32)),
    )


_HANDLE, _POINTER = c_uint64, c_void_p
_ARGUMENTS: dict[str, list[Any]] = {
    "init": [_POINTER, _POINTER, _POINTER],
    "ticket": [_POINTER, _POINTER],
    "new_group": [_HANDLE, _POINTER, c_int32, _POINTER, _POINTER],
    "split": [_HANDLE, c_int32, c_int32, _POINTER, _POINTER],
    "join": [_POINTER, _POINTER, _POINTER],
    "grow": [_HANDLE, c_int32, _POINTER, _POINTER, _POINTER],
    "shrink_at_least": [_HANDLE, c_int32, _POINTER, c_int32, _POINTER, _POINTER],
    "reserve": [_HANDLE, _POINTER, _POINTER],
    "close": [_HANDLE, _POINTER],
    "abort": [_HANDLE, c_char_p],
    "set_timeout": [_HANDLE, c_int64],
    "rank": [_HANDLE, _POINTER],
    "size": [_HANDLE, _POINTER],
    "ranks": [_HANDLE, _POINTER, c_int32],
    "group_error": [_HANDLE],
    "status": [_HANDLE, _POINTER],
    "work_wait_for": [_HANDLE, c_int32],
    "work_poll": [_HANDLE],
    "work_cancel": [_HANDLE],
    "work_order": [_HANDLE, _POINTER],
    "work_source": [_HANDLE, _POINTER],
    "work_count": [_HANDLE, _POINTER],
    "work_tag": [_HANDLE, _POINTER],
    "work_claim": [_HANDLE, _POINTER],
    "work_withdraw": [_HANDLE, _POINTER],
    "work_group": [_HANDLE, _POINTER],
    "work_free": [_HANDLE],
}


@functools.cache
def load() -> ctypes.CDLL:
    """The library. Its functions release the GIL."""
    if not PATH.exists():
        raise Error(f"gompi: {PATH} is missing; build it with `pip install .` in the checkout")
    lib = ctypes.CDLL(str(PATH))
    if (version := lib.gompi_abi_version()) != ABI_VERSION:
        raise Error(f"gompi: {PATH} has ABI version {version}, not {ABI_VERSION}; reinstall gompi")
    for name, arguments in _ARGUMENTS.items():
        getattr(lib, "gompi_" + name).argtypes = arguments
    lib.gompi_last_error.restype = c_char_p
    return lib


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int32), ("doc", c_char_p))


_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80
_new_function = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@functools.cache
def _definition(symbol: str, doc: str | None) -> int:
    function = ctypes.cast(getattr(load(), symbol), c_void_p)
    definition = _MethodDef(symbol.encode(), function, _METH_FASTCALL)
    if doc:
        definition.name, definition.doc = doc.partition("(")[0].encode(), doc.encode()
        definition.flags |= _METH_KEYWORDS
    ctypes.pythonapi.Py_IncRef(py_object(definition))  # Functions may outlive the module.
    return ctypes.addressof(definition)


def builtin(symbol: str, *context: object, doc: str | None = None) -> Callable[..., Any]:
    """An entry point of cabi/python.h as a built-in function, with context as its self.

    A function that users call has a doc, which begins with its signature, and takes keywords. The
    internal ones do not check the number of their arguments.
    """
    function: Callable[..., Any] = _new_function(_definition(symbol, doc), context, None)
    return function


def error(code: int) -> Error:
    """The exception for a code that this thread has just been given."""
    return BY_CODE.get(code, Error)(load().gompi_last_error().decode(errors="replace"))


def check(code: int) -> None:
    if code == PENDING:
        raise Error("gompi: the work has not finished; wait for it first")
    if code:
        raise error(code)


def take_text(pointer: c_char_p) -> str:
    """Copies and frees a string that the library allocated."""
    text = (pointer.value or b"").decode()
    ctypes.CDLL(None).free(pointer)
    return text
