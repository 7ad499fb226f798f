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
from gompi._torch import compat

_spare: defaultdict[int, list[torch.cuda.Stream]] = defaultdict(list)  # by device
_lending = threading.Lock()


def current(device: int) -> torch.cuda.Stream:
    """torch.cuda.current_stream, which takes microseconds to make its object each time."""
    return _stream_object(device, compat.raw_stream(device))


@functools.lru_cache(maxsize=256)
def _stream_object(device: int, _raw_stream: int) -> torch.cuda.Stream:
    return torch.cuda.current_stream(device)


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
