"""Interrupts, exits, forks and lost ranks, with real signals."""

import math
import os
import sys
import threading
import time

import numpy as np
import pytest
from ranks import await_mark, ctrl_c, free_port, interrupt, mark, once_inside, run, run_command

import gompi

BIG = 1 << 22  # A message of this many elements cannot be sent before it is received.


def close_with_a_call_in_flight(g):
    g.start.barrier()
    g.close()


WAITS = {
    "all_reduce": lambda g: g.all_reduce(np.ones(4)),
    "strided": lambda g: g.all_reduce(np.ones(4)[::2]),
    "wait": lambda g: g.start.barrier().wait(),
    "send": lambda g: g.send(np.ones(BIG), 1),
    "split": lambda g: g.split(0),
    "close": close_with_a_call_in_flight,
}


def interrupted_waits():
    for name, wait in WAITS.items():
        with gompi.init(address=f"127.0.0.1:{os.environ['MASTER_PORT']}") as g:
            g.barrier()
            if g.rank == 0:
                await_mark(f"{name} ready")
                interrupt(lambda: wait(g))  # noqa: B023
                mark(name)
            else:
                mark(f"{name} ready")
                await_mark(name)
                while "error" not in g.status():  # The peer's close is reported before its abort.
                    time.sleep(0.005)
                with pytest.raises(gompi.AbortedError):
                    g.recv(np.ones(1), 0, tag=5)


def test_ctrl_c_ends_any_wait_and_tells_the_peer():
    run(interrupted_waits, 2, timeout=60)


def interrupted_group_making(port):
    with gompi.init() as g:
        if g.rank == 0:
            interrupt(lambda: gompi.init(rank=0, size=2, address=f"127.0.0.1:{port}"))
            interrupt(lambda: g.new_group([0, 1]))
            interrupt(g.shrink)
            mark("done")
        await_mark("done")


def test_ctrl_c_ends_the_making_of_a_group():
    run(interrupted_group_making, 2, free_port(), timeout=60)


def interrupted_receives():
    with gompi.init() as g:
        inboxes = [np.zeros(1) for _ in range(3)]
        if g.rank == 0:
            # The first two fall in the slice that is spent inside the submit itself.
            for inbox, after in zip(inboxes, (0.02, 0.04, 0.2), strict=True):
                with pytest.raises(KeyboardInterrupt):
                    threading.Timer(after, ctrl_c).start()
                    g.recv(inbox, 1)
            mark("interrupted")
            fresh = np.zeros(1)
            g.recv(fresh, 1)
            assert fresh[0] == 7 and not any(inbox[0] for inbox in inboxes)
        else:
            await_mark("interrupted")
            g.send(np.array([7.0]), 0)


def test_an_interrupted_receive_gives_its_array_back():
    run(interrupted_receives, 2, timeout=60)


def aborted_close():
    g = gompi.init()
    if g.rank == 0:
        work = g.start.barrier()
        once_inside("wait", g.abort)
        with pytest.raises(gompi.AbortedError):
            g.close()
            work.wait()
        mark("closed")
    await_mark("closed")


def test_abort_from_another_thread_ends_a_close():
    run(aborted_close, 2, timeout=60)


def exit_with_a_send_in_flight():
    sys.group = g = gompi.init()  # It stays referenced until the interpreter ends.
    if g.rank == 0:
        g.start.send(np.arange(BIG), 1)
        mark("exiting")
    else:
        await_mark("exiting")
        time.sleep(0.3)
        inbox = np.empty(BIG, np.int64)
        g.recv(inbox, 0)
        np.testing.assert_array_equal(inbox, np.arange(BIG))


def test_exit_delivers_a_send_that_nobody_waited_for():
    run(exit_with_a_send_in_flight, 2)


def exit_with_an_unmatched_collective():
    sys.group = g = gompi.init()
    if g.rank == 0:
        g.start.barrier()
    else:
        with pytest.raises((gompi.AbortedError, gompi.PeerLostError), match="rank 0"):
            g.recv(np.ones(1), 0)


def test_exit_gives_up_on_a_peer_that_never_arrives():
    run(exit_with_an_unmatched_collective, 2, timeout=60)


def forks():
    g = gompi.init()
    x = np.array([g.rank + 1])
    work = g.start.recv(np.ones(1), tag=3)
    if (child := os.fork()) == 0:
        for call in (lambda: g.all_reduce(x), lambda: g.all_reduce([x]), work.wait, gompi.init):
            with pytest.raises(gompi.ForkedError, match="forked"):
                call()
        g.close()
        sys.exit(0)  # This runs the finalizers and the exit handlers.
    assert os.waitpid(child, 0)[1] == 0
    work.cancel()
    g.all_reduce(x)
    assert x[0] == 3


def test_a_forked_child_gets_errors_and_leaves_its_parent_alone():
    run(forks, 2, timeout=60)


def failures():
    with gompi.init() as g, pytest.raises(gompi.MismatchError, match="float32"):
        g.all_reduce(np.ones(4, [np.float32, np.int32][g.rank]))
    for types, names in (
        (("S4", "U1"), ("|S4", "<U1")),
        (("datetime64[s]", "datetime64[ms]"), ("datetime64[s]", "datetime64[ms]")),
        (("i4,f4", "f4,i4"), ("f0: int32 at 0", "f0: float32 at 0")),
    ):
        with gompi.init() as g, pytest.raises(gompi.MismatchError) as failure:
            g.all_to_all(np.zeros(4, types[g.rank]))
        assert all(name in str(failure.value) for name in names)
    g = gompi.init(timeout=math.inf)
    g.set_timeout(0.2)
    g.set_timeout(None)
    time.sleep(g.rank)
    g.barrier()
    if g.rank == 0:
        g.set_timeout(0.3)
        with pytest.raises(gompi.TimedOutError, match=r"after 300ms.*rank 1") as failure:
            g.barrier()
        assert isinstance(failure.value, TimeoutError)
        mark("timed out")
    await_mark("timed out")


def test_failures_have_their_own_exceptions():
    run(failures, 2)


def test_the_timeout_of_init_bounds_its_wait():
    program = "import gompi; gompi.init(rank=0, size=2, timeout=0.2)"
    [output] = run_command([sys.executable, "-c", program], 1, exits={0: 1})
    assert "TimedOutError" in output and "200ms" in output


def exception_in_the_block():
    expected = [ZeroDivisionError, gompi.AbortedError][int(os.environ["RANK"])]
    with pytest.raises(expected, match="no samples"), gompi.init() as g:
        if g.rank == 0:
            g.start.send(np.ones(BIG), 1)
            raise ZeroDivisionError("no samples")
        g.barrier()


def test_an_exception_in_a_with_block_aborts_the_group_and_reaches_the_peer():
    run(exception_in_the_block, 2, timeout=60)
