"""A signal handler that raises anything but KeyboardInterrupt leaves the group usable."""

import ctypes
import functools
import gc
import os
import signal
import socket
import sys
import weakref

import numpy as np
import pytest
from ranks import await_mark, free_port, mark, once_inside, run

import gompi


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def send_signal():
    os.kill(os.getpid(), signal.SIGUSR2)


def with_a_signal_pending(function, *arguments):
    """Handlers run only in Python code, and there is none between these two calls."""
    raise_signal = functools.partial(ctypes.CDLL(None)["raise"], int(signal.SIGUSR2))
    list(map(functools.partial.__call__, [raise_signal, functools.partial(function, *arguments)]))


def interrupt(call, early=False):
    """With early, the signal is already pending when the call returns from its first slice."""
    signal.signal(signal.SIGUSR2, preempt)
    if early:
        with pytest.raises(PreemptedError):
            with_a_signal_pending(call)
    else:
        once_inside("wait", send_signal)
        with pytest.raises(PreemptedError):
            call()


def interrupt_before_the_peer(call, step):
    """The peer waits for the step, which is marked only as the handler raises."""

    def mark_and_preempt(*_):
        mark(step)
        raise PreemptedError

    signal.signal(signal.SIGUSR2, mark_and_preempt)
    once_inside("wait", send_signal)
    with pytest.raises(PreemptedError):
        call()


def interrupted_calls():
    ramp = np.arange(6.0).reshape(2, 3)
    with gompi.init() as g:
        calls = {
            "dense": g.all_reduce,
            "early": g.all_reduce,
            "tuple": lambda x: g.all_reduce((x,)),
            "strided": lambda x: g.all_reduce(x.T),
            "started": lambda x: g.start.all_reduce(x).wait(),
        }
        for name, call in calls.items():
            x = ramp * (g.rank + 1)
            alive = weakref.ref(x)
            if g.rank == 0:
                interrupt(functools.partial(call, x), early=name == "early")
                del x
                gc.collect()
                x = alive()
                assert x is not None, name
                mark(name)
            else:
                await_mark(name)
                call(x)
            g.barrier()
            np.testing.assert_array_equal(x, 3 * ramp, name)

        x = ramp * (g.rank + 1)
        if g.rank == 0:
            submit = g._group._submit
            g._group._submit = lambda *packed: with_a_signal_pending(submit, *packed)
            with pytest.raises(PreemptedError):
                g.all_reduce(x.T)
            g._group._submit = submit
            mark("strided and early")
        else:
            await_mark("strided and early")
            g.all_reduce(x.T)
        g.barrier()
        np.testing.assert_array_equal(x, 3 * ramp)

        for name, view in {"dense behind a copy": np.asarray, "two copies": np.transpose}.items():
            x = ramp * (g.rank + 1)
            if g.rank == 0:
                g.start.all_reduce(x.T)
                interrupt_before_the_peer(functools.partial(g.all_reduce, view(x)), name)
            else:
                await_mark(name)
                g.all_reduce(x.T)
                g.all_reduce(view(x))
            g.barrier()
            np.testing.assert_array_equal(x, 6 * ramp, name)

        inbox = np.zeros(4)
        if g.rank == 0:
            interrupt(lambda: g.recv(inbox[::2], 1))
            interrupt(lambda: g.split(0))
            mark("split")
        else:
            await_mark("split")
            g.send(np.array([7.0, 8.0]), 0)
            g.split(0)
        with g.new_group([0, 1]) as again:
            again.barrier()
        while g.rank == 0 and inbox.tolist() != [7, 0, 8, 0]:
            g.start.recv(np.zeros(1), tag=1).cancel()  # Any use of the group copies it back.


def test_the_call_finishes_in_the_background_and_the_group_goes_on():
    run(interrupted_calls, 2, timeout=60)


def interrupted_init(port):
    interrupt(lambda: gompi.init(rank=0, size=2, address=f"127.0.0.1:{port}"))
    socket.create_server(("127.0.0.1", port)).close()


def test_an_interrupted_init_gives_up_its_port():
    run(interrupted_init, 1, free_port(), timeout=60)


def exit_from_a_handler():
    gompi._in_flight.EXIT_SECONDS = 0.2
    with gompi.init() as g:
        if g.rank == 0:
            signal.signal(signal.SIGUSR2, lambda *_: sys.exit(3))
            once_inside("wait", send_signal)
            g.barrier()
        with pytest.raises((gompi.AbortedError, gompi.PeerLostError), match="rank 0"):
            g.recv(np.ones(1), 0)


def test_a_handler_that_exits_does_not_wait_for_the_peers_to_join_the_call():
    run(exit_from_a_handler, 2, timeout=60, exits={0: 3})
