"""Device arrays are used in the order of their streams."""

import ctypes
import time
from types import SimpleNamespace

import numpy as np
import pytest
from ranks import await_mark, mark, run

import gompi
from gompi._streams import stream_handle

DELAY = 200_000_000  # These GPU cycles take about 0.1 s, so an unordered call would run too early.


@pytest.mark.parametrize(
    "stream",
    [
        0x70,
        SimpleNamespace(cuda_stream=0x70),
        SimpleNamespace(ptr=0x70),
        SimpleNamespace(handle=ctypes.c_void_p(0x70)),
        SimpleNamespace(__cuda_stream__=lambda: (0, 0x70)),
    ],
)
def test_each_way_of_naming_a_stream(stream):
    assert stream_handle(stream) == 0x70


def held_streams():
    from driver_arrays import Array, hold, new_stream

    ramp, a, b = np.arange(100, dtype=np.float32), new_stream(), new_stream()
    with gompi.init(timeout=60) as g, g.reserve(b) as reserved:
        mine = Array(ramp * (g.rank + 1))
        for group in (g, reserved):
            group.all_reduce(Array(ramp, b))  # The first call may wait for the device.
        # The input is produced on a, and the call runs on b.
        for group, read_on in ((g, a), (g, b), (reserved, b)):
            x, out = Array(0 * ramp, a), Array(0 * ramp, b)
            release = hold(a)
            x.assign(mine)
            group.all_reduce(x, out=out)
            time.sleep(0.1)  # An unordered call would run now, too early.
            release()
            out.stream = read_on
            np.testing.assert_array_equal(out.read(), 3 * ramp)


def test_calls_follow_streams_on_the_simulated_driver(simulated_cuda):
    run(held_streams, 2, env=simulated_cuda, timeout=60)


class OnStream:
    """A tensor seen only through __cuda_array_interface__, which names a stream."""

    def __init__(self, tensor, stream):
        self.tensor = tensor
        self.__cuda_array_interface__ = {
            **tensor.__cuda_array_interface__,
            "version": 3,
            "stream": stream.cuda_stream,
        }


def stream_order():
    import torch

    ramp = torch.arange(1000.0, device="cuda")
    a, b = torch.cuda.Stream(), torch.cuda.Stream()

    def late(stream):
        """Zeros that become this rank's data after a delay on stream."""
        x = torch.zeros_like(ramp)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY)
            x.copy_(mine)
        return x

    def expect(name, stream, x, values):
        with torch.cuda.stream(stream):
            np.testing.assert_array_equal(x.cpu().numpy(), values.cpu().numpy(), name)

    with gompi.init(timeout=60) as g:
        mine, theirs, total = ramp * (g.rank + 1), ramp * (2 - g.rank), ramp * 3
        strided = mine.clone()
        strided[::2] = total[::2]
        g.all_reduce(mine.clone())  # The first call may synchronize, which would hide a bug.

        x = late(a)
        with torch.cuda.stream(a):
            g.all_reduce(x)
        expect("torch's current stream", a, x, total)

        x = late(a)
        g.all_reduce(OnStream(x, a))
        expect("the interface's stream", a, x, total)

        out, x = torch.zeros_like(ramp), late(a)
        g.all_reduce(OnStream(x, a), out=OnStream(out, b))
        expect("two streams", a, out, total)

        x = late(a)
        with torch.cuda.stream(a):
            g.start.all_reduce(x[::2])
        expect("a strided tensor whose work is dropped", a, x, strided)

        out, x = torch.zeros(2000, device="cuda"), late(a)
        with torch.cuda.stream(a):
            works = [g.start.recv(out[::2], 1 - g.rank), g.start.send(x, 1 - g.rank)]
        works[0].order(b)
        expect("a receive ordered on another stream", b, out[::2], theirs)
        assert all(work.wait() for work in works)

        for dtype in (torch.bfloat16, torch.float8_e4m3fn):
            x = mine[:4].to(dtype)
            g.all_reduce(x)
            assert x.float().tolist() == [0, 3, 6, 9], dtype

        x = mine.cpu().numpy() if g.rank else mine.clone()
        g.all_reduce(x)
        assert x.tolist() == total.tolist(), "host and device arrays in one call"

        with g.reserve(a) as first, g.reserve(b) as second:
            for reserved in (first, second, first):
                x = late(torch.cuda.default_stream())
                reserved.all_reduce(x)
                expect("a reserved stream", a if reserved is first else b, x, total)

            x, y = mine.clone(), mine.clone()
            torch.cuda.synchronize()
            if g.rank == 0:
                with torch.cuda.stream(a):
                    first.all_reduce(x)
            with torch.cuda.stream(b):
                second.all_reduce(y)
            b.synchronize()
            if g.rank == 0:
                assert not a.query(), "the first VCI should be parked"
                mark("second finished")
            else:
                await_mark("second finished")
                with torch.cuda.stream(a):
                    first.all_reduce(x)
            expect("the parked VCI", a, x, total)
            expect("the other VCI", b, y, total)


@pytest.mark.gpu
def test_calls_follow_streams():
    pytest.importorskip("torch")
    run(stream_order, 2)


def cupy_stream():
    import cupy

    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "  for (long long start = clock64(); clock64() - start < cycles;) {}"
        "}",
        "spin",
    )
    stream = cupy.cuda.Stream(non_blocking=True)
    with gompi.init(timeout=60) as g, g.reserve(stream) as reserved, stream:
        grid = np.arange(12.0).reshape(3, 4)
        expected = grid * (g.rank + 1)
        expected[:, 1:3] = 3 * grid[:, 1:3]
        mine = cupy.array(grid * (g.rank + 1))
        for group in (g, reserved, g, reserved):  # The second round loads no kernel.
            x = cupy.zeros_like(mine)
            spin((1,), (1,), (np.int64(DELAY),))
            x += mine
            group.all_reduce(x[::-1, 1:3].T)
            np.testing.assert_array_equal(x.get(stream), expected)


@pytest.mark.gpu
def test_strided_cupy_arrays_stay_on_their_stream():
    pytest.importorskip("cupy")
    run(cupy_stream, 2)
