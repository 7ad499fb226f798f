"""Arrays whose libraries use the buffer protocol and DLPack in unusual but valid ways."""

import ctypes
import time
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object

import numpy as np
import pytest
from ranks import await_mark, mark, run

import gompi
from gompi import _dlpack

BIG = 1 << 24  # A message of this many bytes cannot be sent before it is received.


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def exporter_type():
    """A base class that calls `export` and `release`, as Python 3.12 does with __buffer__."""
    fill = python_function(
        "PyBuffer_FillInfo", c_int, c_void_p, py_object, c_void_p, c_ssize_t, c_int, c_int
    )

    @ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)
    def get(self, view, flags):
        memory = self.export()
        return fill(view, self, memory.ctypes.data, memory.nbytes, 0, flags)

    @ctypes.PYFUNCTYPE(None, py_object, c_void_p)
    def release(self, view):
        self.release(c_void_p.from_address(view).value)

    class Spec(ctypes.Structure):
        _fields_ = (("name", c_char_p), ("sizes", c_int * 2), ("flags", c_int), ("slots", c_void_p))

    functions = [ctypes.cast(function, c_void_p) for function in (get, release)]
    slots = (c_void_p * 6)(1, functions[0], 2, functions[1], 0, 0)
    subclassable = 1 << 10
    spec = Spec(b"test.Exporter", (0, 0), subclassable, ctypes.addressof(slots))
    made = python_function("PyType_FromSpec", py_object, c_void_p)(ctypes.addressof(spec))
    made.parts = get, release, slots, spec
    return made


class Temporary(exporter_type()):
    """Each export is a new copy of the values, which is wiped when it is released."""

    def __init__(self, values, on_export=lambda: None):
        self.values, self.on_export, self.exports, self.wiped = values, on_export, {}, []

    def export(self):
        self.on_export()
        memory = self.values.copy()
        self.exports[memory.ctypes.data] = memory
        return memory

    def release(self, address):
        self.wiped.append(self.exports.pop(address))
        self.wiped[-1][:] = 0


def short_lived_exports():
    values = np.resize(np.arange(1, 252, dtype=np.uint8), BIG)
    with gompi.init() as g:
        for turn, wrap in enumerate((lambda a: a, lambda a: [a], lambda a: (a,))):
            if g.rank == 0:
                source = Temporary(values)
                work = g.start.send(wrap(source), 1)
                mark(turn)
                work.wait()
                del work
                assert not source.exports
                g.send(wrap(source), 1)
                assert not source.exports
            else:
                await_mark(turn)
                for delay in (0, 0.1):  # The blocking send outlasts its first slice of waiting.
                    time.sleep(delay)
                    g.recv(inbox := np.empty_like(values), 0)
                    assert np.array_equal(inbox, values)

        # The call takes the list as it was given, though an exporter empties it meanwhile.
        parts, out = [], np.empty(8, np.uint8)
        parts += Temporary(values[:2], parts.clear), bytearray([g.rank, 9])
        g.all_gather(parts, out)
        assert out.tolist() == [1, 2, 0, 9, 1, 2, 1, 9]


def test_the_export_in_flight_is_the_one_that_is_kept():
    run(short_lived_exports, 2)


class ThroughDLPack:
    """Shows a NumPy array through DLPack alone, after `change` has edited the description."""

    def __init__(self, array, change):
        self.array, self.change = array, change

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        pointer = _dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        self.change(_dlpack._VersionedTensor.from_address(pointer))
        return capsule


class Bfloat16(ThroughDLPack, bytearray):
    """Like JAX's arrays, it has other protocols too, which cannot describe this type."""

    def __init__(self, values):
        bits = (np.array(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
        super().__init__(bits, lambda described: setattr(described.tensor, "code", 4))

    @property
    def __cuda_array_interface__(self):
        raise BufferError("bfloat16 has no format")


def dlpack_forms():
    with gompi.init() as g:
        x = Bfloat16([0.5 + g.rank, -2])
        g.all_reduce(x)
        assert x.array.tolist() == Bfloat16([2, -4]).array.tolist()
        newer = ThroughDLPack(np.ones(2), lambda described: setattr(described, "major", 2))
        with pytest.raises(gompi.ArgumentError, match=r"DLPack 2\."):
            g.all_reduce(newer)


def test_dlpack_serves_when_other_protocols_refuse_and_its_version_is_checked():
    run(dlpack_forms, 2)


def two_protocols():
    from driver_arrays import Array, hold, new_stream

    class WithBuffer(np.ndarray):
        """Its buffer has stale values, as mapped memory has until the stream has written it."""

    ramp, stream = np.arange(100, dtype=np.float32), new_stream()
    with gompi.init(timeout=60) as g:
        g.all_reduce(Array(ramp, stream))  # The first call may wait for the device.
        for wrap in (lambda a: a, lambda a: [a]):
            x, mine = Array(0 * ramp, stream), Array(ramp * (g.rank + 1))
            both = (0 * ramp).view(WithBuffer)
            both.__cuda_array_interface__ = x.__cuda_array_interface__
            release = hold(stream)
            x.assign(mine)
            g.all_reduce(wrap(both))
            release()
            np.testing.assert_array_equal(x.read(), 3 * ramp)


def test_an_array_with_a_buffer_and_a_stream_is_ordered_on_the_stream(simulated_cuda):
    run(two_protocols, 2, env=simulated_cuda, timeout=60)
