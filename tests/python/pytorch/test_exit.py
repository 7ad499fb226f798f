"""Exit handlers and finalizers can communicate, also in a program that has used futures."""

import sys

from ranks import run_command

PROGRAM = """
import atexit, time, weakref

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
        report("del")

saver = Saver()

# Rank 0 begins to exit while one of its threads still waits for this call.
time.sleep(1.5 * dist.get_rank())
dist.all_reduce(torch.ones(2, 2).t(), async_op=True)
"""


def test_collectives_run_while_the_interpreter_ends():
    expected = [f"{when} [[8, 24], [40, 56]]" for when in ("main", "finalize", "atexit", "del")]
    for output in run_command([sys.executable, "-c", PROGRAM], 2):
        assert output.splitlines() == expected
