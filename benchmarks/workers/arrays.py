"""The worker for gompi's array API and for mpi4py, or with --stand-in for gompi.MPI.

Arguments: [--stand-in] CONTENDER SECONDS CELL...
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from measure import Case, Timer, ping_pong, say


class Gompi:
    def __init__(self) -> None:
        import gompi

        self.group = gompi.init()
        self.rank, self.ranks = self.group.rank, self.group.size

    def maximum(self, x: float) -> float:
        xs = np.array([x], float)
        self.group.all_reduce(xs, "max")
        return float(xs[0])

    def step(self, op: str, data: Any, out: Any) -> Callable[[], object]:
        g, peer = self.group, 1 - self.rank
        if op == "send_recv":
            return ping_pong(self.rank, partial(g.send, data, peer), partial(g.recv, out, peer))
        return partial(getattr(g, op), *([data] if out is data else [data, out]))


class MPI4Py:
    def __init__(self, stand_in: bool) -> None:
        if stand_in:
            from gompi import MPI
        else:
            import mpi4py

            mpi4py.rc.thread_level = "single"  # its default, "multiple", makes MPI take locks
            from mpi4py import MPI

        self.mpi = MPI
        self.rank, self.ranks = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

    def maximum(self, x: float) -> float:
        xs = np.array([x], float)
        self.mpi.COMM_WORLD.Allreduce(self.mpi.IN_PLACE, xs, self.mpi.MAX)
        return float(xs[0])

    def step(self, op: str, data: Any, out: Any) -> Callable[[], object]:
        world, in_place, peer = self.mpi.COMM_WORLD, self.mpi.IN_PLACE, 1 - self.rank
        send, recv = partial(world.Send, data, peer), partial(world.Recv, out, peer)
        steps: dict[str, Callable[[], object]] = {
            "all_reduce": partial(world.Allreduce, in_place if out is data else data, out),
            "reduce": partial(world.Reduce, *((data, None) if self.rank else (in_place, data))),
            "broadcast": partial(world.Bcast, data),
            "all_gather": partial(world.Allgather, data, out),
            "reduce_scatter": partial(world.Reduce_scatter_block, data, out),
            "all_to_all": partial(world.Alltoall, data, out),
            "send_recv": ping_pong(self.rank, send, recv),
        }
        return steps[op]


def main(*arguments: str) -> None:
    stand_in = arguments[0] == "--stand-in"
    contender, seconds, *cells = arguments[stand_in:]
    library = Gompi() if contender == "gompi" and not stand_in else MPI4Py(stand_in)
    for cell in cells:
        case = Case(cell, library.rank, library.ranks, np.empty, np.asarray)
        timer = Timer(case, library.step(case.op, case.input, case.output), library.maximum)
        timer.report_bytes(contender)
        say(library.rank, "sample", contender, cell, timer.sample(float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
