"""The operations under torch's names and signatures, shared by Group and Backend."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor

from gompi import _core, _table
from gompi._errors import ArgumentError, TimedOutError
from gompi._table import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, BROADCAST, REDUCE, REDUCE_SCATTER
from gompi._torch import compat, monitor, sparse
from gompi._torch.arguments import find_wrappers, is_async, one, operator_of, root_of
from gompi._torch.dispatch import Dispatching, dispatchable
from gompi._torch.runner import Runner
from gompi._torch.tensors import length
from gompi._torch.work import FINISHED, Work


@compat.hidden_from_dynamo
class Operations(Dispatching):
    def _attach(self, runner: Runner) -> None:
        self._runner = runner
        self._run, self._transfer = runner.collective, runner.transfers.start

    @dispatchable
    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Work:
        tensor = one(tensors)
        code, scale = operator_of(opts, op)
        if tensor.is_sparse:
            return sparse.all_reduce(self._runner, tensor, code)
        return self._run(ALL_REDUCE, tensor, None, is_async(opts), code, scale=scale)

    @dispatchable
    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> Work:
        code, scale = operator_of(opts, op)
        root = root_of(opts, root)
        return self._run(REDUCE, one(tensors), None, is_async(opts), code, root, scale=scale)

    @dispatchable
    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> Work:
        return self._run(BROADCAST, one(tensors), None, is_async(opts), 0, root_of(opts, root))

    @dispatchable
    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        blocks = self._blocks("all_gather", outputs)
        return self._run(
            ALL_GATHER, one(inputs), blocks, is_async(opts), out_counts=_uneven(blocks)
        )

    @dispatchable
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._run(ALL_GATHER, input, output, is_async(opts))

    @dispatchable
    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, op: Any = None
    ) -> Work:
        blocks = self._blocks("reduce_scatter", inputs)
        code, scale = operator_of(opts, op)
        details: dict[str, Any] = {"scale": scale, "in_counts": _uneven(blocks)}
        return self._run(REDUCE_SCATTER, blocks, one(outputs), is_async(opts), code, **details)

    @dispatchable
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        code, scale = operator_of(opts)
        return self._run(REDUCE_SCATTER, input, output, is_async(opts), code, scale=scale)

    @dispatchable
    def gather(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> Work:
        mine, root = one(inputs), root_of(opts, root)
        blocks = self._even_blocks("gather", outputs, mine) if self._is(root) else None
        return self._run(_table.GATHER, mine, blocks, is_async(opts), 0, root, outputs=blocks or [])

    @dispatchable
    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        root = root_of(opts, 0)
        out = output if self._is(root) else None
        return self._run(_table.GATHER, input, out, is_async(opts), 0, root, outputs=[output])

    @dispatchable
    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, *, root: int = 0) -> Work:
        mine, root = one(outputs), root_of(opts, root)
        blocks = self._even_blocks("scatter", inputs, mine) if self._is(root) else None
        return self._run(_table.SCATTER, blocks, mine, is_async(opts), 0, root)

    @dispatchable
    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        outputs, inputs = self._blocks("all_to_all", outputs), self._blocks("all_to_all", inputs)
        find_wrappers(outputs, inputs)
        sent, got = [*map(length, inputs)], [*map(length, outputs)]
        return self._run(
            ALL_TO_ALL, inputs, outputs, is_async(opts), in_counts=sent, out_counts=got
        )

    @dispatchable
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
            return self._run(ALL_TO_ALL, input, output, is_async(opts))
        sent = self._split("input", input, input_split_sizes)
        got = self._split("output", output, output_split_sizes)
        return self._run(ALL_TO_ALL, input, output, is_async(opts), in_counts=sent, out_counts=got)

    @dispatchable
    def barrier(self, opts: Any = None, *, timeout: timedelta | None = None) -> Work:
        timeout = opts if isinstance(opts, timedelta) else getattr(opts, "timeout", timeout)
        try:
            if timeout is None or timeout <= timedelta(0) or is_async(opts):
                return self._run(_table.BARRIER, None, None, is_async(opts))
            with self._runner.timeout.outlasting(timeout.total_seconds()):
                self._run(_table.BARRIER, None, None, True).wait(timeout)
            self._runner.finish_copies()
        except TimedOutError as error:
            remedy = (
                "If a rank has long work to do alone, give a longer timeout to "
                "init_process_group or new_group (timeout=), or call set_timeout on the group."
            )
            raise TimedOutError(f"{error}\n{remedy}") from None
        return FINISHED

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        monitor.barrier(self._runner, getattr(timeout, "timeout", timeout), wait_all_ranks)

    @dispatchable
    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Work:
        return self._transfer(_table.SEND, one(tensors), dstRank, tag)

    @dispatchable
    def recv(self, tensors: Any, srcRank: int, tag: int = 0) -> Work:
        if srcRank < 0:  # The core would read it as any rank.
            raise ArgumentError(f"gompi: cannot receive from rank {srcRank}; for any, pass None")
        return self._transfer(_table.RECV, one(tensors), srcRank, tag)

    @dispatchable
    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self._transfer(_table.RECV, one(tensors), _core.ANY_RANK, tag)

    def _is(self, root: int) -> bool:
        return self._runner.rank == root

    def _blocks(self, name: str, tensors: Any) -> list[Tensor]:
        """Gives one tensor for each rank. torch may have wrapped their list in another."""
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
        """Turns sizes along the first dimension, or an even split, into the core's counts."""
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


def _uneven(blocks: list[Tensor]) -> list[int] | None:
    counts = [length(block) for block in blocks]
    return None if counts.count(counts[0]) == len(counts) else counts
