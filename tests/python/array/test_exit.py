"""Exit handlers and finalizers can communicate, and the groups are closed after them."""

import sys

import pytest
from ranks import run_command

PROGRAM = """
import atexit, sys, time, weakref

class Thing:
    pass

def report(when):
    time.sleep(0.1 * g.rank)  # Rank 0 waits for longer than one slice.
    dense, strided = np.array([g.rank + 1]), np.zeros(4, "datetime64[s]")
    g.start.all_reduce(dense).wait()
    g.all_reduce(dense)
    g.all_gather(np.array([g.rank + 1], "datetime64[s]"), strided[::2])
    print(when, dense.tolist(), strided.view(int).tolist())

atexit.register(report, "atexit")
weakref.finalize(thing := Thing(), report, "finalize")

import numpy as np
import gompi

g = gompi.init()

class Saver:
    def __del__(self):
        report("del")
        message = np.arange(1 << 22)
        if g.rank == 0:
            g.start.send(message, 1)  # Only the exit delivers this.
        else:
            time.sleep(0.3)
            g.recv(inbox := np.empty_like(message), 0)
            assert inbox.tobytes() == message.tobytes()
            try:
                g.recv(inbox, 0)
            except gompi.PeerLostError as error:
                assert "closed" in str(error), error

_saver = Saver()
"""

# Python finalizes the globals of a module in another way if something still refers to the module.
REFERENCED = "sys.modules['os'].program = sys.program = sys.modules[__name__]"


@pytest.mark.parametrize("ending", ["", REFERENCED], ids=["plain", "referenced"])
def test_collectives_run_while_the_interpreter_ends(ending):
    outputs = run_command([sys.executable, "-X", "faulthandler", "-c", PROGRAM + ending], 2)
    expected = [f"{when} [6] [1, 0, 2, 0]" for when in ("finalize", "atexit", "del")]
    assert [output.splitlines() for output in outputs] == [expected, expected]
