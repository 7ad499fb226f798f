"""The operations under torch's names and signatures, shared by Group and Backend.

Where torch's binding has a short form, such as `group.allreduce(tensor, op)` or
`group.broadcast(tensor, root)`, `opts` is that operator or root instead of an options object.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp
from torch.distributed.distributed_c10d import AllreduceOptions

from gompi import _core
from gompi._core import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, BROADCAST, REDUCE, REDUCE_SCATTER
from gompi._errors import ArgumentError, TimedOutError
from gompi._torch import compat, monitor, sparse
from gompi._torch.runner import Runner
from gompi._torch.tensors import OPS, Staging, length, reduction
from gompi._torch.work import FINISHED, Work, Works


@compat.hidden_from_dynamo
@compat.with_both_names
class Operations:
    def _attach(self, runner: Runner) -> None:
        self._runner = runner
        self._run, self._in_place = runner.collective, runner.in_place

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Work:
        if type(opts) is AllreduceOptions and type(tensors) is list and len(tensors) == 1:
            code = OPS.get(hash(opts.reduceOp))
            if code and (work := self._in_place(ALL_REDUCE, tensors[0], opts.asyncOp, code, 0)):
                return work
        tensor = _one(tensors)
        code, scale = _reduction(opts, op)
        if tensor.is_sparse:
            return sparse.all_reduce(self._runner, tensor, code)
        return self._run(ALL_REDUCE, tensor, None, _async(opts), code, scale=scale)

    allreduce_sparse = allreduce

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> Work:
        code, scale = _reduction(opts, op)
        tensor, later, root = _one(tensors), _async(opts), _root(opts, root)
        if code != _core.PREMUL_SUM and (work := self._in_place(REDUCE, tensor, later, code, root)):
            return work
        return self._run(REDUCE, tensor, None, later, code, root, scale=scale)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> Work:
        tensor, later, root = _one(tensors), _async(opts), _root(opts, root)
        work = self._in_place(BROADCAST, tensor, later, 0, root)
        return work or self._run(BROADCAST, tensor, None, later, 0, root)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        blocks = self._blocks("all_gather", outputs)
        return self._run(ALL_GATHER, _one(inputs), blocks, _async(opts), out_counts=_uneven(blocks))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._runner.out_of_place(ALL_GATHER, input, output, _async(opts))

    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, op: Any = None
    ) -> Work:
        blocks = self._blocks("reduce_scatter", inputs)
        code, scale = _reduction(opts, op)
        details: dict[str, Any] = {"scale": scale, "in_counts": _uneven(blocks)}
        return self._run(REDUCE_SCATTER, blocks, _one(outputs), _async(opts), code, **details)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        code, scale = _reduction(opts)
        if code != _core.PREMUL_SUM:
            return self._runner.out_of_place(REDUCE_SCATTER, input, output, _async(opts), code)
        return self._run(REDUCE_SCATTER, input, output, _async(opts), code, scale=scale)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> Work:
        mine, root = _one(inputs), _root(opts, root)
        blocks = self._even_blocks("gather", outputs, mine) if self._is(root) else None
        return self._run(_core.GATHER, mine, blocks, _async(opts), 0, root, outputs=blocks or [])

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        root = _root(opts, 0)
        out = output if self._is(root) else None
        return self._run(_core.GATHER, input, out, _async(opts), 0, root, outputs=[output])

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> Work:
        mine, root = _one(outputs), _root(opts, root)
        blocks = self._even_blocks("scatter", inputs, mine) if self._is(root) else None
        return self._run(_core.SCATTER, blocks, mine, _async(opts), 0, root)

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        outputs, inputs = self._blocks("all_to_all", outputs), self._blocks("all_to_all", inputs)
        sent, got = [*map(length, inputs)], [*map(length, outputs)]
        return self._run(ALL_TO_ALL, inputs, outputs, _async(opts), in_counts=sent, out_counts=got)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Work:
        if len(input_split_sizes) == len(output_split_sizes) == 0:
            self._check_even("input", input)
            return self._runner.out_of_place(ALL_TO_ALL, input, output, _async(opts))
        sent = self._split("input", input, input_split_sizes)
        got = self._split("output", output, output_split_sizes)
        return self._run(ALL_TO_ALL, input, output, _async(opts), in_counts=sent, out_counts=got)

    def barrier(self, opts: Any = None, *, timeout: timedelta | None = None) -> Work:
        timeout = opts if isinstance(opts, timedelta) else getattr(opts, "timeout", timeout)
        try:
            if timeout is None or timeout <= timedelta(0) or _async(opts):
                return self._run(_core.BARRIER, None, None, _async(opts))
            self._run(_core.BARRIER, None, None, True).wait(timeout)
            self._runner.finish_copies()
        except TimedOutError as error:
            remedy = "If a rank has long work to do alone, give a longer timeout to the group."
            raise TimedOutError(f"{error}\n{remedy}") from None
        return FINISHED

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        monitor.barrier(self._runner, getattr(timeout, "timeout", timeout), wait_all_ranks)

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Work:
        return self._runner.transfer(_core.SEND, _one(tensors), dstRank, tag)

    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> Work:
        if srcRank < 0:  # which the core would read as any rank
            raise ArgumentError(f"gompi: cannot receive from rank {srcRank}; for any, pass None")
        return self._runner.transfer(_core.RECV, _one(tensors), srcRank, tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self._runner.transfer(_core.RECV, _one(tensors), _core.ANY_RANK, tag)

    # The coalesced forms cost one round for each dtype among their tensors.

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        code, scale = _reduction(opts)

        def run(chosen: list[int]) -> Work:
            parts = [tensors[i] for i in chosen]
            return self._run(ALL_REDUCE, parts, None, _async(opts), code, scale=scale)

        return _by_dtype(run, tensors, tensors)

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        counts = [tensor.numel() for tensor in inputs]
        if [[t.numel() for t in row] for row in outputs] != [counts] * self._runner.size:
            raise ArgumentError(
                f"gompi: all_gather_coalesced needs, for each of {self._runner.size} ranks, a list "
                f"of outputs with the sizes of the inputs, {counts}"
            )

        def run(chosen: list[int]) -> Work:
            blocks = [row[i] for row in outputs for i in chosen]
            return self._run(ALL_GATHER, [inputs[i] for i in chosen], blocks, _async(opts))

        return _by_dtype(run, inputs, [tensor for row in outputs for tensor in row])

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        self._check_multiples("all_gather", outputs, inputs)

        def run(chosen: list[int]) -> Work:
            wholes, mine = [outputs[i] for i in chosen], [inputs[i] for i in chosen]
            staging = Staging()
            blocks = self._by_rank([staging.dense(whole, False, True) for whole in wholes])
            return self._run(
                ALL_GATHER, mine, blocks, _async(opts), outputs=wholes, staging=staging
            )

        return _by_dtype(run, inputs, outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        self._check_multiples("reduce_scatter", inputs, outputs)
        code, scale = _reduction(opts)

        def run(chosen: list[int]) -> Work:
            staging = Staging()
            blocks = self._by_rank([staging.dense(inputs[i], True, False) for i in chosen])
            mine = [outputs[i] for i in chosen]
            return self._run(
                REDUCE_SCATTER, blocks, mine, _async(opts), code, scale=scale, staging=staging
            )

        return _by_dtype(run, inputs, outputs)

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._runner.begin_batch()

    def end_coalescing(self, device: torch.device | None = None) -> Work:
        return self._runner.end_batch()

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def _is(self, root: int) -> bool:
        return self._runner.rank == root

    def _blocks(self, name: str, tensors: Any) -> list[Tensor]:
        """A tensor for each rank, which torch may have wrapped in a list of one."""
        nested = len(tensors) == 1 and not isinstance(tensors[0], Tensor)
        blocks = list(tensors[0] if nested else tensors)
        if len(blocks) != self._runner.size:
            raise ArgumentError(
                f"gompi: {name} needs a list of {self._runner.size} tensors, one for each rank, "
                f"and got {len(blocks)}"
            )
        return blocks

    def _even_blocks(self, name: str, tensors: Any, mine: Tensor) -> list[Tensor]:
        blocks = self._blocks(name, tensors)
        counts = [block.numel() for block in blocks]
        if counts.count(mine.numel()) != len(counts):
            raise ArgumentError(
                f"gompi: {name} needs {mine.numel()} elements in each tensor of its list, and got "
                f"{counts}; for uneven sizes use all_to_all"
            )
        return blocks

    def _check_even(self, name: str, tensor: Tensor) -> None:
        size, rows = self._runner.size, tensor.shape[0] if tensor.dim() else 1
        if rows % size:
            raise ArgumentError(
                f"gompi: all_to_all cannot split the {rows} rows of its {name} evenly among "
                f"{size} ranks; give split sizes"
            )

    def _split(self, name: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """Sizes along the first dimension, or an even split of it, as the core's counts."""
        size, rows = self._runner.size, tensor.size(0) if tensor.dim() else 1
        if len(splits) == 0:
            self._check_even(name, tensor)
            return [length(tensor) // size] * size
        if len(splits) != size or sum(splits) != rows or min(splits) < 0:
            raise ArgumentError(
                f"gompi: all_to_all needs {size} {name} split sizes that add up to its {rows} "
                f"rows, and got {list(splits)}, which add up to {sum(splits)}"
            )
        row = length(tensor) // rows if rows else 0
        return [int(split) * row for split in splits]

    def _check_multiples(self, name: str, wholes: list[Tensor], blocks: list[Tensor]) -> None:
        size = self._runner.size
        large, small = [t.numel() for t in wholes], [t.numel() for t in blocks]
        if large != [count * size for count in small]:
            raise ArgumentError(
                f"gompi: coalesced {name} among {size} ranks needs tensors {size} times the sizes "
                f"{small}, and got {large}"
            )

    def _by_rank(self, wholes: list[Tensor]) -> list[Tensor]:
        """Rank 0's block of each dense tensor, then rank 1's, and so on."""
        if len(wholes) == 1:
            return wholes
        size = self._runner.size
        rows = [whole.detach().view(size, whole.numel() // size).unbind() for whole in wholes]
        return [row[rank] for rank in range(size) for row in rows]


def _one(tensors: Any) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ArgumentError(f"gompi: a call takes one tensor on each rank, not {len(tensors)}")
    tensor: Tensor = tensors[0]
    return tensor


def _async(opts: Any) -> bool:
    return getattr(opts, "asyncOp", True)


def _root(opts: Any, root: int) -> int:
    """The short forms give the root itself in place of options."""
    return root if opts is None else operator.index(getattr(opts, "rootRank", opts))


def _reduction(opts: Any, op: Any = None) -> tuple[int, float | Tensor]:
    op = getattr(opts, "reduceOp", op)
    if op is None:
        op = opts if isinstance(opts, ReduceOp) else ReduceOp.SUM
    return reduction(op)


def _uneven(blocks: list[Tensor]) -> list[int] | None:
    counts = [length(block) for block in blocks]
    return None if counts.count(counts[0]) == len(counts) else counts


def _by_dtype(
    run: Callable[[list[int]], Work], tensors: list[Tensor], outputs: list[Tensor]
) -> Work:
    """Runs once for the positions of each dtype in tensors."""
    positions: dict[torch.dtype, list[int]] = {}
    for position, tensor in enumerate(tensors):
        positions.setdefault(tensor.dtype, []).append(position)
    works = [run(chosen) for chosen in positions.values()]
    return works[0] if len(works) == 1 else Works(works, outputs)
