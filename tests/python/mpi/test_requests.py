"""Requests that outlive their peer, their handle or their use."""

import atexit
import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from ranks import await_mark, mark, once_inside, run, run_command


def receives_from_a_rank_that_left():
    from gompi import MPI

    comm, status = MPI.COMM_WORLD, MPI.Status()
    if comm.rank == 1:
        return comm.Barrier()
    polled, untouched = comm.irecv(source=1), comm.Irecv(np.empty(1), 1)
    awaited = [comm.irecv(source=1), comm.irecv(source=1)]
    comm.Barrier()
    with pytest.raises(MPI.Exception, match="rank 1 closed"):
        MPI.Request.Waitany(awaited)
    assert not polled.Test()
    own = comm.irecv(source=0)
    comm.send("own", 0)
    assert MPI.Request.waitany([polled, own]) == (1, "own")
    for request in (polled, untouched):
        request.Cancel()
        assert request.Wait(status) and status.Is_cancelled()


def test_a_receive_whose_sender_left_can_be_tested_and_cancelled():
    run(receives_from_a_rank_that_left, 2)


def polls_a_rank_that_dies():
    from gompi import MPI

    comm = MPI.COMM_WORLD
    if comm.rank == 1:
        comm.recv()
        os._exit(5)
    request = comm.irecv(source=1)
    with pytest.raises(MPI.Exception, match="rank 1"):
        comm.send(None, 1)
        while not request.Test():
            os.sched_yield()


def test_a_test_tells_of_a_death():
    run(polls_a_rank_that_dies, 2, exits={1: 5})


def test_a_test_tells_of_an_uncaught_exception():
    program = """
from gompi import MPI
if MPI.COMM_WORLD.rank == 1:
    raise KeyError(MPI.COMM_WORLD.recv())
request = MPI.COMM_WORLD.irecv(source=1)
MPI.COMM_WORLD.send("the cause", 1)
while not request.Test():
    pass
"""
    output = run_command([sys.executable, "-c", program], 2, exits={0: 1, 1: 1})[0]
    assert "MPI.Exception" in output and "KeyError: 'the cause'" in output


def test_a_forked_child_leaves_its_parents_sends_alone():
    program = """
import os, sys
from gompi import MPI
MPI.COMM_WORLD.bsend(bytes(100_000), 0)
if not os.fork():
    sys.exit()
os.wait()
print(len(MPI.COMM_WORLD.recv()))
"""
    assert run_command([sys.executable, "-Wignore", "-c", program], 1) == ["100000\n"]


def cancelled_from_another_thread():
    from gompi import MPI

    request, status = MPI.COMM_WORLD.irecv(), MPI.Status()
    once_inside("wait", request.Cancel)
    assert request.wait(status) is None and status.Is_cancelled()


def test_cancel_ends_another_threads_wait():
    run(cancelled_from_another_thread, 1)


def freed_send():
    received = Path(os.environ["JOB_DIRECTORY"], "mark-receiving")
    atexit.register(lambda: received.exists() or os._exit(9))  # It runs after the stand-in's.
    from gompi import MPI

    comm, x = MPI.COMM_WORLD, np.arange(100_000)
    if comm.rank == 0:
        with pytest.raises(KeyError) as caught:
            raise KeyError
        sys.last_value, sys.last_traceback = caught.value, caught.tb  # As pytest leaves a failure.
        comm.Isend(x, 1).Free()
        atexit.register(mark, "exiting")
    else:
        await_mark("exiting")
        time.sleep(0.2)  # A sender that does not wait would be gone by now.
        mark("receiving")
        comm.Recv(got := np.empty_like(x))
        assert (got == x).all()


def test_exit_waits_for_a_send_whose_request_was_freed():
    run(freed_send, 2)


def buffered_sends_behind_a_late_one():
    from gompi import MPI

    comm, x = MPI.COMM_WORLD, np.zeros(1 << 20, "B")
    comm.Bsend(x, 0, tag=1)
    tracemalloc.start()
    for _ in range(50):
        comm.Bsend(x, 0, tag=2)
        comm.Recv(x, 0, tag=2)
    held = tracemalloc.get_traced_memory()[0]
    comm.Recv(x, 0, tag=1)
    assert held < 10 * x.nbytes


def test_a_buffered_send_that_waits_does_not_keep_the_copies_of_later_ones():
    run(buffered_sends_behind_a_late_one, 1)
