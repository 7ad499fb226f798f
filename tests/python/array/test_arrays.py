"""Unusual arrays: those that work, and those that are refused with a reason."""

import array
import ctypes
import mmap
import sys
import tempfile

import numpy as np
import pytest
from ranks import run

import gompi


def layouts():
    with gompi.init() as g:
        views = (lambda a: a.T, lambda a: a[::-1, 1:4], lambda a: a[:, 2], lambda a: a[1, 2, ...])
        for wrap in (np.asarray, memoryview):
            for view in views:
                grids = [np.arange(30.0).reshape(5, 6) * (rank + 1) for rank in range(g.size)]
                grid, expected = grids[g.rank].copy(), grids[g.rank].copy()
                view(expected)[...] = view(sum(grids))
                g.all_reduce(wrap(view(grid)))
                np.testing.assert_array_equal(grid, expected)

        # Elements pair up by index, not by their place in memory.
        x = np.arange(6.0).reshape(2, 3).copy(order="CF"[g.rank])
        g.all_reduce(x)
        np.testing.assert_array_equal(x, 2 * np.arange(6.0).reshape(2, 3))

        out = np.empty(6)
        g.all_gather(np.broadcast_to(g.rank + 0.5, 3), out)
        assert out.tolist() == [0.5] * 3 + [1.5] * 3

        out = np.empty(12)
        g.all_gather(np.lib.stride_tricks.sliding_window_view(np.arange(4.0) + g.rank, 2), out)
        assert out.tolist() == [0, 1, 1, 2, 2, 3, 1, 2, 2, 3, 3, 4]

        unaligned = np.frombuffer(bytearray(41), np.float64, offset=1)
        unaligned[:] = np.arange(5) + g.rank
        g.all_reduce(unaligned)
        assert unaligned.tolist() == [1, 3, 5, 7, 9]


def test_any_layout_gives_the_result_of_its_copy():
    run(layouts, 2)


def moved_types():
    with gompi.init() as g:
        for dtype in ("U3", "S5", "datetime64[s]", "i2,f8", np.longdouble):
            whole = np.arange(1, 5).astype(dtype)
            out = np.zeros(4, dtype)
            g.all_gather(whole[:1] if g.rank == 0 else whole[1:], out, counts=[1, 3])
            np.testing.assert_array_equal(out, whole)

            out = np.zeros(4, dtype)
            work = g.start.recv(out, 1 - g.rank)
            g.send(whole[::2], 1 - g.rank)
            assert work.wait() and work.count == 2
            np.testing.assert_array_equal(out[:2], whole[::2])

        aligned = np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)
        spelt_out = {"names": np.array(["a", "b"]), "formats": ["i1", "2f8"], "offsets": [0, 8]}
        for theirs in (np.ones(2, aligned).view(np.recarray), np.ones(2, spelt_out)):
            mine = theirs if g.rank == 0 else np.zeros(2, aligned)
            g.broadcast(mine)
            assert mine["b"].tolist() == [[1, 1]] * 2
        for record in ("f8,i4", "i8,i4", "u8,u1"):  # NumPy spells one of them unlike several
            packed = np.full(1 + g.rank, 5 - g.rank, record)
            (g.recv if g.rank else g.send)(memoryview(packed), 1 - g.rank)
            assert packed[0].tolist() == (5, 5)


def test_operations_that_only_move_data_take_any_type():
    run(moved_types, 2)


def partial_views():
    with gompi.init() as g:
        table = np.full(3, g.rank + 1, [("a", "f8"), ("b", "i1"), ("c", "f8")])
        g.broadcast(table[["a", "c"]])
        assert table.tolist() == [(1, g.rank + 1, 1)] * 3

        masked = np.ma.array(np.ones(4), mask=[1, 0, 0, 0], hard_mask=True)
        g.all_reduce(masked[::2])
        assert (masked.data.tolist(), masked.mask.tolist()) == ([2, 1, 2, 1], [1, 0, 0, 0])


def test_other_fields_and_masks_are_left_alone():
    run(partial_views, 2)


def standard_library():
    del sys.modules["numpy"]
    with gompi.init() as g, tempfile.TemporaryFile() as file:
        numbers, doubles = array.array("i", [g.rank, 5]), (ctypes.c_double * 2)(g.rank, 0.25)
        g.all_reduce(numbers)
        g.all_reduce(doubles)
        assert (list(numbers), list(doubles)) == ([1, 10], [1, 0.5])

        # A write to these pages would be a segfault.
        file.write(b"abc")
        file.flush()
        pages = mmap.mmap(file.fileno(), 3, prot=mmap.PROT_READ)
        text = pages if g.rank == 0 else bytearray(3)
        g.broadcast(text)
        assert text[:] == b"abc"
        g.reduce(text, "bxor", root=1)
        assert text[:] == [b"abc", bytes(3)][g.rank]
    assert not {"numpy", "torch"} & sys.modules.keys()


def test_standard_library_buffers_need_neither_numpy_nor_torch():
    run(standard_library, 2)


def narrow_floats():
    import torch

    with gompi.init() as g:
        for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
            x = (torch.tensor([0.5, 1.0, -2.0]) * (g.rank + 1)).to(dtype)
            g.all_reduce(x)
            assert x.float().tolist() == [1.5, 3.0, -6.0]
        weight = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3) + g.rank)
        g.broadcast(weight.T, root=1)
        assert weight.tolist() == [[1, 2, 3], [4, 5, 6]]
        for words, tensor in (
            ("conj", torch.tensor([1j]).conj()),
            ("to_dense", torch.ones(2).to_sparse()),
            ("neither host nor CUDA", torch.ones(2, device="meta")),
            ("share memory", torch.ones(4).unfold(0, 2, 1)),
        ):
            with pytest.raises(gompi.ArgumentError, match=words):
                g.all_reduce(tensor)


def test_tensors_of_any_type_and_layout():
    pytest.importorskip("torch")
    run(narrow_floats, 2)


def refusals():
    g = gompi.init()
    x, frozen = np.ones(4), np.ones(4)
    frozen.flags.writeable = False
    swapped = x.astype(x.dtype.newbyteorder())
    repeated = np.lib.stride_tricks.as_strided(x, (4,), (0,))
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, writeable=True)
    cases = [
        ("read-only", lambda: g.all_reduce(frozen)),
        ("read-only", lambda: g.start.all_reduce(x, out=frozen)),
        ("read-only", lambda: g.recv(b"abc")),
        ("byte order", lambda: g.all_reduce(swapped)),
        ("byte order", lambda: g.broadcast(memoryview(swapped))),
        ("Python objects", lambda: g.broadcast(x.astype(object))),
        ("Python objects", lambda: g.broadcast(memoryview(np.zeros(2, "i4,O")))),
        ("moved but not reduced", lambda: g.all_reduce(np.zeros(2, "S4"))),
        ("share memory", lambda: g.all_reduce(repeated)),
        ("share memory", lambda: g.all_reduce(windows)),
        ("share memory", lambda: g.recv(memoryview(windows))),
        ("share memory", lambda: g.all_gather(np.ones(3), windows[::-1])),
        ("arrays overlap", lambda: g.all_reduce([x[::2], x[2:]])),
        ("overlap", lambda: g.all_reduce([x[:3], x[1:]])),
        ("of type float", lambda: g.all_reduce([1.0, 2.0])),
        ("empty list", lambda: g.all_reduce([])),
        ("missing", lambda: g.all_reduce(None)),
        ("float32", lambda: g.all_reduce([x, np.ones(2, np.float32)])),
        ("float32", lambda: g.all_reduce(x, out=np.ones(4, np.float32))),
        ("different types", lambda: g.all_gather(np.zeros(2, "S4"), np.zeros(8, "S2"))),
        ("different types", lambda: g.all_gather(np.zeros(2, "S4"), np.zeros(4, "U1"))),
        ("different types", lambda: g.broadcast([np.zeros(2, "S4"), np.zeros(2, "U1")])),
        ("3 elements are not 2 equal", lambda: g.all_to_all(np.zeros(3, "S2"))),
        ("in bytes, 3 an element", lambda: g.all_gather(np.zeros(2, "S3"), np.zeros(5, "S3"))),
        ("none of 'sum'", lambda: g.all_reduce(x, "mean")),
        ("BAND", lambda: g.all_reduce(x, "band")),
        ("scale goes with", lambda: g.all_reduce(x, "max", scale=2)),
        ("root 2", lambda: g.broadcast(x, root=2)),
        ("root must be a 32-bit integer", lambda: g.broadcast(x, root=2**32)),
        ("peer must be an integer", lambda: g.send(x, "one")),
        ("tag -1", lambda: g.send(x, 0, tag=-1)),
        ("overlap", lambda: g.all_reduce(x[:3], out=x[1:])),
        ("7 elements", lambda: g.all_gather(x, np.ones(7))),
        ("3 counts for 2", lambda: g.all_gather(x, np.ones(8), counts=[4, 4, 0])),
        (
            "each of counts must be an integer",
            lambda: g.all_gather(x, np.ones(8), counts=[4.0, 4.0]),
        ),
        ("CUDA stream", lambda: g.reserve("fast")),
        ("32-bit", lambda: g.new_group([2**32])),
        ("both rank and size", lambda: gompi.init(rank=0)),
        ("host:port", lambda: gompi.init(address="localhost")),
    ]
    if g.rank == 0:
        for words, call in cases:
            with pytest.raises(gompi.ArgumentError, match=words) as refusal:
                call()
            assert isinstance(refusal.value, ValueError)
    g.all_reduce(frozen, out=x)
    assert x.tolist() == [2] * 4
    g.close()
    g.close()
    with pytest.raises(gompi.ClosedError, match="closed"):
        g.all_reduce(x)


def test_wrong_arguments_raise_and_leave_the_group_usable():
    run(refusals, 2)
