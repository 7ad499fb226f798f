"""Reads the arguments of torch's methods, each of which has a long form and short forms.

In a short form, such as `group.allreduce(tensor, op)` or `group.broadcast(tensor, root)`, `opts`
is that operator or root instead of an options object.
"""

from __future__ import annotations

import operator
from typing import Any

from torch import Tensor
from torch.distributed import ReduceOp

from gompi._errors import ArgumentError
from gompi._torch.tensors import reduction, unwrap


def one(tensors: Any) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ArgumentError(f"gompi: a call takes one tensor on each rank, not {len(tensors)}")
    tensor: Tensor = tensors[0]
    return tensor


def is_async(opts: Any) -> bool:
    return getattr(opts, "asyncOp", True)


def root_of(opts: Any, root: int) -> int:
    """The short forms give the root itself in place of options."""
    return root if opts is None else operator.index(getattr(opts, "rootRank", opts))


def operator_of(opts: Any, op: Any = None) -> tuple[int, float | Tensor]:
    op = getattr(opts, "reduceOp", op)
    if op is None:
        op = opts if isinstance(opts, ReduceOp) else ReduceOp.SUM
    return reduction(op)


def find_wrappers(*lists: list[Tensor]) -> None:
    """Raises WrapperError for a call that must go to the dispatcher, before any of it has run."""
    for tensors in lists:
        for tensor in tensors:
            if type(tensor) is not Tensor:
                unwrap(tensor)
