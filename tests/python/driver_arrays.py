"""A minimal CUDA array library that calls the driver directly, whether real or simulated."""

import copy
import ctypes
from ctypes import byref, c_size_t, c_void_p

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")


def call(function, *arguments):
    code = getattr(_driver, function)(*arguments)
    assert code == 0, f"{function} gave {code}"


def made_by(function, *arguments):
    result = c_void_p()
    call(function, byref(result), *arguments)
    return result.value


call("cuInit", 0)
call("cuCtxSetCurrent", c_void_p(made_by("cuDevicePrimaryCtxRetain", 0)))


def new_stream():
    non_blocking = 1
    return made_by("cuStreamCreate", non_blocking)


def hold(stream):
    """Blocks a stream, and gives the function that unblocks it."""
    flag, stream = Array(np.zeros(1, np.uint32), new_stream()), c_void_p(stream)
    call("cuStreamWaitValue32_v2", stream, c_void_p(flag.base), 1, 0)
    return lambda: call("cuStreamWriteValue32_v2", c_void_p(flag.stream), c_void_p(flag.base), 1, 0)


class Array:
    """Device memory that is never freed. A host array of the same layout does the indexing."""

    def __init__(self, values, stream=None):
        self.stream = stream
        self.whole = self.view = values.copy()
        self.base = made_by("cuMemAlloc_v2", c_size_t(values.nbytes + 1))
        self._transfer("cuMemcpyHtoDAsync_v2", self.base, self.whole.ctypes.data)

    def __getitem__(self, index):
        part = copy.copy(self)
        part.view = self.view[index]
        return part

    @property
    def __cuda_array_interface__(self):
        address = self.base + self.view.ctypes.data - self.whole.ctypes.data
        return {**self.view.__array_interface__, "data": (address, False), "stream": self.stream}

    def assign(self, other):
        """Enqueues a copy of another whole array."""
        size, stream = c_size_t(self.whole.nbytes), c_void_p(self.stream)
        call("cuMemcpyAsync", c_void_p(self.base), c_void_p(other.base), size, stream)

    def read(self):
        self._transfer("cuMemcpyDtoHAsync_v2", self.whole.ctypes.data, self.base)
        return self.view.copy()

    def _transfer(self, function, to, source):
        stream = c_void_p(self.stream)
        call(function, c_void_p(to), c_void_p(source), c_size_t(self.whole.nbytes), stream)
        call("cuStreamSynchronize", stream)
