"""A copy from a non-contiguous CUDA tensor that is safe while a send waits for its receiver.

The first launch of a kernel blocks the host until every stream is free. If two ranks each started
a send and then launched a new kernel on their way to the receive, neither would get there. So this
copy needs only one kernel for each element size, and those are launched before the first send.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def copy(target: Tensor, source: Tensor) -> None:
    integer = _INTEGERS.get(source.element_size())
    if integer and not (source.is_conj() or source.is_neg()):
        target, source = target.view(integer), source.view(integer)
    target.copy_(source)


@functools.cache
def load_kernels(device: int) -> None:
    for integer in _INTEGERS.values():
        rows = torch.empty(2, 4, dtype=integer, device=torch.device("cuda", device))
        copy(rows[0, :2], rows[1, ::2])
