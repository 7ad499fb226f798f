"""Turns any array into a View, through whichever protocol says most about it."""

from __future__ import annotations

import array as array_module
import atexit
import ctypes
import functools
import mmap
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from ctypes import c_int, c_void_p, py_object
from typing import Any

from gompi import _dlpack
from gompi._errors import ArgumentError
from gompi._streams import stream_handle
from gompi._view import TYPES, TYPES_BY_NAME, View

_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"
_OBJECTS = "it holds Python objects; serialise them, with pickle for example, and pass the bytes"
_SWAPPED = "its byte order is not this machine's; convert it with astype(dtype.newbyteorder('='))"


_REFUSALS = BufferError, RuntimeError, TypeError, ValueError

BUFFER_TYPES: set[type] = {bytes, bytearray, memoryview, array_module.array, mmap.mmap}
"""The types for which `prefers_buffer` is always true. NumPy's is added when it is first seen."""

_LIBRARIES = "numpy", "torch", "cupy", "jax"
_modules: Mapping[str, Any] = sys.modules


@atexit.register
def _remember_libraries() -> None:
    # Python empties sys.modules before it runs the finalizers of globals, which may pass arrays.
    global _modules
    remembered = {name: sys.modules[name] for name in _LIBRARIES if name in sys.modules}
    _modules = ChainMap(remembered, sys.modules)


def prefers_buffer(array: Any) -> bool:
    """Whether the fast path in C may use the buffer protocol, because `view_of` has no better one.

    The protocols for CUDA memory come first, since only they can order the call on a stream.
    """
    if type(array) is getattr(_modules.get("numpy"), "ndarray", None):
        BUFFER_TYPES.add(type(array))
        return True
    if _is_instance(array, "torch", "Tensor") or _is_instance(array, "jax", "Array"):
        return False
    try:
        return not hasattr(array, "__cuda_array_interface__") and (
            _is_instance(array, "numpy", "ndarray") or not _dlpack.offered_on_cuda(array)
        )
    except _REFUSALS:
        return False


def view_of(array: Any) -> View:
    """Raises ArgumentError with a reason, in which "it" is the array."""
    if type(array) is getattr(_modules.get("numpy"), "ndarray", None):
        return _from_interface(array, array.__array_interface__, on_device=False)
    if isinstance(array, View):  # The stand-in for mpi4py passes parts of arrays in this form.
        return array
    try:
        if _is_instance(array, "torch", "Tensor"):
            return _from_torch(array)
        try:
            view = _from_any(array)
        except ArgumentError:
            raise
        except _REFUSALS:  # Only DLPack can describe some types, such as JAX's bfloat16.
            if not _dlpack.offered_by(array):
                raise
            view = _dlpack.view(array)
    except ArgumentError:
        raise
    except _REFUSALS as refusal:
        raise ArgumentError(f"its library would not share it: {refusal}") from refusal
    # JAX's arrays are immutable, though their DLPack export does not say so.
    if _is_instance(array, "jax", "Array"):
        view.readonly = True
    return view


def _from_any(array: Any) -> View:
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        view = _from_interface(array, interface, on_device=True)
        if "stream" not in interface and _dlpack.offered_on_cuda(array):
            # Before version 3 the interface had no stream, and only DLPack can order the call.
            view.owner = array, _dlpack.view(array)
        return view
    if _is_instance(array, "numpy", "ndarray"):  # It has types that the buffer protocol lacks.
        return _from_interface(array, array.__array_interface__, on_device=False)
    if _dlpack.offered_on_cuda(array):
        return _dlpack.view(array)
    try:
        memory = memoryview(array)
    except TypeError:
        if _dlpack.offered_by(array):
            raise
        raise ArgumentError(
            f"it is of type {type(array).__name__}, which has none of the buffer protocol, "
            "DLPack and __cuda_array_interface__"
        ) from None
    return _from_memory(memory)


def copier(array: Any) -> Callable[[], Any] | None:
    """Gives a function that makes a dense copy for `assign` to put back, if the library is known.

    On a GPU both copies run on the stream that the array's View names.
    """
    if _is_instance(array, "torch", "Tensor"):
        return lambda: array.detach().contiguous()
    if _is_instance(array, "numpy", "ndarray") or _is_instance(array, "cupy", "ndarray"):
        return lambda: array.copy(order="C")
    return None


def assign(array: Any, copy: Any) -> None:
    if _is_instance(array, "torch", "Tensor"):
        array.detach().copy_(copy)
    elif _is_instance(array, "numpy", "ndarray"):
        # Assigning to a masked array would obey and change its mask.
        _modules["numpy"].asarray(array)[...] = copy
    else:
        array[...] = copy


def has_padding(array: Any) -> bool:
    """Whether its records have bytes in no field, as a view of some fields of another array has."""
    if not _is_instance(array, "numpy", "ndarray") or not array.dtype.names:
        return False
    record = array.dtype
    return bool(sum(record[name].itemsize for name in record.names) < record.itemsize)


def _is_instance(array: object, module: str, name: str) -> bool:
    """Imports nothing: a library that is not loaded has made no array."""
    return isinstance(array, getattr(_modules.get(module), name, ()))


def _from_torch(tensor: Any) -> View:
    # Its __cuda_array_interface__ has neither the stream nor all of the types, and its DLPack
    # export fails while Python shuts down.
    torch = _modules["torch"]
    if tensor.is_neg():
        raise ArgumentError("it is a negated view; call resolve_neg() on it")
    if tensor.is_conj():
        raise ArgumentError("it is a conjugated view; call resolve_conj() on it")
    if tensor.layout is not torch.strided:
        raise ArgumentError(f"its layout is {tensor.layout}; call to_dense() on it")
    if tensor.is_quantized:
        raise ArgumentError("it is quantized; call dequantize() or int_repr() on it")
    if not tensor.is_cuda and tensor.device.type != "cpu":
        raise ArgumentError(f"it is on the device {tensor.device}, neither host nor CUDA")
    name, itemsize = str(tensor.dtype).removeprefix("torch."), tensor.element_size()
    element = TYPES_BY_NAME.get(name, 0)
    return View(
        address=tensor.data_ptr(),
        shape=tuple(tensor.shape),
        strides=[stride * itemsize for stride in tensor.stride()],
        itemsize=itemsize,
        type=element,
        type_name="" if element else name,
        readonly=False,
        owner=tensor.detach(),  # This keeps the storage even if the tensor is given another.
        on_device=tensor.is_cuda,
        stream=torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None,
    )


def _from_interface(array: Any, interface: Mapping[str, Any], on_device: bool) -> View:
    typestr, dtype = interface["typestr"], getattr(array, "dtype", None)
    if typestr[1] == "O" or getattr(dtype, "hasobject", False):
        raise ArgumentError(_OBJECTS)
    if typestr[0] == _FOREIGN_ORDER or not getattr(dtype, "isnative", True):
        raise ArgumentError(_SWAPPED)
    if interface.get("mask") is not None:
        raise ArgumentError("it has a mask; pass its data and its mask separately")
    itemsize = int(typestr[2:].partition("[")[0]) * (4 if typestr[1] == "U" else 1)
    element = TYPES.get((typestr[1], itemsize), 0)
    name = ""
    if not element:
        name_of = _numpy_type_name if _is_instance(dtype, "numpy", "dtype") else _type_name
        name = name_of(typestr if dtype is None else dtype)
    element = element or TYPES_BY_NAME.get(name, 0)
    address, readonly = interface["data"]
    stream = interface.get("stream")
    return View(
        address=address or 0,
        shape=interface["shape"],
        strides=interface.get("strides"),
        itemsize=itemsize,
        type=element,
        type_name="" if element else name,
        readonly=readonly,
        owner=array,
        on_device=on_device,
        stream=None if stream is None else stream_handle(stream),
    )


def _type_name(dtype: Any) -> str:
    """Gives equal dtypes the same name, which str does not do for records."""
    if getattr(dtype, "subdtype", None):
        return f"{_type_name(dtype.base)}{dtype.shape}"
    if not getattr(dtype, "names", None):
        return str(dtype)
    fields = (
        f"{name}: {_type_name(dtype[name])} at {dtype.fields[name][1]}" for name in dtype.names
    )
    return f"record of {dtype.itemsize} bytes ({', '.join(fields)})"


# NumPy imports a module to name a type, which is slow, and impossible while Python shuts down.
_numpy_type_name = functools.lru_cache(256)(_type_name)

_FORMAT_KINDS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("cBHILQN", "u"),
    **dict.fromkeys("efd", "f"),
    **dict.fromkeys(("Zf", "Zd", "F", "D"), "c"),
    "?": "b",
}


def _from_memory(memory: memoryview) -> View:
    codes = re.sub(r":[^:]*:", "", memory.format).replace("!", ">")  # Drop the fields' names.
    if "O" in codes:
        raise ArgumentError(_OBJECTS)
    if _FOREIGN_ORDER in codes:
        raise ArgumentError(_SWAPPED)
    if memory.suboffsets:
        raise ArgumentError("it is made of pointers to its rows; pass a contiguous copy")
    element = TYPES.get((_FORMAT_KINDS.get(codes.lstrip("@=<>"), ""), memory.itemsize), 0)
    return View(
        address=_address_of(memory),
        shape=memory.shape or (),
        strides=memory.strides,
        itemsize=memory.itemsize,
        type=element,
        type_name="" if element else _format_name(memory.format),
        readonly=memory.readonly,
        owner=memory,
    )


def _format_name(codes: str) -> str:
    """Gives equal records the same name, though their formats change with alignment."""
    native, name = True, "format "
    for part in re.findall(r":[^:]*:|.", codes):  # Each part is a field's name or a character.
        if part in "@^=<>":
            native = part in "@^"
        elif part in "lL":
            wide = native and ctypes.sizeof(ctypes.c_long) == 8
            name += {"l": "iq", "L": "IQ"}[part][wide]
        else:
            name += part
    return name


_PyBuffer = c_void_p * 10  # The first field of a Py_buffer is the address.
_STRIDED = 0x18
_get_buffer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def _address_of(memory: memoryview) -> int:
    exported = _PyBuffer()
    _get_buffer(memory, exported, _STRIDED)
    address: int = exported[0] or 0
    _release_buffer(exported)
    return address
