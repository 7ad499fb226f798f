"""A process group that is made directly, without init_process_group."""

from __future__ import annotations

from datetime import timedelta

import torch
from torch._C._distributed_c10d import Store

from gompi._errors import ArgumentError
from gompi._torch import compat, rendezvous
from gompi._torch.group import Group
from gompi._torch.runner import Runner

__all__ = ["ProcessGroup"]


@compat.hidden_from_dynamo
class ProcessGroup(Group):
    """A torch.distributed.ProcessGroup for CPU and CUDA tensors, connected once it is made.

    Every rank passes the same store, or the same prefix of one, which no other group may use at
    the same time. shutdown or abort releases all that the group holds.
    """

    def __init__(
        self, store: Store, rank: int, size: int, timeout: timedelta = timedelta(minutes=10)
    ) -> None:
        if not 0 <= rank < size:
            raise ArgumentError(f"gompi: rank {rank} is not among the ranks of a group of {size}")
        runner = Runner(rendezvous.connect(store, rank, range(size), timeout, None), timeout)
        super().__init__(runner, store, None, [torch.device("cpu"), torch.device("cuda")])
