"""The operations on many tensors at once. Each costs one round for each dtype among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gompi._errors import ArgumentError
from gompi._table import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER
from gompi._torch import compat
from gompi._torch.arguments import find_wrappers, is_async, operator_of
from gompi._torch.dispatch import dispatchable
from gompi._torch.operations import Operations
from gompi._torch.tensors import Staging
from gompi._torch.work import Work, Works


@compat.hidden_from_dynamo
class Coalesced(Operations):
    @dispatchable
    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        find_wrappers(tensors)
        code, scale = operator_of(opts)

        def run(chosen: list[int]) -> Work:
            parts = [tensors[i] for i in chosen]
            return self._run(ALL_REDUCE, parts, None, is_async(opts), code, scale=scale)

        return _by_dtype(run, tensors, tensors)

    @dispatchable
    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        find_wrappers(inputs)
        counts = [tensor.numel() for tensor in inputs]
        if [[t.numel() for t in row] for row in outputs] != [counts] * self._runner.size:
            raise ArgumentError(
                f"gompi: all_gather_coalesced needs, for each of {self._runner.size} ranks, a list "
                f"of outputs with the sizes of the inputs, {counts}"
            )

        def run(chosen: list[int]) -> Work:
            blocks = [row[i] for row in outputs for i in chosen]
            return self._run(ALL_GATHER, [inputs[i] for i in chosen], blocks, is_async(opts))

        return _by_dtype(run, inputs, [tensor for row in outputs for tensor in row])

    @dispatchable
    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        find_wrappers(outputs, inputs)
        self._check_multiples("all_gather", outputs, inputs)

        def run(chosen: list[int]) -> Work:
            wholes, mine = [outputs[i] for i in chosen], [inputs[i] for i in chosen]
            staging = Staging()
            blocks = self._by_rank([staging.dense(whole, False, True) for whole in wholes])
            return self._run(
                ALL_GATHER, mine, blocks, is_async(opts), outputs=wholes, staging=staging
            )

        return _by_dtype(run, inputs, outputs)

    @dispatchable
    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        find_wrappers(outputs, inputs)
        self._check_multiples("reduce_scatter", inputs, outputs)
        code, scale = operator_of(opts)

        def run(chosen: list[int]) -> Work:
            staging = Staging()
            blocks = self._by_rank([staging.dense(inputs[i], True, False) for i in chosen])
            mine = [outputs[i] for i in chosen]
            return self._run(
                REDUCE_SCATTER, blocks, mine, is_async(opts), code, scale=scale, staging=staging
            )

        return _by_dtype(run, inputs, outputs)

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._runner.transfers.begin_batch()

    def end_coalescing(self, device: torch.device | None = None) -> Work:
        return self._runner.transfers.end_batch()

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def _check_multiples(self, name: str, wholes: list[Tensor], blocks: list[Tensor]) -> None:
        size = self._runner.size
        large, small = [t.numel() for t in wholes], [t.numel() for t in blocks]
        if large != [count * size for count in small]:
            raise ArgumentError(
                f"gompi: coalesced {name} among {size} ranks needs tensors {size} times the sizes "
                f"{small}, and got {large}"
            )

    def _by_rank(self, wholes: list[Tensor]) -> list[Tensor]:
        """Gives rank 0's block of each dense tensor, then rank 1's, and so on."""
        if len(wholes) == 1:
            return wholes
        size = self._runner.size
        rows = [whole.detach().view(size, whole.numel() // size).unbind() for whole in wholes]
        return [row[rank] for rank in range(size) for row in rows]


def _by_dtype(
    run: Callable[[list[int]], Work], tensors: list[Tensor], outputs: list[Tensor]
) -> Work:
    """Runs once for the positions of each dtype in tensors."""
    positions: dict[torch.dtype, list[int]] = {}
    for position, tensor in enumerate(tensors):
        positions.setdefault(tensor.dtype, []).append(position)
    works = [run(chosen) for chosen in positions.values()]
    return works[0] if len(works) == 1 else Works(works, outputs)
