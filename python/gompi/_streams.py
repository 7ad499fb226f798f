"""CUDA streams, through the driver."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any

from gompi._arguments import shown
from gompi._errors import ArgumentError, CudaError

_LEGACY = 1  # This is CU_STREAM_LEGACY, which gompi calls 0.
_EVENT_DISABLE_TIMING = 2
_NON_BLOCKING = 1
_HIGH_PRIORITY = -1
_CAPTURE_MODE_RELAXED = 2


def stream_handle(stream: Any) -> int:
    """The CUstream of a number, or of a stream from CuPy, Numba, torch or cuda.core."""
    handle = stream
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        for name in ("cuda_stream", "ptr", "handle"):
            if hasattr(stream, name):
                handle = getattr(stream, name)
                break
    if isinstance(handle, c_void_p):
        handle = handle.value or 0
    try:
        # The handles of NVIDIA's own bindings convert to int but are not indices.
        number = int(handle) if hasattr(handle, "getPtr") else operator.index(handle)
    except TypeError:
        number = -1
    if not 0 <= number < 2**64:
        raise ArgumentError(
            f"gompi: stream must be a CUDA stream or its handle, not {shown(stream)}"
        )
    return 0 if number == _LEGACY else number


def follow(stream: int, earlier: int) -> None:
    """Makes later work on stream wait for what is now on earlier. The host does not wait."""
    if stream == earlier:
        return
    context, event = c_void_p(), c_void_p()
    with ExitStack() as undo:
        # A default stream has no context of its own, and this thread may have none current.
        _call("cuStreamGetCtx", c_void_p(max(stream, earlier)), byref(context))
        _call("cuCtxPushCurrent_v2", context)
        undo.callback(_call, "cuCtxPopCurrent_v2", byref(context))
        _call("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
        undo.callback(_call, "cuEventDestroy_v2", event)
        _call("cuEventRecord", event, c_void_p(earlier))
        _call("cuStreamWaitEvent", c_void_p(stream), event, 0)


@contextmanager
def managing(device: int) -> Iterator[None]:
    """Enters a device's context, in the capture mode in which no call invalidates a capture."""
    context, mode = c_void_p(), c_int(_CAPTURE_MODE_RELAXED)
    with ExitStack() as undo:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))
        undo.callback(_call, "cuThreadExchangeStreamCaptureMode", byref(mode))
        # The context is never released, because the streams made in it are never destroyed.
        _call("cuDevicePrimaryCtxRetain", byref(context), device)
        _call("cuCtxPushCurrent_v2", context)
        undo.callback(_call, "cuCtxPopCurrent_v2", byref(context))
        yield


def create() -> int:
    """A new stream on the device that this thread is `managing`."""
    stream = c_void_p()
    _call("cuStreamCreateWithPriority", byref(stream), _NON_BLOCKING, _HIGH_PRIORITY)
    return stream.value or 0


def is_capturing(stream: int) -> bool:
    status = c_int()
    _call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return status.value != 0


def is_idle(stream: int) -> bool:
    return not is_capturing(stream) and _driver().cuStreamQuery(c_void_p(stream)) == 0


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as failure:
        raise CudaError(f"gompi: cannot order CUDA streams without a driver: {failure}") from None


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        name = c_char_p()
        _driver().cuGetErrorName(code, byref(name))
        reason = name.value.decode() if name.value else f"error {code}"
        raise CudaError(f"gompi: preparing the streams of a call: {function}: {reason}")
