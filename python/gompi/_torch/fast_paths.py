"""The commonest collectives on dense tensors, which skip the general code where they can."""

from __future__ import annotations

from collections.abc import Sequence
from sys import _getframe
from typing import Any

from torch import Tensor
from torch.distributed import ReduceOp
from torch.distributed.distributed_c10d import AllreduceOptions

from gompi._core import BLOCK, PREMUL_SUM
from gompi._table import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, BROADCAST, REDUCE, REDUCE_SCATTER
from gompi._torch import compat
from gompi._torch.arguments import one, operator_of, root_of
from gompi._torch.coalesced import Coalesced
from gompi._torch.compat import C10D_GLOBALS, dispatch_modes, profiler
from gompi._torch.interrupted import ENDS_THE_CALL
from gompi._torch.runner import Runner
from gompi._torch.tensors import OPS
from gompi._torch.work import FINISHED, Work

# Calling these directly is quicker than hash(opts.reduceOp).
_reduce_op: Any = vars(AllreduceOptions)["reduceOp"].fget
_hash: Any = ReduceOp.__hash__


@compat.hidden_from_dynamo
@compat.with_both_names
class FastPaths(Coalesced):
    def _attach(self, runner: Runner) -> None:
        super()._attach(runner)
        self._in_place, self._out_of_place = runner.in_place, runner.out_of_place
        # torch's Python code takes None for a finished call, but its dispatcher needs a work.
        self._dropped = None if self._bypasses_dispatcher else FINISHED

    def _finished(self, output: Tensor) -> Work | None:
        """Gives the result of a blocking call. Only the methods below may call it, and directly.

        torch's own functions, such as `dist.all_reduce`, drop that work, and making one would add a
        tenth to a small call. Nothing in the arguments tells them from a caller who wants the
        tensors, and a reused work would keep its last tensor alive, so this looks at who called the
        method. It assumes nothing of torch's own stack: a caller that it does not know gets a work.
        """
        return self._dropped if _getframe(2).f_globals is C10D_GLOBALS else Work([output])

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Any:
        if type(opts) is AllreduceOptions and type(tensors) is list and len(tensors) == 1:
            (tensor,), runner, later = tensors, self._runner, opts.asyncOp
            code = OPS.get(_hash(_reduce_op(opts)))
            # The commonest call of all repeats Runner.in_place, for a group with nothing in flight.
            if (
                code
                and not later
                and type(tensor) is Tensor
                and not (runner.unwritten or runner.unwritten_sides or runner.in_transfer)
                and not (runner.completer.fenced or profiler._is_profiler_enabled)
                and not (dispatch_modes() or tensor.is_neg())
            ):
                try:
                    taken = runner.submit_dense(BLOCK, ALL_REDUCE, code, 0, tensor) is not False
                except BaseException as error:
                    if tensor.is_cpu and not isinstance(error, ENDS_THE_CALL):
                        runner.follow_interrupted(tensor, [(tensor, True)])
                    raise
                if taken:
                    runner.sequence += 1
                    return self._finished(tensor)
            elif code and (work := runner.in_place(ALL_REDUCE, tensor, later, code, 0)):
                return Work(tensors) if work is FINISHED else work
        return super().allreduce(tensors, opts, op=op)

    allreduce_sparse = allreduce

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> Any:
        tensor, (code, _) = one(tensors), operator_of(opts, op)
        if code != PREMUL_SUM and (
            work := self._in_place(
                REDUCE, tensor, getattr(opts, "asyncOp", True), code, root_of(opts, root)
            )
        ):
            return self._finished(tensor) if work is FINISHED else work
        return super().reduce(tensors, opts, op, root=root)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> Any:
        tensor = tensors[0] if type(tensors) is list and len(tensors) == 1 else one(tensors)
        if work := self._in_place(
            BROADCAST, tensor, getattr(opts, "asyncOp", True), 0, root_of(opts, root)
        ):
            return self._finished(tensor) if work is FINISHED else work
        return super().broadcast(tensors, opts, root=root)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        if work := self._out_of_place(ALL_GATHER, input, output, getattr(opts, "asyncOp", True), 0):
            return self._finished(output) if work is FINISHED else work
        return super().all_gather_single(output, input, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        code, _ = operator_of(opts)
        if code != PREMUL_SUM and (
            work := self._out_of_place(
                REDUCE_SCATTER, input, output, getattr(opts, "asyncOp", True), code
            )
        ):
            return self._finished(output) if work is FINISHED else work
        return super().reduce_scatter_single(output, input, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
    ) -> Any:
        if len(input_split_sizes) == len(output_split_sizes) == 0:
            self._check_even("input", input)
            if work := self._out_of_place(
                ALL_TO_ALL, input, output, getattr(opts, "asyncOp", True), 0
            ):
                return self._finished(output) if work is FINISHED else work
        splits = output_split_sizes, input_split_sizes
        return super().all_to_all_single(output, input, *splits, opts)
