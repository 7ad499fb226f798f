"""Tensors as the core sees them: dense runs of a known element type."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from gompi import _core
from gompi._errors import ArgumentError
from gompi._torch import compat, strided_copy
from gompi._torch.overlap import Use

Tensors = Tensor | list[Tensor]
"""One tensor, or several that act as one, end to end."""

REAL_TYPES = {
    torch.bool: _core.BOOL,
    torch.int8: _core.INT8,
    torch.uint8: _core.UINT8,
    torch.int16: _core.INT16,
    torch.uint16: _core.UINT16,
    torch.int32: _core.INT32,
    torch.uint32: _core.UINT32,
    torch.int64: _core.INT64,
    torch.uint64: _core.UINT64,
    torch.float16: _core.FLOAT16,
    torch.bfloat16: _core.BFLOAT16,
    torch.float32: _core.FLOAT32,
    torch.float64: _core.FLOAT64,
    torch.float8_e4m3fn: _core.FLOAT8_E4M3,
    torch.float8_e5m2: _core.FLOAT8_E5M2,
}
TYPES = {**REAL_TYPES, torch.complex64: _core.COMPLEX64, torch.complex128: _core.COMPLEX128}

# The keys are hashes, because hashing is the cheapest way to ask a ReduceOp what it is.
OPS: dict[int, int] = {
    hash(ReduceOp(member)): getattr(_core, name)
    for name, member in ReduceOp.RedOpType.__members__.items()
    if name != "PREMUL_SUM" and hasattr(_core, name)
}
_PREMUL_SUM = hash(ReduceOp.RedOpType.__members__["PREMUL_SUM"])
_MULTIPLIED = {t for t in TYPES if t.is_complex or (t.is_floating_point and t.itemsize > 1)}

# The core's direct CUDA path takes about 90 parts for a call's two buffers together. A longer list
# is copied into one tensor.
_MOST_DEVICE_PARTS = 40


def reduction(op: Any) -> tuple[int, float | Tensor]:
    """Gives the core's operator for a ReduceOp or one of its constants, and its factor.

    A factor on a GPU stays there, since reading it would make the host wait.
    """
    if code := OPS.get(hash(op)):
        return code, 1.0
    if isinstance(op, ReduceOp) and hash(op) == _PREMUL_SUM:
        state: Any = op.__getstate__()
        on_device = isinstance(state[1], Tensor) and state[1].is_cuda
        return _core.PREMUL_SUM, state[1] if on_device else float(state[1])
    raise ArgumentError(f"gompi: {op!r} is not a reduction; PREMUL_SUM needs its factor")


class WrapperError(ArgumentError):
    """A tensor is a subclass that wraps others, so only the dispatcher can reach its memory."""


class Staging:
    """The memory of one call: the user's tensors where they are dense, and copies where not.

    Copies are filled only by `read_in`, so that they can take their turn after earlier calls.
    With `copy_outputs`, every tensor that the call writes gets a copy, dense or not.
    """

    __slots__ = ("_copies", "_reads", "copy_outputs", "device", "held", "on_host", "uses", "wraps")

    def __init__(self, copy_outputs: bool = False) -> None:
        self.copy_outputs = copy_outputs
        self.device = -1  # The CUDA device of the call, or -1 if it has none.
        self.on_host = False  # True if the call has any data on the host.
        self.wraps = False  # True if `uses` lacks the memory inside some wrapper subclass.
        self.held: list[Tensor] = []  # These tensors must outlive the call.
        self.uses: list[Use] = []
        self._copies: list[tuple[Tensor, Tensor]] = []  # Each is a target and its copy.
        self._reads: list[Callable[[], object]] = []

    def fork(self) -> Staging:
        """Gives a Staging that starts with what this one has so far."""
        other = Staging()
        other.device, other.on_host = self.device, self.on_host
        other.held, other.uses = self.held.copy(), self.uses.copy()
        other._copies, other._reads = self._copies.copy(), self._reads.copy()
        return other

    def buffer(
        self, tensors: Tensors, read: bool, write: bool
    ) -> _core.Buffer | list[_core.Buffer]:
        """Describes tensors that the call will read, write or both."""
        if not isinstance(tensors, list):
            return _describe(self.dense(tensors, read, write))
        # Results are written back from the end of the list of copies. Going backwards here makes
        # the last tensor win where several share memory, as it does with Gloo.
        parts = [
            self.dense(t if type(t) is Tensor else self._plain(t, read, write), read, write)
            for t in reversed(tensors)
        ]
        parts.reverse()
        if len(parts) > _MOST_DEVICE_PARTS and all(part.is_cuda for part in parts):
            return _describe(self._flatten(parts, read, write))
        return [_describe(part) for part in parts]

    def _plain(self, tensor: Tensor, read: bool, write: bool) -> Tensor:
        """Copies a wrapper subclass, which the dispatcher does not see in a list of lists."""
        with contextlib.suppress(WrapperError):
            return unwrap(tensor)
        self.wraps = True
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if read:
            self._reads.append(partial(copy.copy_, tensor.detach()))
        if write:
            self._copies.append((tensor, copy))
        return copy

    def inbox(self, tensor: Tensor) -> _core.Buffer:
        """Describes the tensor of a receive, whose message may fill only the start of it."""
        dense = self.dense(tensor, False, True)
        if self._copies and dense.is_cuda:
            # The host does not learn the length in time, so the copy starts with the old values.
            self._reads.append(partial(strided_copy.copy, dense, self._copies[0][0].detach()))
        return _describe(dense)

    def keep_tail(self, received: int) -> None:
        """Completes the copy of a receive on the host, given its length in the core's units."""
        ((target, copy),) = self._copies
        if received < length(copy):
            count = received * copy.numel() // length(copy)
            with torch.inference_mode():
                copy.view(-1)[count:] = target.reshape(-1)[count:]

    def dense(self, tensor: Tensor, read: bool, write: bool) -> Tensor:
        """Gives the tensor itself if its memory holds its elements in order, or else a copy."""
        if type(tensor) is not Tensor:
            tensor = unwrap(tensor)
        if tensor.is_cuda:
            self.device = tensor.get_device()
        elif tensor.is_cpu:
            self.on_host = self.on_host or tensor.numel() > 0
        else:
            raise ArgumentError(f"gompi: a tensor is on {tensor.device}; move it to cpu or cuda")
        if tensor.layout is not torch.strided:
            raise ArgumentError(
                f"gompi: a tensor has layout {tensor.layout}; only all_reduce takes sparse "
                "tensors, in COO layout"
            )
        self.held.append(tensor)
        self.uses.append((tensor, write))
        plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        if plain and not (write and self.copy_outputs):
            return tensor
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if read:
            self._reads.append(partial(copy.copy_, tensor.detach()))
        if write:
            _refuse_expanded(tensor)
            self._copies.append((tensor, copy))
        self.held.append(copy)
        return copy

    def _flatten(self, parts: list[Tensor], read: bool, write: bool) -> Tensor:
        if len({part.dtype for part in parts}) > 1:
            raise ArgumentError("gompi: the tensors of a list must have one dtype")
        rows = [part.detach().view(-1) for part in parts]
        counts = [row.numel() for row in rows]
        flat = rows[0].new_empty(sum(counts))
        if read:
            self._reads.append(partial(torch.cat, rows, out=flat))
        if write:
            self._copies.extend(zip(rows[::-1], flat.split_with_sizes(counts)[::-1], strict=True))
        self.held.append(flat)
        return flat

    def premultiplied(self, tensors: Tensors, factor: Tensor) -> Tensors:
        """Gives copies that will hold the tensors times a factor on their device."""
        if isinstance(tensors, list):
            return [self._times(tensor, factor) for tensor in tensors]
        return self._times(tensors, factor)

    def _times(self, tensor: Tensor, factor: Tensor) -> Tensor:
        if tensor.device != factor.device or tensor.dtype not in _MULTIPLIED:
            raise ArgumentError(
                f"gompi: PREMUL_SUM with a factor on {factor.device} needs floating-point tensors "
                f"of 16 bits or more there, not {tensor.dtype} on {tensor.device}; give a number"
            )
        row = self.dense(tensor, True, False).detach().view(-1)
        product = torch.empty_like(row)
        # As a vector, the factor is not rounded to the tensor's type first.
        self._reads.append(partial(torch.mul, row, factor.detach().view(1), out=product))
        self.held.append(factor)
        return product

    def type_name(self) -> str:
        """Names the call's dtype if the core lacks that type and so sees only bytes."""
        for tensor in self.held:
            if tensor.dtype not in TYPES:
                break
        else:
            return ""
        dtypes = {tensor.dtype for tensor in self.held}
        if len(dtypes) > 1:
            listed = " and ".join(sorted(map(str, dtypes)))
            raise ArgumentError(f"gompi: the tensors of a call must have one dtype, not {listed}")
        return str(dtypes.pop()).removeprefix("torch.")

    def has_reads(self) -> bool:
        return bool(self._reads)

    def read_in(self) -> None:
        for read in self._reads:
            read()
        self._reads.clear()

    def has_copies(self) -> bool:
        return bool(self._copies)

    def write_back(self) -> None:
        """Puts results in the user's tensors. The latest goes first: it may be a copy's copy."""
        if self._copies:
            # As with torch's own backends, autograd does not see the write.
            with torch.inference_mode():
                for target, copy in reversed(self._copies):
                    (target if is_wrapper(target) else target.data).copy_(copy)
            self._copies.clear()


def _describe(tensor: Tensor) -> _core.Buffer:
    if dtype := TYPES.get(tensor.dtype):
        return tensor.data_ptr(), tensor.numel(), dtype
    return tensor.data_ptr(), tensor.nbytes, _core.UINT8


def length(tensor: Tensor) -> int:
    """Gives a tensor's size in the core's units: elements, or bytes for a type that it lacks."""
    return tensor.numel() if tensor.dtype in TYPES else tensor.nbytes


def is_wrapper(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def unwrap(tensor: Tensor) -> Tensor:
    """Gives a tensor that has memory of its own, for an argument that is not a plain Tensor."""
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"gompi: expected a tensor, not {type(tensor).__name__}")
    tensor = compat.awaited(tensor)
    if is_wrapper(tensor):
        # A DTensor has no rule for torch's collectives, so the dispatcher would only fail later.
        raise (ArgumentError if compat.is_dtensor(tensor) else WrapperError)(
            f"gompi: a {type(tensor).__name__} has no memory of its own to communicate; pass the "
            "plain tensor inside it (to_local() of a DTensor)"
        )
    return tensor


def _refuse_expanded(tensor: Tensor) -> None:
    if any(step == 0 and n > 1 for step, n in zip(tensor.stride(), tensor.shape, strict=True)):
        raise ArgumentError(
            "gompi: an output is an expanded tensor, whose elements share memory; clone() it"
        )
