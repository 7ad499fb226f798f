"""All that depends on the version of torch, or on names that it keeps private.

Features are detected, never version numbers. A few things that a backend must know are not
passed to it by any version, and are read from the frames of torch's own functions, found by name.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from datetime import timedelta
from types import FrameType, FunctionType
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from gompi._errors import Error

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
profiler: Any = torch.autograd.profiler  # Its _is_profiler_enabled must be read at each call.
record_function: Any = _C._profiler._RecordFunctionFast
C10D_GLOBALS = vars(distributed_c10d)


@functools.cache
def tensor_describer() -> int | None:
    """Finds dltensor_from_py_object_no_sync, if torch has version 1 of DLPack's C API."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return None
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != 1:
        return None
    # It follows the table's header and three other functions.
    return ctypes.c_void_p.from_address(table + 40).value


def backend_options(timeout: object) -> Any:
    """Gives what torch expects of a backend's `options`. Older versions only copy it."""
    return _c10d.Backend.Options("gompi", timeout) if BACKEND_IS_SUBCLASSABLE else None


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def callbacks_may_communicate() -> bool:
    """Whether the future that is being asked for may get callbacks that issue collectives.

    It cannot if a default comm hook asks, or DDP itself, whose C++ code has no Python frame.
    """
    harmless = "gompi.", "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(harmless):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") != "torch.autograd.graph"


def dispatch_is_disabled() -> bool:
    """Whether dispatch modes and tensor subclasses are switched off, as under no_dispatch."""
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.Python))


def is_dtensor(tensor: torch.Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def after_backward(callback: Callable[[], None]) -> None:
    """Runs callback as the current backward pass ends, before DDP waits for its buckets."""
    variable: Any = torch.autograd.Variable
    variable._execution_engine.queue_callback(callback)


def awaited(tensor: torch.Tensor) -> torch.Tensor:
    """Gives the plain tensor behind the result of a functional collective."""
    functional = sys.modules.get("torch.distributed._functional_collectives")
    if functional and isinstance(tensor, functional.AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()
    return tensor


def _caller(name: str) -> FrameType | None:
    """Finds the frame of torch's function of this name, if that has led to the current call.

    The search ends at the program's own code, so its cost does not grow with the program's stack.
    """
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("gompi.", "torch.")):
        if frame.f_code.co_name == name:
            return frame
        frame = frame.f_back
    return None


def _variable(frame: FrameType, name: str) -> Any:
    try:
        return frame.f_locals[name]
    except KeyError:
        raise Error(
            f"gompi: {frame.f_code.co_name} in torch {torch.__version__} has no variable {name}, "
            "which gompi needs; upgrade gompi, or use a torch that its manual lists"
        ) from None


def requested() -> tuple[dict[str, str] | None, torch.device | None]:
    """Gives the backend of each device type, and `device_id`, for the group that is being made.

    Both are None if something other than init_process_group or new_group asks for a backend.
    """
    if (frame := _caller("_new_process_group_helper")) is None:
        return None, None
    backends = _variable(frame, "backend_config").get_device_backend_map()
    return backends, _variable(frame, "device_id")


def enclosing_batch() -> list[Any] | None:
    """Gives the requests of the batch_isend_irecv that is making this send or receive, if any."""
    frame = _caller("batch_isend_irecv")
    return _variable(frame, "p2p_op_list") if frame else None


def called_by_join() -> bool:
    return _caller("notify_join_context") is not None


def enclosing_destroy() -> Callable[[], None] | None:
    """Gives a function that repeats the destroy_process_group call that is under way, if any."""
    if (frame := _caller("destroy_process_group")) is None:
        return None
    return functools.partial(dist.destroy_process_group, _variable(frame, "group"))


class _TimeoutSetter:
    """Passes for a Gloo backend, since older versions set the timeout only of Gloo and NCCL."""

    def __init__(self, set_timeout: Callable[[timedelta], None]) -> None:
        self._set_default_timeout = set_timeout

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _c10d.ProcessGroupGloo


def timeout_setter(set_timeout: Callable[[timedelta], None]) -> object | None:
    """Gives the backend that an older _set_pg_timeout accepts, if that function is the caller."""
    if "set_timeout" in C10D_GLOBALS or _caller("_set_pg_timeout") is None:
        return None
    return _TimeoutSetter(set_timeout)


def hidden_from_dynamo(cls: _Class) -> _Class:
    """Keeps torch.compile from tracing the methods of cls, or what they call, without a wrapper."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType):
            frames.set_code_exec_strategy(function.__code__, skip)
    return cls


OLDER_NAMES = {
    "all_gather_single": "_allgather_base",
    "reduce_scatter_single": "_reduce_scatter_base",
    "all_to_all_single": "alltoall_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "gather_single": "gather_into_tensor",
}


def with_both_names(cls: _Class) -> _Class:
    """Adds the names by which older versions call the single-tensor collectives."""
    for new, old in OLDER_NAMES.items():
        setattr(cls, old, getattr(cls, new))
    return cls


@functools.cache
def mend_functional_all_gather() -> object:
    """Older C++ never finds a Python group's _allgather_base, so this calls it from Python.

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
