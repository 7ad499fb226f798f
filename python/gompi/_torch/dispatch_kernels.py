"""Kernels of torch's collectives, for the versions whose own cannot call a Python backend.

They are registered when a call first needs the dispatcher. They run after all dispatch modes and
tensor subclasses, and hand the calls of other backends on to torch's kernels.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from gompi._errors import ArgumentError
from gompi._torch import compat

_C: Any = torch._C
_METHODS = {
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "broadcast_": "broadcast",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "gather_": "gather",
    "scatter_": "scatter",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "barrier": "barrier",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
}
# The methods take these arguments of the operators by position, after the tensors.
_POSITIONAL = {"output_split_sizes", "input_split_sizes", "dst", "src", "tag"}


class _ThisThread(threading.local):
    """What is known of the group's method that has entered the dispatcher, if one has."""

    arguments: tuple[Any, ...] = ()
    works: list[Any] | None = None  # C++ does not keep the Python object of a work alive.


_thread = _ThisThread()


@contextlib.contextmanager
def serving(arguments: tuple[Any, ...]) -> Iterator[None]:
    """Surrounds a method's call into the dispatcher."""
    if not compat.BACKEND_IS_SUBCLASSABLE:
        _register()
    outer = _thread.arguments, _thread.works
    _thread.arguments, _thread.works = arguments, []
    try:
        yield
    finally:
        _thread.arguments, _thread.works = outer


@functools.cache
def _register() -> object:
    """The kernels last as long as the object returned, which the cache holds."""
    library: Any = torch.library
    kernels = library.Library("c10d", "IMPL")
    for name, method in _METHODS.items():
        kernel = functools.partial(_kernel, getattr(torch.ops.c10d, name).default, method)
        kernels.impl(name, kernel, "BackendSelect", with_keyset=True)
    return kernels


def _kernel(operator: Any, method: str, keys: Any, *arguments: Any) -> Any:
    names = [argument.name for argument in operator._schema.arguments]
    named = dict(zip(names, arguments, strict=False))  # Trailing defaults are left out.
    group: Any = dist.ProcessGroup.unbox(named["process_group"])
    if not getattr(group, "_bypasses_dispatcher", False) or keys.has(_C.DispatchKey.Meta):
        return operator.redispatch(keys.remove(_C.DispatchKey.BackendSelect), *arguments)
    tensors = () if method == "barrier" else arguments[: names.index("process_group")]
    others = [value for name, value in named.items() if name in _POSITIONAL]
    if "tag" not in named:
        others.append(_options(named))
    work = getattr(group._backend, method)(*tensors, *others)
    if _thread.works is None:  # The caller is a traced graph, for example.
        work = _C._distributed_c10d._create_work_from_future(work.get_future())
    else:
        _thread.works.append(work)
    return (arguments[0], work.boxed()) if len(operator._schema.returns) == 2 else work.boxed()


def _options(named: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(
        asyncOp=named.get("async_op", True),
        rootRank=named.get("root_rank", 0),
        timeout=timedelta(milliseconds=named.get("timeout", -1)),
        reduceOp=_reduce_op(named["reduce_op"]) if "reduce_op" in named else None,
    )


def _reduce_op(boxed: Any) -> Any:
    kinds: Any = dist.ReduceOp.RedOpType
    if (kind := kinds(boxed.op())) != kinds.PREMUL_SUM:
        return kind
    # The boxed operator does not show its factor, but the method's own arguments do.
    for argument in _thread.arguments:
        if isinstance(op := getattr(argument, "reduceOp", argument), dist.ReduceOp):
            return op
    raise ArgumentError(
        f"gompi: torch {torch.__version__} hides the factor of PREMUL_SUM in a traced graph; "
        "multiply the tensor first and use SUM"
    )
