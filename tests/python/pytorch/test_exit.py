"""Exit handlers and finalizers can communicate, also in a program that has used futures."""

import sys
from pathlib import Path

from ranks import run_command

PROGRAM = """
import atexit, time, weakref
from ranks import await_mark, mark

def report(when):
    time.sleep(0.1 * dist.get_rank())
    x.copy_(ramp + dist.get_rank())
    dist.all_reduce(x)
    dist.all_reduce(transposed, async_op=True)
    dist.all_reduce(transposed, async_op=True).get_future().wait()
    g.all_reduce(transposed)
    print(when, x.tolist())

atexit.register(report, "atexit")
weakref.finalize(report, report, "finalize")

import gompi, torch, torch.distributed as dist

(g := gompi.init()).barrier()
dist.init_process_group("gompi")
ramp = torch.arange(4).reshape(2, 2)
x = ramp.clone()
transposed = x.t()  # torch itself cannot free a view that is made while Python shuts down.
report("main")

class Saver:
    def __del__(self):
        if dist.get_rank() == 0:
            mark("finalizing")
        else:
            await_mark("finalizing")
            dist.all_reduce(unwaited, group=other)
        dist.barrier(other)
        print(unwaited.tolist())
        report("del")

saver = Saver()

# Rank 1 joins this call only after rank 0 has ended its threads.
other, unwaited = dist.new_group(), (ramp + dist.get_rank()).t()
if dist.get_rank() == 0:
    dist.all_reduce(unwaited, group=other, async_op=True)

# Rank 0 begins to exit while one of its threads still waits for this call.
time.sleep(0.3 * dist.get_rank())
dist.all_reduce(torch.ones(2, 2).t(), async_op=True)
"""

PENDING_FUTURES = """
import torch, torch.distributed as dist
from gompi._torch import futures

dist.init_process_group("gompi")
futures._EXIT_SECONDS = 0.2
inbox = dist.irecv(torch.zeros(1), 1 - dist.get_rank()).get_future()
dist.barrier()
if dist.get_rank() == 1:
    try:
        inbox.wait()
    except RuntimeError:
        print("rank 0 has left")
"""


def test_collectives_run_while_the_interpreter_ends():
    expected = [f"{when} [[8, 24], [40, 56]]" for when in ("main", "finalize", "atexit", "del")]
    expected.insert(3, "[[1, 5], [3, 7]]")
    for output in run_command([sys.executable, "-c", PROGRAM], 2, cwd=Path(__file__).parents[1]):
        assert output.splitlines() == expected


def test_an_exit_gives_up_on_a_future_and_says_why():
    first, second = run_command([sys.executable, "-c", PENDING_FUTURES], 2)
    assert "a call still waits for a peer" in first
    assert "rank 0 has left" in second
