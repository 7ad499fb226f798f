"""Calls libnccl.so.2 as vLLM and SGLang do, through ctypes. Only a rank may import this."""

import ctypes
import itertools
import os
import time
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import driver_arrays
import numpy as np
import pytest
from ranks import await_mark, mark

library = ctypes.CDLL("libnccl.so.2")
library.ncclGetLastError.restype = ctypes.c_char_p

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
SUM, PROD, MAX, MIN, AVG = range(5)
INT32, FLOAT32 = 2, 7


class Error(Exception):
    def __init__(self, code):
        super().__init__(f"{code}: {library.ncclGetLastError(None).decode()}")


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


class Config(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int))


def non_blocking():
    return byref(Config(ctypes.sizeof(Config), 0xCAFEBEEF, 21400, 0))


def fails(code, message):
    return pytest.raises(Error, match=f"^{code}: gompi: .*{message}")


def pointer(argument):
    if isinstance(argument, driver_arrays.Array):
        return c_void_p(argument.__cuda_array_interface__["data"][0])
    return argument


def call(name, *arguments, expect=0):
    code = getattr(library, f"nccl{name}")(*map(pointer, arguments))
    if code != expect:
        raise Error(code)


@contextmanager
def group(expect=0):
    call("GroupStart")
    yield
    call("GroupEnd", expect=expect)


_ids = itertools.count()


def shared_id(maker=0):
    """Gives every rank the ID that one of them makes."""
    name, unique = f"id-{next(_ids)}", UniqueId()
    path = Path(os.environ["JOB_DIRECTORY"], name)
    if maker == RANK:
        call("GetUniqueId", byref(unique))
        path.write_bytes(unique)
        mark(name)
    await_mark(name)
    return UniqueId.from_buffer_copy(path.read_bytes())


def set_device(ordinal):
    context = driver_arrays.made_by("cuDevicePrimaryCtxRetain", ordinal)
    driver_arrays.call("cuCtxSetCurrent", c_void_p(context))


def device_count():
    driver_arrays.call("cuDeviceGetCount", byref(count := c_int()))
    return count.value


class Comm:
    """A communicator with a stream. comm.AllReduce(...) adds both to the arguments."""

    def __init__(self, handle=None):
        self.handle, self.stream = c_void_p(handle), driver_arrays.new_stream()

    @classmethod
    def of_all(cls, maker=0):
        set_device(RANK % device_count())
        comm = cls()
        call("CommInitRank", byref(comm.handle), SIZE, shared_id(maker), RANK)
        return comm

    def __getattr__(self, name):
        def issue(*arguments, stream=self.stream):
            wide = [c_size_t(a) if isinstance(a, int) else a for a in arguments]
            call(name, *wide, self.handle, c_void_p(stream))

        return issue

    def ask(self, question):
        call(f"Comm{question}", self.handle, byref(answer := c_int()))
        return answer.value

    def await_state(self, done):
        while not done(state := self.ask("GetAsyncError")):
            time.sleep(0.002)
        return state

    def ready(self):
        assert self.await_state(lambda state: state != IN_PROGRESS) == 0, Error("async")
        return self

    def array(self, values):
        return driver_arrays.Array(np.ascontiguousarray(values), self.stream)

    def premul(self, scalar, kind):
        """Makes an operator from a scalar in a host or device array."""
        op, on_host = c_int(), isinstance(scalar, np.ndarray)
        address = c_void_p(scalar.ctypes.data) if on_host else scalar
        call("RedOpCreatePreMulSum", byref(op), address, kind, int(on_host), self.handle)
        return op

    def check_sum(self):
        rank, size = self.ask("UserRank"), self.ask("Count")
        x = self.array(ramp(rank))
        self.AllReduce(x, x, 9, INT32, SUM)
        same(x, sum(map(ramp, range(size))))

    def destroy(self):
        call("CommDestroy", self.handle)


def ramp(rank, count=9):
    return np.arange(count, dtype=np.int32) * (rank + 2) + rank


def same(array, expected, what=""):
    np.testing.assert_array_equal(array.read(), expected, err_msg=str(what))


def capture(stream, body):
    """Captures what body enqueues, and gives the function that replays it."""
    stream, graph = c_void_p(stream), c_void_p()
    driver_arrays.call("cuStreamBeginCapture_v2", stream, 0)
    body()
    driver_arrays.call("cuStreamEndCapture", stream, byref(graph))
    instance = driver_arrays.made_by("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
    return lambda: driver_arrays.call("cuGraphLaunch", c_void_p(instance), stream)
