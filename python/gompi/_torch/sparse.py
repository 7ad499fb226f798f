"""all_reduce of sparse COO tensors: every rank gathers all entries and adds them up alike."""

from __future__ import annotations

import torch
from torch import Tensor

from gompi import _core, _table
from gompi._errors import ArgumentError, MismatchError
from gompi._torch.runner import Runner
from gompi._torch.work import Work


def all_reduce(runner: Runner, tensor: Tensor, op: int) -> Work:
    """Blocks even when asked not to, because the size of the result depends on the peers."""
    if op not in (_core.SUM, _core.AVG):
        raise ArgumentError("gompi: a sparse all_reduce takes only SUM or AVG")
    mine = tensor.detach().coalesce()
    entries = _entries_of_each_rank(runner, mine)
    indices = _concatenate(runner, mine.indices().t(), entries).t()
    values = _concatenate(runner, mine.values(), entries)
    total = torch.sparse_coo_tensor(indices, values, mine.shape, check_invariants=False).coalesce()
    if op == _core.AVG:
        total.div_(runner.size, rounding_mode=None if _is_inexact(total) else "trunc")
    with torch.no_grad():
        tensor.copy_(total)
    return runner.finished(tensor.get_device(), [tensor])


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _entries_of_each_rank(runner: Runner, mine: Tensor) -> list[int]:
    header = torch.tensor([mine.indices().size(1), mine.sparse_dim(), *mine.shape], device="cpu")
    headers = header.new_empty(runner.size, len(header))
    runner.collective(_table.ALL_GATHER, header, headers, False)
    rows: list[list[int]] = headers.tolist()
    for rank, row in enumerate(rows):
        if row[1:] != rows[0][1:]:
            raise MismatchError(
                f"gompi: in a sparse all_reduce, rank 0 has shape {rows[0][2:]} with {rows[0][1]} "
                f"sparse dimensions, but rank {rank} has {row[2:]} with {row[1]}"
            )
    return [row[0] for row in rows]


def _concatenate(runner: Runner, rows: Tensor, entries: list[int]) -> Tensor:
    """Gives the rows of all ranks, in rank order."""
    gathered = rows.new_empty((sum(entries), *rows.shape[1:]))
    counts = [count * rows.shape[1:].numel() for count in entries]
    runner.collective(_table.ALL_GATHER, rows, gathered, False, out_counts=counts)
    return gathered
