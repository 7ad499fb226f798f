"""Collectives take effect in the order of their calls, whatever the layouts of their arrays."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest
from ranks import await_mark, mark, run

import gompi
from gompi._footprint import Footprint, any_overlap
from gompi._memory_index import MemoryIndex
from gompi._protocols import view_of

VIEWS = {
    "dense": lambda a: a,
    "list": list,
    "transposed": lambda a: a.T,
    "column": lambda a: a[:, 1],
    "runs": lambda a: memoryview(a[::-2]),
}


def ramp(rank):
    return np.arange(12.0).reshape(3, 4) * (rank + 1) + 1


def chains():
    with gompi.init() as g:
        for first, second, form in itertools.product(VIEWS, VIEWS, (g, g.start)):
            expected = [ramp(0), ramp(1)]
            for name in (first, second):
                reduced = np.asarray(VIEWS[name](np.arange(12).reshape(3, 4))).ravel()
                total = sum(expected).ravel()[reduced]
                for grid in expected:
                    grid.ravel()[reduced] = total
            grid, turn = ramp(g.rank), f"{first} {second} {form is g}"
            if g.rank == 1:
                await_mark(turn)
            earlier = g.start.all_reduce(VIEWS[first](grid))
            mark(turn)
            if later := form.all_reduce(VIEWS[second](grid)):
                later.wait()
            np.testing.assert_array_equal(grid, expected[g.rank], turn)
            earlier.wait()
            np.testing.assert_array_equal(grid, expected[g.rank], turn)


def test_a_collective_sees_the_result_of_the_one_before():
    run(chains, 2)


def columns():
    with gompi.init() as g:
        grid = ramp(g.rank)
        if g.rank == 1:
            await_mark("started")
        for column in grid.T:
            g.start.all_reduce(column)
        mark("started")
        g.barrier()
        np.testing.assert_array_equal(grid, ramp(0) + ramp(1))


def test_arrays_that_only_interleave_start_without_waiting_for_each_other():
    run(columns, 2, timeout=60)


def reserved_stream():
    import torch

    with gompi.init() as g, g.reserve(stream := torch.cuda.Stream()) as reserved:
        x = torch.tensor(ramp(g.rank), device="cuda")
        reserved.all_reduce(x.clone().T)  # The first call may wait for the device.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
        reserved.all_reduce(x)
        reserved.all_reduce(x.T)
        torch.cuda.synchronize()
        np.testing.assert_array_equal(x.cpu(), 2 * (ramp(0) + ramp(1)))


@pytest.mark.gpu
def test_a_copy_on_the_gpu_follows_the_stream_of_a_reserved_vci():
    run(reserved_stream, 2)


def test_overlap_agrees_with_a_count_of_the_bytes():
    draw, memory = random.Random(0), np.zeros(400, np.int16)

    def strided():
        shape = [draw.randint(0, 4) for _ in range(draw.randint(0, 3))]
        strides = [draw.choice([-8, 0, 1, 2, 2, 4, 6, 8, 16, 16, 32]) for _ in shape]
        start = draw.randint(100, 112)
        array = np.lib.stride_tricks.as_strided(memory[start:], shape, strides)
        firsts = [2 * start + int(np.dot(index, strides)) for index in np.ndindex(*shape)]
        return Footprint.of(view_of(array)), firsts + [first + 1 for first in firsts]

    for _ in range(2000):
        footprints, places = zip(*(strided() for _ in range(draw.randint(2, 3))), strict=True)
        sets = [set(each) for each in places]
        assert footprints[0].overlaps_itself() == (len(sets[0]) < len(places[0]))
        assert footprints[0].overlaps(footprints[1]) == bool(sets[0] & sets[1])
        assert any_overlap(footprints) == (len(set.union(*sets)) < sum(map(len, sets)))


def many_pending():
    with gompi.init() as g:
        count = 200
        rows, grid = np.ones((count, 8)), np.ones((3, count))
        arrays = [*(np.ones((2, 2)).T for _ in range(count)), *rows[:, ::2], *grid.T]
        for position, array in enumerate(arrays):
            array *= position + g.rank
        if g.rank == 1:
            await_mark("started")
        with mock.patch.object(
            Footprint, "overlaps", autospec=True, side_effect=Footprint.overlaps
        ) as overlaps:
            works = [g.start.all_reduce(array) for array in arrays]
        mark("started")
        for position, (work, array) in enumerate(zip(works, arrays, strict=True)):
            work.wait()
            assert (array == 2 * position + 1).all()
        assert overlaps.call_count < 20 * len(arrays)


def test_a_call_is_compared_with_few_of_those_pending():
    run(many_pending, 2, timeout=60)


def test_the_index_finds_what_a_scan_finds():
    draw, index, held = random.Random(0), MemoryIndex(), {}
    for owner in range(1500):
        shape = [draw.randint(1, 5) for _ in range(draw.randint(0, 3))]
        strides = [draw.choice([-64, 0, 2, 6, 32, 64, 64, 128, 320]) for _ in shape]
        footprint = Footprint.strided(draw.randint(1000, 2000), draw.randint(1, 4), strides, shape)
        assert index.overlapping(footprint) == [o for o in held if footprint.overlaps(held[o])]
        held[owner] = footprint
        index.add(owner, [footprint])
        if len(held) > 40:
            index.discard(gone := draw.choice(list(held)))
            del held[gone]
