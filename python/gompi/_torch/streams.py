"""torch's current stream, and streams of gompi's own.

torch hands out the same few streams over and over, so one that waits for a late peer could hold up
unrelated work. gompi makes its own, and reuses one only while it is idle. They are never
destroyed, since the allocator may come back to a stream long after its last use.
"""

from __future__ import annotations

import functools
import threading
from collections import defaultdict

import torch

from gompi import _core, _streams
from gompi._torch import compat, events, strided_copy

_spare: defaultdict[int, list[torch.cuda.Stream]] = defaultdict(list)  # The keys are devices.
_lending = threading.Lock()


def current(device: int) -> torch.cuda.Stream:
    """Caches torch.cuda.current_stream, which takes microseconds to make its object."""
    return _stream_object(device, compat.raw_stream(device))


@functools.lru_cache(maxsize=256)
def _stream_object(device: int, _raw_stream: int) -> torch.cuda.Stream:
    return torch.cuda.current_stream(device)


def reserve(tensors: list[torch.Tensor], stream: torch.cuda.Stream) -> None:
    """Keeps the allocator from reusing the tensors' memory until the stream has caught up."""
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
    """Offers a stream for reuse. It may still have work to do."""
    _spare[stream.device_index].append(stream)


class TransferEnd:
    """The end of a send or receive on a device, which later collectives can wait for."""

    __slots__ = ("_call", "_device")

    def __init__(self, call: _core.Work, device: int) -> None:
        self._call, self._device = call, device

    def poll(self) -> bool:
        return self._call.poll()

    def wait(self) -> None:
        self._call.order(compat.raw_stream(self._device))


class CollectiveEnd:
    """The end of a collective on a stream, which later sends and receives can wait for."""

    __slots__ = ("_device", "_event")

    def __init__(self, event: torch.cuda.Event, device: int) -> None:
        self._event, self._device = event, device

    def poll(self) -> bool:
        with _streams.managing(self._device):  # A plain query would spoil a graph's capture.
            return bool(self._event.query())  # type: ignore[no-untyped-call]

    def wait(self) -> None:
        current(self._device).wait_event(self._event)


class Side:
    """The stream of a group's asynchronous collectives."""

    def __init__(self, device: int) -> None:
        strided_copy.load_kernels(device)  # Later, a collective could be waiting on this stream.
        self.stream, self.device = borrow(device), device
        self.handle: int = self.stream.cuda_stream
        self.turn = 0  # It changes whenever the stream may get more to do.
        self.origin = 0  # The handle of the stream that this one last waited for.
        self._fork = events.record(current(device))  # wait_stream would make one each time.

    def follow_current(self) -> None:
        self.turn += 1
        self.origin = compat.raw_stream(self.device)
        self._fork.record(_stream_object(self.device, self.origin))
        self.stream.wait_event(self._fork)

    def precede_current(self) -> None:
        """Makes the current stream wait for this one, unless only one of them is being captured.

        A graph cannot wait for work outside it, and need not: capture begins with an idle device.
        """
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
