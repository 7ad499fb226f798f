"""Making and ending communicators, and what their failures say."""

import os
import signal
import threading
from ctypes import byref, c_int, c_void_p
from pathlib import Path

import numpy as np
from ranks import await_mark, mark, run


def one_thread():
    from nccl import binding as n

    size = 2
    devices = [rank % n.device_count() for rank in range(size)]
    handles = (c_void_p * size)()
    n.call("CommInitAll", handles, size, (c_int * size)(*devices))

    def on_each(make):
        return [n.set_device(device) or make(rank) for rank, device in enumerate(devices)]

    def exercise(comms, calls):
        ranks = [comm.ask("UserRank") for comm in comms]
        assert sorted(ranks) == [0, 1] and [comm.ask("CuDevice") for comm in comms] == devices
        xs, ys, zs = (on_each(lambda i: comms[i].array(n.ramp(ranks[i], 20_000))) for _ in range(3))
        n.set_device(0)  # The current device does not matter to a call.
        with n.group():
            for comm, rank, x, y, z in zip(comms, ranks, xs, ys, zs, strict=True):
                comm.Recv(z, 20_000, n.INT32, 1 - rank)
                for call in range(calls):
                    comm.AllReduce(x[call:], x[call:], 1, n.INT32, n.SUM)
                comm.Send(y, 20_000, n.INT32, 1 - rank)
        on_each(lambda i: n.same(xs[i][:calls], n.ramp(0, calls) + n.ramp(1, calls)))
        on_each(lambda i: n.same(zs[i], n.ramp(1 - ranks[i], 20_000)))

    parents = on_each(lambda rank: n.Comm(handles[rank]))
    exercise(parents, 1100 if devices[1] else 10)  # That is more than a stream holds.

    firsts, seconds, fresh = (on_each(lambda _: n.Comm()) for _ in range(3))
    with n.group():
        for rank, parent in enumerate(parents):
            n.call("CommSplit", parent.handle, 0, -rank, byref(firsts[rank].handle), None)
            n.call("CommSplit", parent.handle, rank, 0, byref(seconds[rank].handle), None)
            assert parent.ask("GetAsyncError") == 0  # It is blocking, so never in progress.
    assert [comm.ask("UserRank") for comm in firsts] == [1, 0]
    exercise(firsts, 1)
    on_each(lambda rank: seconds[rank].check_sum())

    ids = (n.UniqueId * 2)(n.shared_id(), n.shared_id())
    with n.group(expect=n.IN_PROGRESS):
        arguments = 2, ids, n.non_blocking()
        on_each(lambda r: n.call("CommInitRankScalable", byref(fresh[r].handle), 2, r, *arguments))
    exercise([comm.ready() for comm in fresh], 1)
    with n.group(expect=n.IN_PROGRESS):
        for comm in parents + firsts + seconds + fresh:
            n.call("CommFinalize", comm.handle)
    for comm in parents + firsts + seconds + fresh:
        comm.ready().destroy()


def test_one_thread_drives_several_ranks(preloaded):
    run(one_thread, 1, env=preloaded)


def loads_go_late():
    from nccl import binding as n

    def copies():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[-1] for line in lines if line.endswith("libgompi.so")}

    n.call("GetVersion", byref(c_int()))
    with n.group():
        assert not copies()
    comm = n.Comm()
    with n.fails(n.INVALID_ARGUMENT, "gompi did not make"):
        n.call("CommInitRank", byref(comm.handle), 2, n.UniqueId(), 0)

    # The second rank never comes, and only an abort ends the wait.
    arguments = byref(comm.handle), 2, n.shared_id(), 0, n.non_blocking()
    n.call("CommInitRankConfig", *arguments, expect=n.IN_PROGRESS)
    assert comm.ask("GetAsyncError") == n.IN_PROGRESS
    with n.fails(n.INVALID_USAGE, "not ready"):
        comm.check_sum()
    n.call("CommAbort", comm.handle)

    import gompi

    gompi.init().close()
    assert len(copies()) == 1


def test_go_is_loaded_once_and_late_and_init_can_be_aborted(preloaded):
    run(loads_go_late, 1, env=preloaded)


def failures():
    from nccl import binding as n

    world = n.Comm.of_all()

    def split(color=0):
        child = n.Comm()
        n.call("CommSplit", world.handle, color, 0, byref(child.handle), None)
        return child

    def shrink(parent, flags):
        child = n.Comm()
        n.call("CommShrink", parent.handle, byref(c_int(2)), 1, byref(child.handle), None, flags)
        assert child.ask("Count") == 2
        child.check_sum()
        child.destroy()

    def ends_in(comm, code, message):
        x.read()  # The stream is released.
        with n.fails(code, message):
            raise n.Error(comm.await_state(bool))
        with n.fails(code, message):
            comm.check_sum()

    x = world.array(np.zeros(9, np.int32))
    pair = split(-1 if n.RANK == 2 else 0)
    assert bool(pair.handle) == (n.RANK != 2)
    if pair.handle:
        pair.check_sum()
        pair.AllReduce(x, x, 8 + n.RANK, n.INT32, n.SUM, stream=x.stream)
        ends_in(pair, n.INVALID_USAGE, "(?=.*all_reduce)(?=.*8)(?=.*9)")
    pair.destroy()

    # One thread aborts while another waits for the stream.
    stuck = split()
    stuck.check_sum()
    if n.RANK == 0:
        stuck.AllReduce(x, x, 9, n.INT32, n.SUM, stream=x.stream)
        aborter = threading.Thread(target=n.call, args=("CommAbort", stuck.handle))
        aborter.start()
        x.read()
        aborter.join()
    else:
        ends_in(stuck, n.REMOTE_ERROR, "rank 0.*ncclCommAbort")
        n.call("CommAbort", stuck.handle)

    # An idle rank's abort fails no peer that is done with it.
    idle = split()
    idle.check_sum()
    if n.RANK == 0:
        n.call("CommAbort", idle.handle)
    world.check_sum()
    if n.RANK != 0:
        assert idle.ask("GetAsyncError") == 0
        idle.destroy()

    healthy = split()
    if n.RANK != 2:
        shrink(healthy, 0)
    healthy.check_sum()
    healthy.destroy()

    if n.RANK == 2:
        await_mark("issued-0")
        await_mark("issued-1")
        os.kill(os.getpid(), signal.SIGKILL)
    world.AllReduce(x, x, 9, n.INT32, n.SUM)
    mark(f"issued-{n.RANK}")
    ends_in(world, n.REMOTE_ERROR, "rank 2")
    shrink(world, 1)
    world.destroy()


def test_a_mismatch_an_abort_and_a_death_end_in_gompis_message(preloaded):
    run(failures, 3, env=preloaded, exits={2: -signal.SIGKILL})
