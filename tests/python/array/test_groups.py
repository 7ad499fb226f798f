"""Making groups, and the life of works."""

import gc
import os
import threading
import time
import weakref

import numpy as np
import pytest
from ranks import await_mark, free_port, mark, run

import gompi


def members(g):
    out = np.empty(g.size, np.int64)
    g.all_gather(np.array([g.ranks[g.rank]]), out)
    return out.tolist()


def subgroups():
    with gompi.init() as g:
        with g.split(g.rank % 2, key=-g.rank) as half:
            assert members(half) == half.ranks == [[2, 0], [1]][g.rank % 2]
        most = g.split(-1 if g.rank == 0 else 4)
        assert most is None if g.rank == 0 else members(most) == [1, 2]
        if g.rank != 1:
            with g.new_group([2, 0]) as pair:
                assert members(pair) == [2, 0]
        g.barrier()
        status = g.status()
        assert (status["rank"], status["size"]) == (g.rank, 3)
        assert status["operations"] >= 3


def test_split_and_new_group():
    run(subgroups, 3)


def threads_on_their_own_vcis():
    with gompi.init(vcis=3) as g:
        with g.reserve() as first, g.reserve() as second:
            with pytest.raises(gompi.Error, match="VCI"):
                g.reserve()
            # Each rank blocks on a different VCI first, so this ends only if waits free the GIL.
            groups, sums = [first, second], [np.array([g.rank + 1]), np.array([10 * g.rank + 10])]
            other = threading.Timer(0.1, groups[1 - g.rank].all_reduce, [sums[1 - g.rank]])
            other.start()
            groups[g.rank].all_reduce(sums[g.rank])
            other.join()
            assert [int(x[0]) for x in sums] == [3, 30]
        with g.reserve() as again:
            assert members(again) == [0, 1]


def test_waiting_releases_the_gil_and_vcis_come_back():
    run(threads_on_their_own_vcis, 2)


def waits_and_cancels():
    with gompi.init() as g:
        inbox = np.zeros(1)
        unmatched = g.start.recv(inbox, tag=9)
        with pytest.raises(gompi.Error, match="not finished"):
            _ = unmatched.source
        unmatched.cancel()
        with pytest.raises(gompi.AbortedError):
            unmatched.wait()

        x = np.array([g.rank + 1.0])
        if g.rank == 1:
            await_mark("waited")
        work = g.start.all_reduce(x)
        if g.rank == 0:
            assert not work.done() and not work.wait(timeout=0.12)
            mark("waited")
        while not work.done():
            time.sleep(0.001)
        assert x[0] == 3


def test_a_timed_wait_leaves_the_work_in_flight():
    run(waits_and_cancels, 2)


def dropped_work():
    with gompi.init() as g:
        payload = np.arange(1 << 22)
        if g.rank == 1:
            await_mark("dropped")
            inbox = np.empty_like(payload)
            g.recv(inbox, 0)
            np.testing.assert_array_equal(inbox, payload)
        else:
            alive = weakref.ref(payload)
            g.start.send(payload, 1)
            del payload
            gc.collect()
            assert alive() is not None
            mark("dropped")
        g.barrier()
    assert g.rank == 1 or alive() is None


def test_a_dropped_work_keeps_its_array_until_it_has_finished():
    run(dropped_work, 2)


def collected_group():
    g = gompi.init()
    payload = np.arange(1 << 22)
    if g.rank == 0:
        work = g.start.send(payload, 1)
        del g
        gc.collect()
        mark("collected")
        work.wait()
    else:
        await_mark("collected")
        inbox = np.empty_like(payload)
        g.recv(inbox, 0)
        np.testing.assert_array_equal(inbox, payload)
        with pytest.raises(gompi.PeerLostError):
            g.barrier()


def test_a_collected_group_closes_without_blocking():
    run(collected_group, 2)


def growth_at_another_address(address):
    if os.environ["RANK"] == "2":
        with pytest.raises(gompi.MismatchError, match="3 on the newcomer"):
            gompi.join(address=address, secret="shared", vcis=3)
        with gompi.join(address=address, secret="shared") as g:
            return g.ranks
    with gompi.init(rank=int(os.environ["RANK"]), size=2) as old:
        with pytest.raises(gompi.PeerLostError, match="the least size is 3"):
            old.shrink(min_size=3)
        with pytest.raises(gompi.TimedOutError, match="0 of 1 newcomers"):
            old.grow(1, timeout=0.01)
        with old.grow(1, address=address, secret="shared") as g:
            return g.ranks


def test_growth_at_another_address():
    assert run(growth_at_another_address, 3, f"127.0.0.1:{free_port()}") == [[0, 1, 2]] * 3
