"""torch's current stream, and streams of gompi's own.

torch deals its streams from a small pool, over and over, so one of them that waits for a late
peer could hold up some other user's. Ours are lent only while idle. They are never destroyed,
since the allocator may come back to a stream long after its last use.
"""

from __future__ import annotations

import functools
import threading
from collections import defaultdict

import torch

from gompi import _streams
from gompi._torch import compat, events

_spare: defaultdict[int, list[torch.cuda.Stream]] = defaultdict(list)  # by device
_lending = threading.Lock()


def current(device: int) -> torch.cuda.Stream:
    """torch.cuda.current_stream, which takes microseconds to make its object each time."""
    return _stream_object(device, compat.raw_stream(device))


@functools.lru_cache(maxsize=256)
def _stream_object(device: int, _raw_stream: int) -> torch.cuda.Stream:
    return torch.cuda.current_stream(device)


def reserve(tensors: list[torch.Tensor], stream: torch.cuda.Stream) -> None:
    """Keeps the allocator, which heeds only a tensor's own stream, from reuse before this one."""
    for tensor in tensors:
        if tensor.is_cuda:
            tensor.record_stream(stream)


def borrow(device: int) -> torch.cuda.Stream:
    spare = _spare[device]
    with _lending, _streams.managing(device):
        for i, stream in enumerate(spare):
            if _streams.is_idle(stream.cuda_stream):
                return spare.pop(i)
        handle = _streams.create()
    return torch.cuda.ExternalStream(handle, device)  # type: ignore[no-untyped-call]


def give_back(stream: torch.cuda.Stream) -> None:
    """The stream may still have work to do."""
    _spare[stream.device_index].append(stream)


class Side:
    """The stream of a group's asynchronous collectives."""

    def __init__(self, device: int) -> None:
        self.stream, self.device = borrow(device), device
        self.handle: int = self.stream.cuda_stream
        self.turn = 0  # changes whenever the stream may get more to do
        self.origin = 0  # the handle of the stream that it last followed
        self._fork = events.record(current(device))  # wait_stream would make one each time

    def follow_current(self) -> None:
        self.turn += 1
        self.origin = compat.raw_stream(self.device)
        self._fork.record(_stream_object(self.device, self.origin))
        self.stream.wait_event(self._fork)

    def precede_current(self) -> None:
        """A graph cannot wait for what is outside it, and its capture began with an idle device."""
        with _streams.managing(self.device):
            captured = _streams.is_capturing(self.handle)
        if captured == torch.cuda.is_current_stream_capturing():
            current(self.device).wait_stream(self.stream)

    def release(self) -> None:
        self.turn += 1
        give_back(self.stream)


class Sides(dict[int, Side]):
    """A group's Side on each device, made on first need."""

    def __missing__(self, device: int) -> Side:
        return self.setdefault(device, Side(device))

    def handle_behind_current(self, device: int) -> int:
        side = self[device]
        side.follow_current()
        return side.handle
