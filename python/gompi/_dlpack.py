"""Reads arrays through DLPack. The structs are those of dlpack.h."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from gompi._errors import ArgumentError
from gompi._view import TYPES, TYPES_BY_NAME, View


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_READ_ONLY, _COPIED = 1, 2
_HOST_DEVICES = (1, 3)  # These are the CPU and memory pinned by CUDA.
_CUDA_DEVICES = (2, 13)  # These are CUDA device memory and managed memory.
_LEGACY_STREAM = 1
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_NAMES = {(4, 2): "bfloat16", (10, 1): "float8_e4m3fn", (12, 1): "float8_e5m2"}

_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def offered_by(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")


def offered_on_cuda(array: Any) -> bool:
    return offered_by(array) and int(array.__dlpack_device__()[0]) in _CUDA_DEVICES


def _is_cuda(device_type: int) -> bool:
    if device_type not in _HOST_DEVICES + _CUDA_DEVICES:
        raise ArgumentError(f"it is on DLPack device type {device_type}, neither host nor CUDA")
    return device_type in _CUDA_DEVICES


def _type_name(array: Any, tensor: _Tensor) -> str:
    """Leaves out a prefix such as torch's, so that a type has one name in all libraries."""
    fallback = f"DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits"
    return str(getattr(array, "dtype", fallback)).removeprefix("torch.")


def view(array: Any) -> View:
    """The library of a CUDA array makes the default stream wait until the array is ready."""
    options = {"stream": _LEGACY_STREAM} if _is_cuda(int(array.__dlpack_device__()[0])) else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # The library is older than DLPack 1.0.
        capsule = array.__dlpack__(**options)
    return _from_capsule(array, capsule)


def _from_capsule(array: Any, capsule: object) -> View:
    """The capsule is not marked as consumed, so dropping the view runs the producer's deleter."""
    name = _capsule_name(capsule)
    pointer, flags = _capsule_pointer(capsule, name), 0
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(pointer)
        if versioned.major != 1:  # Another major version may have another layout.
            version = f"{versioned.major}.{versioned.minor}"
            raise ArgumentError(f"its library gave DLPack {version}, but gompi reads only 1.x")
        tensor, flags = versioned.tensor, versioned.flags
    elif name == b"dltensor":
        tensor = _Tensor.from_address(pointer)
    else:
        raise ArgumentError(f"its __dlpack__ gave a capsule named {name!r}, not an unused tensor")

    itemsize, spare_bits = divmod(tensor.bits * tensor.lanes, 8)
    if spare_bits:
        raise ArgumentError("its elements are not whole bytes; pass a uint8 view of it")
    element = 0
    if tensor.lanes == 1:
        named = TYPES_BY_NAME.get(_NAMES.get((tensor.code, itemsize), ""), 0)
        element = TYPES.get((_KINDS.get(tensor.code, ""), itemsize), named)
    return View(
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=tensor.shape[: tensor.ndim],
        strides=[s * itemsize for s in tensor.strides[: tensor.ndim]] if tensor.strides else None,
        itemsize=itemsize,
        type=element,
        type_name="" if element else _type_name(array, tensor),
        readonly=bool(flags & (_READ_ONLY | _COPIED)),
        owner=capsule,
        on_device=_is_cuda(tensor.device_type),
    )
