"""Compares gompi with Gloo, Open MPI and MPICH on this host's CPU.

Sections:
  torch     torch.distributed against Gloo, on 2, 4 and 8 ranks
  busy      the same, beside a process that computes on each core
  array     the array API against mpi4py
  mpi4py    one mpi4py program, on gompi's stand-in and on the MPIs
  go        the Go API against MPI called from C, and the floor
  scale     the Go API's time per byte at 1 GiB against 128 MiB
  tcp       both APIs against Open MPI, all on TCP
  startup   the time of init, and the CPU time of an idle group
  train     steps per second of the demo under DDP and FSDP2

One cell, in seconds: cpu.py --sections go --ops all_reduce --sizes 1M
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from harness import backends, jobs, mpi, report
from harness.model import FLOOR, GIB, GOMPI, KIB, MIB, OTHER_OPS, Cell, Table, Target
from harness.options import Options, parse

SIZES = (8, KIB, 32 * KIB, MIB, 16 * MIB, 128 * MIB)
# How many times faster float32 all_reduce is meant to be on two ranks.
OVER_GLOO = dict(zip(SIZES, (50, 50, 50, 15, 6, 6), strict=True))
OVER_MPI = dict(zip(SIZES, (1, 1, 2, 1.3, 1.7, 3.5), strict=True))
OVER_TCP = dict(zip(SIZES, (1, 1, 1, 1, 1.1, 1.3), strict=True))

ALL_REDUCE = [Cell("all_reduce", size) for size in SIZES]
ASYNC = [replace(cell, mode="async") for cell in ALL_REDUCE]
OTHERS = [Cell(op, size) for op in OTHER_OPS for size in SIZES]
# The MPIs start anew in every round, and their largest buffers would double the length of a run.
OTHERS_FOR_MPI = [cell for cell in OTHERS if cell.size <= 16 * MIB]
HALVES = [Cell("all_reduce", size, t) for t in ("bfloat16", "float16") for size in SIZES[3:]]
# The 16-bit types are judged against float32, so each runs right after it.
EVERY_TYPE = sorted(ALL_REDUCE + HALVES, key=lambda cell: cell.size)
# An MPI changes its algorithm at several sizes, and mpi4py's programs often keep their input.
STAND_IN = [
    Cell("all_reduce", size, mode=mode)
    for mode in ("blocking", "out-of-place")
    for size in sorted((*SIZES, 128, 4 * KIB, 256 * KIB))
]
HUGE = Cell("all_reduce", GIB)


def over_gloo(ranks: int) -> Callable[[Cell], Target]:
    def target(cell: Cell) -> Target:
        if cell != Cell("all_reduce", cell.size):
            return Target(ratio=1)
        if ranks == 2:
            return Target(ratio=OVER_GLOO.get(cell.size))
        return Target(ratio=5 if cell.size <= 32 * KIB else 1)

    return target


def over_mpi(ratios: dict[int, float], python: bool) -> Callable[[Cell], Target]:
    def target(cell: Cell) -> Target:
        # In Python the smallest calls measure the interpreter, so they have no target.
        aimed = cell.op == "all_reduce" and not (python and cell.size <= KIB)
        return Target(ratio=ratios.get(cell.size) if aimed else None)

    return target


def plan(options: Options) -> Iterator[tuple[Table, Callable[[Table], None]]]:
    def through_torch(table: Table) -> None:
        backends.compare(table, options, "cpu")
        for cell in table.cells:
            if cell.dtype != "float32":
                table.check_speed_per_byte(cell, replace(cell, dtype="float32"), 0.8)

    def beside_busy_cores(table: Table) -> None:
        with jobs.busy_cores():
            backends.compare(table, options, "cpu")

    def against_mpi(python: bool, tcp: bool = False) -> Callable[[Table], None]:
        def fill(table: Table) -> None:
            mpi.compare(table, options, python=python, tcp=tcp)
            table.check_geometric_means()
            table.check_speed_per_byte(HUGE, ALL_REDUCE[-1], 1 / 1.2)

        return fill

    who = options.contenders(GOMPI, "gloo")
    for ranks in (2, 4, 8):
        cells = options.cells(EVERY_TYPE + ASYNC + OTHERS if ranks == 2 else ALL_REDUCE + ASYNC)
        yield (
            Table("torch", "torch.distributed", ranks, who, cells, over_gloo(ranks)),
            through_torch,
        )

    for ranks in (2, 4):
        title, cells = "torch.distributed on busy cores", options.cells(ALL_REDUCE[:-1])
        yield Table("busy", title, ranks, who, cells, lambda _: Target(ratio=1)), beside_busy_cores

    who = options.contenders(GOMPI, "openmpi", "mpich")
    cells = options.cells(ALL_REDUCE + OTHERS_FOR_MPI)
    table = Table("array", "Array API and mpi4py", 2, who, cells, over_mpi(OVER_MPI, True))
    yield table, against_mpi(python=True)

    title, few = "mpi4py's interface", options.cells(STAND_IN)
    table = Table("mpi4py", title, 2, who, few, lambda _: Target(ratio=1))
    yield table, lambda table: mpi.compare(table, options, python=True, stand_in=True)

    who = who + options.contenders(FLOOR)
    table = Table("go", "Go API and MPI from C", 2, who, cells, over_mpi(OVER_MPI, False))
    yield table, against_mpi(python=False)

    who, cells = options.contenders(GOMPI, FLOOR), options.cells([ALL_REDUCE[-1], HUGE])
    yield Table("scale", "Go API, large messages", 2, who, cells), against_mpi(python=False)

    who, cells = options.contenders(GOMPI, "openmpi"), options.cells(ALL_REDUCE)
    for python, title in ((True, "Array API and mpi4py"), (False, "Go API and MPI from C")):
        table = Table("tcp", f"{title}, on TCP", 2, who, cells, over_mpi(OVER_TCP, python))
        yield table, against_mpi(python, tcp=True)

    limits = {Cell("init"): Target(micros=100_000), Cell("idle"): Target(micros=5_000)}
    who, cells = options.contenders(GOMPI, "openmpi", "mpich"), options.cells(limits)
    table = Table(
        "startup", "Init and idling, Go API and MPI from C", 2, who, cells, limits.__getitem__
    )
    table.notes.append("Init counts from the last rank's arrival. Idle is CPU time in one second.")
    yield table, against_mpi(python=False)

    who, cells = options.contenders(GOMPI, "gloo"), options.cells([Cell("ddp"), Cell("fsdp")])
    table = Table("train", "The demo, end to end", 2, who, cells, rate="steps per second")
    yield table, lambda table: backends.compare(table, options, "cpu", worker="training.py")


if __name__ == "__main__":
    sections = ("torch", "busy", "array", "mpi4py", "go", "scale", "tcp", "startup", "train")
    chosen = parse(__doc__, sections, 5, 0.03)
    sys.exit(report.conduct("cpu", report.processor(), chosen, plan(chosen)))
