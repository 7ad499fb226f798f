"""All that depends on the version of torch, or on names that it keeps private.

Features are detected, never version numbers. A few things that a backend must know are not
passed to it by any version, and are read from the frames of torch's own functions.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

_C: Any = torch._C
_c10d = _C._distributed_c10d
_Class = TypeVar("_Class", bound=type)

# Only a subclass of torch's Backend can serve one device of a group, or be shrunk.
BACKEND_IS_SUBCLASSABLE = isinstance(_c10d.Backend.__init__.__doc__, str) and (
    "rank" in _c10d.Backend.__init__.__doc__
)
BackendBase: Any = _c10d.Backend if BACKEND_IS_SUBCLASSABLE else object

# Without this check, new_group hands a backend that can split to NCCL as its parent.
NEW_GROUP_CHECKS_PARENT = BACKEND_IS_SUBCLASSABLE and hasattr(
    distributed_c10d, "_get_backend_name_for_device"
)

raw_stream: Callable[[int], int] = getattr(_C, "_cuda_getCurrentRawStream", int)
compiled_code_awaits_eager_calls: Callable[[], bool] = (
    _c10d._allow_inflight_collective_as_graph_input
)
dispatch_modes: Callable[[], int] = _C._len_torch_dispatch_stack
profiler: Any = torch.autograd.profiler  # its _is_profiler_enabled changes
record_function: Any = _C._profiler._RecordFunctionFast


@functools.cache
def tensor_describer() -> int | None:
    """The address of dltensor_from_py_object_no_sync, if torch has version 1 of DLPack's C API."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return None
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != 1:
        return None
    return ctypes.c_void_p.from_address(table + 40).value  # after a header and three functions


def backend_options(timeout: object) -> Any:
    """What torch expects of a backend's `options`. Older versions only copy it."""
    return _c10d.Backend.Options("gompi", timeout) if BACKEND_IS_SUBCLASSABLE else None


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def callbacks_may_communicate() -> bool:
    """False if a future is for DDP itself, whose C++ has no frame, or for a default comm hook."""
    harmless = "gompi.", "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(harmless):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") != "torch.autograd.graph"


def being_traced() -> bool:
    """Whether make_fx is recording, which sees only the calls that pass the dispatcher."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY) is not None


def after_backward(callback: Callable[[], None]) -> None:
    """Runs callback as the current backward pass ends, before DDP waits for its buckets."""
    variable: Any = torch.autograd.Variable
    variable._execution_engine.queue_callback(callback)


def awaited(tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor behind the result of a functional collective."""
    functional = sys.modules.get("torch.distributed._functional_collectives")
    if functional and isinstance(tensor, functional.AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    return tensor


def _caller(name: str, within: int) -> FrameType | None:
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and within:
        if frame.f_code.co_name == name:
            return frame
        frame, within = frame.f_back, within - 1
    return None


def requested() -> tuple[dict[str, str] | None, torch.device | None]:
    """For the group being made: the backend of each device type, if known, and `device_id`."""
    frame = _caller("_new_process_group_helper", within=4)
    names = frame.f_locals if frame else {}
    config = names.get("backend_config")
    return config.get_device_backend_map() if config else None, names.get("device_id")


def enclosing_batch() -> list[object] | None:
    """The argument of the batch_isend_irecv that is making this send or receive."""
    frame = _caller("batch_isend_irecv", within=3)
    return frame.f_locals.get("p2p_op_list") if frame else None


def called_by_join() -> bool:
    return _caller("notify_join_context", within=7) is not None


def enclosing_destroy() -> Callable[[], None] | None:
    """The destroy_process_group call that is shutting this group down, to make again."""
    frame = _caller("destroy_process_group", within=3)
    return functools.partial(dist.destroy_process_group, frame.f_locals["group"]) if frame else None


def hidden_from_dynamo(cls: _Class) -> _Class:
    """Keeps torch.compile from tracing the methods of cls, and all they call, at no cost a call."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType):
            frames.set_code_exec_strategy(function.__code__, skip)
    return cls


def with_both_names(cls: _Class) -> _Class:
    """Adds the names by which older versions call the single-tensor collectives."""
    for old, new in (
        ("_allgather_base", "all_gather_single"),
        ("_reduce_scatter_base", "reduce_scatter_single"),
        ("alltoall_base", "all_to_all_single"),
        ("allgather_into_tensor_coalesced", "all_gather_single_coalesced"),
        ("reduce_scatter_tensor_coalesced", "reduce_scatter_single_coalesced"),
        ("gather_into_tensor", "gather_single"),
    ):
        setattr(cls, old, getattr(cls, new))
    return cls


@functools.cache
def mend_functional_all_gather() -> object:
    """Older C++ never finds a Python group's _allgather_base, so call it from Python.

    The override lasts as long as the object returned, which the cache holds.
    """
    if BACKEND_IS_SUBCLASSABLE:
        return None

    def all_gather_out(
        tensor: torch.Tensor, _size: int, group: Any, *, out: torch.Tensor
    ) -> torch.Tensor:
        if not isinstance(group, dist.ProcessGroup):
            group = _c10d._resolve_process_group(group)
        _c10d._register_work(out, group._allgather_base(out, tensor.contiguous()))
        return out

    library: Any = torch.library
    overrides = library.Library("_c10d_functional", "IMPL")
    for key in ("CPU", "CUDA"):
        overrides.impl("all_gather_into_tensor_out", all_gather_out, key)
    return overrides
