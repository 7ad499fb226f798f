"""Groups, works and the packed call: what the array API and the torch adapter stand on.

Memory is plain numbers here. A call crosses into the library once.
Waits release the GIL and come back every SLICE_MS for signals; an exception that interrupts one
cancels what it waited for, so the buffers are the caller's again. The library itself refuses
calls from a forked child.
"""

from __future__ import annotations

import json
import math
import struct
import sys
import time
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int32, c_int64, c_uint64, sizeof
from itertools import starmap
from typing import Any

from gompi import _library
from gompi._errors import ArgumentError, ClosedError, Error, ForkedError
from gompi._library import PENDING, check, error

# The enums of gompi.h.
BARRIER, ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER = range(1, 7)
ALL_TO_ALL, GATHER, SCATTER, SEND, RECV = range(7, 12)
SUM, PRODUCT, MIN, MAX, AVG, PREMUL_SUM, BAND, BOR, BXOR = range(1, 10)
BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64 = range(1, 10)
FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = range(10, 16)
FLOAT8_E4M3, FLOAT8_E5M2 = 16, 17
ANY_RANK = -1
_JOINED = -1

Buffer = tuple[int, int, int]
"""Address, number of elements and type. Where a call takes a list of them, they are joined."""
NONE: Buffer = (0, 0, 0)

SLICE_MS = 50
# How a call is submitted.
BLOCK = SLICE_MS  # as gompi_do; gives None, but a finished Work for a receive from ANY_RANK
START = -1  # as gompi_start; always gives a Work

_BUFFER = "Qqi4x"
_CALL = struct.Struct(f"=IiiiQ{_BUFFER}{_BUFFER}diiQqQqQ")  # a gompi_call
_pack, _CALL_SIZE = _CALL.pack, _CALL.size
_pack_buffer = struct.Struct(f"={_BUFFER}").pack

_kept: dict[int, object] = {}  # by work handle: what owns the memory of a call in flight
_dropped: deque[int] = deque()  # works in flight whose Work is gone


class Work:
    """A call in flight. Whatever was given as `keep` lives until it has finished."""

    __slots__ = ("__weakref__", "_handle", "_lib")

    def __init__(self, handle: int, keep: object = None) -> None:
        self._lib = _library.load()
        self._handle = handle
        _kept[handle] = keep
        if _dropped:
            _release_dropped()

    def wait(self, timeout: float | None = None) -> bool:
        """Raises the call's error. Gives False if it is still in flight after timeout seconds."""
        wait_for, handle = self._lib.gompi_work_wait_for, self._handle
        try:
            if timeout is None:
                while (code := wait_for(handle, SLICE_MS)) == PENDING:
                    pass
            else:
                deadline = time.monotonic() + timeout
                while (code := wait_for(handle, _slice_until(deadline))) == PENDING:
                    if time.monotonic() >= deadline:
                        return False
        except BaseException:
            self.cancel()
            raise
        failure = error(code) if code else None
        _kept[handle] = None
        if failure:
            raise failure
        return True

    def poll(self) -> bool:
        """Whether the call has finished, well or not, on the device too."""
        return bool(self._lib.gompi_work_poll(self._handle) != PENDING)

    def cancel(self) -> None:
        """Ends the call now. That aborts the group, except for an unmatched host receive."""
        self._lib.gompi_work_cancel(self._handle)

    def order(self, stream: int) -> None:
        """Makes a CUDA stream wait for the call, without blocking the host."""
        check(self._lib.gompi_work_order(self._handle, stream))

    def source(self) -> int:
        """The sender of a finished receive."""
        rank = c_int32()
        check(self._lib.gompi_work_source(self._handle, byref(rank)))
        return rank.value

    def count(self) -> int:
        """The number of elements that a finished receive got."""
        count = c_int64()
        check(self._lib.gompi_work_count(self._handle, byref(count)))
        return count.value

    def group(self) -> Group | None:
        """Waits for a work that makes a group, and takes that group."""
        self.wait()
        handle = c_uint64()
        check(self._lib.gompi_work_group(self._handle, byref(handle)))
        return Group(handle.value) if handle.value else None

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():  # every group has been closed by now, and Go may no longer be entered
            return
        handle = self._handle
        if _kept.get(handle) is not None and self._lib.gompi_work_poll(handle) == PENDING:
            _dropped.append(handle)
        else:
            self._lib.gompi_work_free(handle)
            _kept.pop(handle, None)


def _slice_until(deadline: float) -> int:
    return math.ceil(max(0.0, min(SLICE_MS, (deadline - time.monotonic()) * 1000)))


def _release_dropped() -> None:
    """Lets go of dropped works that have finished. Two still in flight end the search."""
    lib, in_flight = _library.load(), 0
    while in_flight < 2:
        try:
            handle = _dropped.popleft()
        except IndexError:
            return
        if lib.gompi_work_poll(handle) == PENDING:
            _dropped.append(handle)
            in_flight += 1
        else:
            lib.gompi_work_free(handle)
            del _kept[handle]


def settle(result: int, mode: int, keep: object) -> Work:
    """Deals with a submit's result other than 0: an error code, negated, or a work."""
    if result < 0:
        raise error(-result)
    work = Work(result, keep)
    if mode != START:
        work.wait()
    return work


_Submit = Callable[..., Work | None]


class Group:
    """Owns a group handle. When collected it closes the group in the background."""

    __slots__ = ("__weakref__", "_lib", "_parent", "_submit", "handle", "rank", "size")

    def __init__(self, handle: int, parent: Group | None = None) -> None:
        self._lib = _library.load()
        self._parent = parent  # a reserved VCI lasts only as long as its parent
        self._submit: _Submit = _library.builtin("gompi_py_submit_packed", handle, settle)
        self.handle = handle
        rank, size = c_int32(), c_int32()
        check(self._lib.gompi_rank(handle, byref(rank)))
        check(self._lib.gompi_size(handle, byref(size)))
        self.rank: int = rank.value
        self.size: int = size.value

    def call(
        self,
        mode: int,
        kind: int,
        op: int = 0,
        source: Buffer | list[Buffer] = NONE,
        out: Buffer | list[Buffer] = NONE,
        stream: int = 0,
        root: int = 0,
        keep: object = None,
        *,
        scale: float = 1.0,
        peer: int = 0,
        tag: int = 0,
        in_counts: Sequence[int] | None = None,
        out_counts: Sequence[int] | None = None,
        type_name: str = "",
    ) -> Work | None:
        """Submits a gompi_call. In mode BLOCK a Work that comes back has already finished."""
        lists: list[array[int]] = []  # what the packed call points to
        try:
            in_address, in_count, in_type = (
                _join(source, lists) if isinstance(source, list) else source
            )
            out_address, out_count, out_type = _join(out, lists) if isinstance(out, list) else out
            in_values, in_length = (0, 0) if in_counts is None else _list(in_counts, lists)
            out_values, out_length = (0, 0) if out_counts is None else _list(out_counts, lists)
            packed = _pack(
                _CALL_SIZE, kind, op, root, stream,
                in_address, in_count, in_type, out_address, out_count, out_type,
                scale, peer, tag, in_values, in_length, out_values, out_length,
                _text(type_name, lists) if type_name else 0,
            )  # fmt: skip
        except struct.error as reason:
            raise ArgumentError(
                f"gompi: a root, peer, tag, count or scale is not a number in range ({reason})"
            ) from None
        return self._submit(mode, keep, packed)

    def reserve(self, stream: int) -> Group:
        handle = c_uint64()
        check(self._lib.gompi_reserve(self.handle, stream, byref(handle)))
        return Group(handle.value, self)

    def new_group(self, ranks: Sequence[int]) -> Group:
        return _make(self._lib.gompi_new_group, self.handle, *_ranks(ranks))

    def shrink(self, exclude: Sequence[int] = ()) -> Group:
        return _make(self._lib.gompi_shrink, self.handle, *_ranks(exclude))

    def split(self, color: int, key: int) -> Group | None:
        color, key = _int32("color", color), _int32("key", key)
        return _begin(self._lib.gompi_split, self.handle, color, key, None).group()

    def ranks(self) -> list[int]:
        """Each rank's number in the group that `init` returned."""
        ranks = (c_int32 * self.size)()
        check(self._lib.gompi_ranks(self.handle, ranks, self.size))
        return list(ranks)

    def set_timeout(self, seconds: float | None) -> None:
        """Changes this rank's timeout, for the calls in flight too. None waits without limit."""
        milliseconds = _milliseconds(math.inf if seconds is None else seconds)
        check(self._lib.gompi_set_timeout(self.handle, milliseconds))

    def error(self) -> Error | None:
        """The failure that ended the group."""
        code = self._lib.gompi_group_error(self.handle)
        return error(code) if code else None

    def status(self) -> dict[str, Any]:
        text = c_char_p()
        check(self._lib.gompi_status(self.handle, byref(text)))
        status: dict[str, Any] = json.loads(_library.take_text(text))
        return status

    def abort(self, reason: str = "") -> None:
        """Does nothing to a closed group."""
        if code := self._lib.gompi_abort(self.handle, reason.encode(errors="replace")):
            failure = error(code)
            if not isinstance(failure, ClosedError):
                raise failure

    def close(self) -> None:
        """Does nothing to a closed group, or in a forked child."""
        try:
            work = _begin(self._lib.gompi_close, self.handle)
        except (ClosedError, ForkedError):
            return
        try:
            work.wait()
        finally:
            _release_dropped()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():
            return
        work = c_uint64()
        if not self._lib.gompi_close(self.handle, byref(work)):
            self._lib.gompi_work_free(work)


def _join(parts: list[Buffer], lists: list[array[int]]) -> Buffer:
    lists.append(array("q", b"".join(starmap(_pack_buffer, parts))))
    return lists[-1].buffer_info()[0], len(parts), _JOINED


def _list(counts: Sequence[int], lists: list[array[int]]) -> tuple[int, int]:
    if len(counts) == 0:
        raise ArgumentError("gompi: the list of counts is empty; it needs one for each rank")
    lists.append(array("q", struct.pack(f"{len(counts)}q", *counts)))
    return lists[-1].buffer_info()


def _text(text: str, lists: list[array[int]]) -> int:
    lists.append(array("B", text.encode(errors="replace") + b"\0"))
    return lists[-1].buffer_info()[0]


def _int32(name: str, value: int) -> int:
    """ctypes would wrap a number that is too large."""
    try:
        return int(struct.unpack("i", struct.pack("i", value))[0])
    except struct.error:
        raise ArgumentError(f"gompi: {name} must be a 32-bit integer, not {value!r}") from None


def _ranks(ranks: Sequence[int]) -> tuple[Any, int]:
    values = [_int32("a rank", rank) for rank in ranks]
    return (c_int32 * len(values))(*values), len(values)


def _begin(function: Any, *arguments: object) -> Work:
    """Calls one of the functions that wait for peers, in the form that gives a work."""
    handle = c_uint64()
    check(function(*arguments, byref(handle)))
    return Work(handle.value)


def _make(function: Any, *arguments: object) -> Group:
    group = _begin(function, *arguments, None).group()
    assert group is not None
    return group


def _milliseconds(timeout: float) -> int:
    if not timeout > 0:
        raise ArgumentError(f"gompi: timeout must be above 0 seconds, not {timeout}")
    return math.ceil(min(timeout * 1000, _library.NO_TIMEOUT))


def _options(timeout: float | None) -> _library.Options:
    options = _library.Options(struct_size=sizeof(_library.Options))
    if timeout is not None:
        options.timeout_ms = _milliseconds(timeout)
    return options


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    address: str | None = None,
    secret: str | None = None,
    ticket: str | None = None,
    timeout: float | None = None,
    device: int | None = None,
    vcis: int | None = None,
    job_ranks: Sequence[int] = (),
) -> Group:
    """gompi_init. What is None comes from the environment; timeout is in seconds."""
    options = _options(timeout)
    if rank is not None and size is not None:
        options.given |= _library.GIVEN_RANK
        options.rank, options.size = _int32("rank", rank), _int32("size", size)
        if len(job_ranks) == size:
            options.job_ranks = _ranks(job_ranks)[0]
    elif rank is not None or size is not None:
        raise ArgumentError("gompi: give both rank and size, or neither")
    if device is not None:
        options.given |= _library.GIVEN_DEVICE
        options.device = _int32("device", device)
    if vcis is not None:
        options.vcis = _int32("vcis", vcis)
        if vcis < 1:
            raise ArgumentError(f"gompi: vcis must be at least 1, not {vcis}")
    for name, text in (("address", address), ("secret", secret), ("ticket", ticket)):
        if text is not None:
            setattr(options, name, text.encode())
    return _make(_library.load().gompi_init, byref(options))


def new_ticket(host: str | None = None, timeout: float | None = None) -> str:
    """gompi_ticket. host is where the others find rank 0; by default MASTER_ADDR."""
    options, text = _options(timeout), c_char_p()
    if host:
        options.address = f"[{host.strip('[]')}]:0".encode()
    check(_library.load().gompi_ticket(byref(options), byref(text)))
    return _library.take_text(text)
