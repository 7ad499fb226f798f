"""Every operation, blocking and async, on the arrays of each library, against NumPy."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from ranks import run

import gompi


@dataclass
class Library:
    make: Any  # It copies a NumPy array into this library's.
    read: Any


class OnlyDLPack:
    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __getitem__(self, index):
        return OnlyDLPack(self.array[index])


def load(name):
    if name == "numpy":
        return Library(np.array, np.asarray)
    if name == "memoryview":
        return Library(lambda a: memoryview(a.copy()), np.asarray)
    if name == "dlpack":
        return Library(lambda a: OnlyDLPack(a.copy()), lambda a: a.array)
    if name == "driver":
        from driver_arrays import Array

        return Library(Array, Array.read)
    if name == "cupy":
        import cupy

        return Library(cupy.array, cupy.asnumpy)
    if name == "numba":
        from numba import cuda

        return Library(cuda.to_device, lambda a: a.copy_to_host())
    import torch

    device = name.removeprefix("torch-")
    return Library(lambda a: torch.tensor(a, device=device), lambda a: a.cpu().numpy())


class Waited:
    """A group's async forms, each waited for."""

    def __init__(self, g):
        self.start = g.start

    def __getattr__(self, name):
        return lambda *args, **kwargs: getattr(self.start, name)(*args, **kwargs).wait()


def data(rank, count, dtype=np.float32):
    return ((np.arange(count) * 7 + rank * 13) % 23 + 1).astype(dtype)


def blank(count):
    return np.full(count, -1, np.float32)


class Checks:
    def __init__(self, g, ops, library):
        self.g, self.ops, self.make, self.read = g, ops, library.make, library.read
        self.rank, self.size, self.root = g.rank, g.size, g.size - 1

    def expect(self, array, values):
        np.testing.assert_array_equal(self.read(array), values)

    def mine(self, count, dtype=np.float32):
        return self.make(data(self.rank, count, dtype))

    def everyones(self, count, dtype=np.float32):
        return [data(rank, count, dtype) for rank in range(self.size)]

    def check_types_and_operators(self):
        folds = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
        bitwise = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
        cases = [(code, "sum", np.add) for code in "?bBhHiIlLefdFD"]
        cases += [("i", op, fold) for op, fold in (folds | bitwise).items()]
        for code, op, fold in cases:
            x = self.mine(9, code)
            self.ops.all_reduce(x, op)
            self.expect(x, functools.reduce(fold, self.everyones(9, code)))
        x, y = self.mine(9), self.mine(9)
        self.ops.all_reduce(x, "avg")
        self.ops.all_reduce(y, scale=0.5)
        self.expect(x, sum(self.everyones(9)) / np.float32(self.size))
        self.expect(y, sum(self.everyones(9)) / 2)

    def check_all_reduce_out_of_place(self):
        for count in (0, 1, 300_001):
            x, out = self.mine(count), self.make(blank(count))
            self.ops.all_reduce(x, out=out)
            self.expect(out, sum(self.everyones(count)))
            self.expect(x, data(self.rank, count))

    def check_reduce_and_broadcast(self):
        self.ops.barrier()
        is_root, total = self.rank == self.root, sum(self.everyones(5))
        x, out = self.mine(5), self.make(blank(5))
        self.ops.reduce(x, root=self.root, out=out)
        self.expect(out, total if is_root else blank(5))
        self.ops.reduce(x, root=self.root)
        self.expect(x, total if is_root else data(self.rank, 5))
        self.ops.broadcast(x if is_root else None, root=self.root, out=out)
        self.expect(out, total)
        self.ops.broadcast(x, root=self.root)
        self.expect(x, total)

    def check_scans(self):
        lower = sum(self.everyones(5)[: self.rank])
        x, out = self.mine(5), self.make(blank(10))
        self.ops.exclusive_scan(x, out=out[::2])
        self.expect(out[::2], lower if self.rank else blank(5))
        self.ops.scan(x)
        self.expect(x, lower + data(self.rank, 5))
        x = self.mine(5)
        self.ops.exclusive_scan(x, "max")
        self.expect(x, np.max(self.everyones(5)[: max(self.rank, 1)], axis=0))

    def check_blocks(self):
        for counts in (None, [3 * rank for rank in range(self.size)]):
            lengths = counts or [4] * self.size
            starts, is_root = [0, *itertools.accumulate(lengths)], self.rank == self.root
            own, total = slice(starts[self.rank], starts[self.rank + 1]), starts[-1]
            length = lengths[self.rank]
            joined = np.concatenate([data(rank, n) for rank, n in enumerate(lengths)])

            out = self.make(blank(total))
            self.ops.all_gather(self.mine(length), out, counts=counts)
            self.expect(out, joined)
            out = self.make(blank(total)) if is_root else None
            self.ops.gather(self.mine(length), out, root=self.root, counts=counts)
            if is_root:
                self.expect(out, joined)
            part = self.make(blank(length))
            self.ops.scatter(out, part, root=self.root, counts=counts)
            self.expect(part, data(self.rank, length))
            self.ops.reduce_scatter(self.mine(total), part, counts=counts)
            self.expect(part, sum(self.everyones(total))[own])

    def check_own_block_in_place(self):
        own, total = slice(4 * self.rank, 4 * self.rank + 4), 4 * self.size
        x = self.mine(total)
        self.ops.reduce_scatter(x, x[own])
        self.ops.all_gather(x[own], x)
        self.expect(x, sum(self.everyones(total)))

    def check_all_to_all(self):
        total = 2 * self.size
        expected = np.concatenate([x[2 * self.rank :][:2] for x in self.everyones(total)])
        x, out = self.mine(total), self.make(blank(total))
        self.ops.all_to_all(x, out)
        self.ops.all_to_all(x)
        self.expect(out, expected)
        self.expect(x, expected)

        def block(sender, receiver):
            return data(sender + 5 * receiver, sender + 2 * receiver)

        sent = [block(self.rank, peer) for peer in range(self.size)]
        got = [block(peer, self.rank) for peer in range(self.size)]
        counts, out_counts = [len(b) for b in sent], [len(b) for b in got]
        x, out = self.make(np.concatenate(sent)), self.make(blank(sum(out_counts)))
        self.ops.all_to_all(x, out, counts=counts, out_counts=out_counts)
        self.expect(out, np.concatenate(got))

    def check_lists(self):
        counts = (3, 0, 1000, 1)
        arrays = [self.mine(count) for count in counts]
        self.ops.all_reduce(arrays)
        for array, count in zip(arrays, counts, strict=True):
            self.expect(array, sum(self.everyones(count)))
        outs = [self.make(blank(6)) for _ in range(self.size)]
        self.ops.all_gather(self.mine(6), outs)
        for rank, out in enumerate(outs):
            self.expect(out, data(rank, 6))

    def check_strided(self):
        x, expected = self.mine(21), data(self.rank, 21)
        self.ops.all_reduce(x[1::3])
        expected[1::3] = sum(self.everyones(21))[1::3]
        self.expect(x, expected)

        out, expected = self.make(blank(14 * self.size)), blank(14 * self.size)
        self.ops.all_gather(self.mine(21)[::3], out[::2])
        expected[::2] = np.concatenate([x[::3] for x in self.everyones(21)])
        self.expect(out, expected)

    def check_transfers(self):
        left, right = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        exact, longer, strided = (self.make(blank(count)) for count in (3, 8, 12))
        messages = [self.mine(3 + tag) for tag in range(3)]
        sends = [self.g.start.send(x, right, tag=tag) for tag, x in enumerate(messages)]
        self.ops.recv(strided[::2], left, tag=2)
        work = self.g.start.recv(longer, tag=1)
        assert self.g.recv(exact) == left
        assert work.wait() and (work.source, work.count) == (left, 4)
        assert all(send.wait() for send in sends)
        self.expect(exact, data(left, 3))
        self.expect(longer[:4], data(left, 4))
        expected = blank(12)
        expected[:10:2] = data(left, 5)
        self.expect(strided, expected)

    def check_probes(self):
        left, right = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        sends = [self.g.start.sync_send(self.mine(tag), right, tag=tag) for tag in (4, 3)]
        assert self.g.probe(left, tag=3) == (left, 3, 12, None)
        assert self.g.probe(tag=5, wait=False) is None
        claimed = self.g.probe(tag=gompi.ANY_TAG, claim=True)
        assert claimed[:3] == (left, 4, 16) and not any(send.done() for send in sends)
        self.g.barrier()
        first, second = self.make(blank(4)), self.make(blank(3))
        work = self.g.start.recv(second, tag=gompi.ANY_TAG)
        self.ops.recv(first, tag=claimed.claim)
        assert work.wait() and work.tag == 3 and not work.withdraw()
        assert all(send.wait() for send in sends) and self.g.start.recv(bytearray(1)).withdraw()
        self.expect(first, data(left, 4))
        self.expect(second, data(left, 3))
        self.g.barrier()


def check_everything(libraries):
    """Goes on after a wrong result, so that one job shows them all."""
    wrong = []
    with gompi.init(timeout=60) as g:
        names = [name for name in vars(Checks) if name.startswith("check_")]
        for library, ops, name in itertools.product(libraries, (g, Waited(g)), names):
            where = f"{library}, {type(ops).__name__}, {name}"
            try:
                getattr(Checks(g, ops, load(library)), name)()
            except AssertionError as failure:
                wrong.append(f"{where}: {failure}")
            except Exception as failure:
                raise AssertionError("\n".join([*wrong, where])) from failure
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(("size", "transport"), [(1, "auto"), (2, "shm"), (3, "shm"), (3, "tcp")])
def test_host_arrays(size, transport):
    libraries = ["numpy", "memoryview", "dlpack"]
    run(check_everything, size, libraries, env={"GOMPI_TRANSPORT": transport})


def test_torch_host_tensors():
    pytest.importorskip("torch")
    run(check_everything, 2, ["torch-cpu"])


def test_device_arrays_on_the_simulated_driver(simulated_cuda):
    run(check_everything, 2, ["driver"], env=simulated_cuda)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch-cuda", "cupy", "numba"])
def test_device_arrays(library):
    pytest.importorskip(library.partition("-")[0])
    run(check_everything, 2, [library])
