"""Compares gompi with NCCL and Gloo through torch.distributed, with all ranks on one GPU.

Sections:
  shared   2 and 4 ranks that take turns on the GPU
  tcp      2 ranks that act as two hosts, against Gloo and NCCL over sockets
  train    steps per second of the demo under DDP and FSDP2
  mps      2 ranks under a private MPS daemon, and replay from a CUDA graph
  models   under MPS: tensor-parallel decoding, and an FSDP2 step that is bound by communication
  nopeer   under MPS: 2, 4 and 8 ranks with no peer access, and decoding likewise
  hosts    under MPS: 1+1, 2+2 and 4+4 ranks that act as two hosts

NCCL is whichever torch loads: put another in LD_PRELOAD to compare with that.
Before 2.30 it shares a GPU only as one host for each rank, so then all its data crosses sockets.
NCCL_P2P_DISABLE has no effect between ranks of one GPU, so in nopeer a stock NCCL keeps its
peer access.
One cell: gpu.py --sections shared --ranks 2 --ops all_reduce --sizes 16M --only gompi
"""

import subprocess
import sys
from collections.abc import Callable, Iterator

from harness import backends, nvidia, report
from harness.model import GOMPI, KIB, MIB, OTHER_OPS, Cell, Table, Target
from harness.options import Options, parse

SIZES = (16, MIB, 16 * MIB, 256 * MIB)
# The most microseconds that float32 all_reduce is meant to take on an H200.
TAKING_TURNS = {2: (200, 200, 300, 2400), 4: (600, 650, 1300, 9000)}
UNDER_MPS = (22, 28, 90, 650)
REPLAYED = 8

ALL_REDUCE = [Cell("all_reduce", size) for size in SIZES]
OTHERS = [Cell(op, size) for op in OTHER_OPS for size in SIZES[:3]]
ASYNC = [Cell("all_reduce", size, mode="async") for size in SIZES[:3]]
GRAPH = Cell("all_reduce", 16, mode="graph")
SWEEP = [Cell("all_reduce", size) for size in (16, 16 * KIB, *SIZES[1:])]
SHARDED = [Cell(op, size) for op in ("all_gather", "reduce_scatter") for size in SIZES[1:]]
DECODE = [Cell("decode", batch * 4 * KIB, "bfloat16", "graph") for batch in (1, 16, 64, 256)]
NO_PEER_ACCESS = {"GOMPI_P2P": "off", "NCCL_P2P_DISABLE": "1"}


def within(limits: tuple[int, ...], gpu: nvidia.GPU) -> Callable[[Cell], Target]:
    micros = {
        cell: limit * (gpu.slowdown if cell.size >= 16 * MIB else 1)
        for cell, limit in zip(ALL_REDUCE, limits, strict=True)
    }
    return lambda cell: Target(micros=micros[cell]) if cell in micros else Target(ratio=1)


def inside_a_model(cell: Cell) -> Target:
    return Target(ratio=1.25 if cell.op == "decode" else 1)


def across_hosts(cell: Cell) -> Target:
    return Target(ratio=1.5 if cell.size >= 16 * MIB else 1)


def plan(options: Options, gpu: nvidia.GPU) -> Iterator[tuple[Table, Callable[[Table], None]]]:
    def under_mps(
        worker: str = "tensors.py", hosts: int = 1, variables: dict[str, str] | None = None
    ) -> Callable[[Table], None]:
        def fill(table: Table) -> None:
            try:
                with nvidia.mps() as env:
                    env = {**env, **(variables or {})}
                    backends.compare(table, options, "cuda", hosts=hosts, env=env, worker=worker)
            except (OSError, subprocess.SubprocessError) as error:
                table.note(f"MPS FAILED: {error}.")

        return fill

    everyone, pair = options.contenders(GOMPI, "nccl", "gloo"), options.contenders(GOMPI, "nccl")
    for ranks, who, cells in ((2, everyone, ALL_REDUCE + OTHERS), (4, pair, ALL_REDUCE)):
        target = within(TAKING_TURNS[ranks], gpu)
        table = Table("shared", "One GPU, taking turns", ranks, who, options.cells(cells), target)
        yield table, lambda table: backends.compare(table, options, "cuda")

    cells = options.cells(ALL_REDUCE)
    table = Table("tcp", "One GPU, over TCP", 2, everyone, cells, lambda _: Target(ratio=1))
    yield table, lambda table: backends.compare(table, options, "cuda", hosts=2)

    cells = options.cells([Cell("ddp"), Cell("fsdp")])
    table = Table("train", "The demo, end to end", 2, everyone, cells, rate="steps per second")
    yield table, lambda table: backends.compare(table, options, "cuda", worker="training.py")

    # These come last, and the larger groups last of all: a client that fails under MPS can take
    # the others with it.
    eager = within(UNDER_MPS, gpu)
    cells = options.cells([*ALL_REDUCE, *ASYNC, *OTHERS, GRAPH])
    table = Table("mps", "One GPU, under MPS", 2, pair, cells)
    table.target = lambda cell: Target(micros=REPLAYED) if cell == GRAPH else eager(cell)
    yield table, under_mps()

    cells = options.cells([*DECODE, Cell("fsdp_wide")])
    table = Table("models", "Inside a model, under MPS", 2, pair, cells, inside_a_model)
    yield table, under_mps("models.py")
    cells = options.cells(DECODE)
    table = Table("nopeer", "Inside a model, no peer access", 2, pair, cells, inside_a_model)
    yield table, under_mps("models.py", variables=NO_PEER_ACCESS)

    cells, between = options.cells(SWEEP), options.cells([*SWEEP, *SHARDED])
    for ranks in (2, 4, 8):
        table = Table("nopeer", "No peer access", ranks, pair, cells, lambda _: Target(ratio=1))
        yield table, under_mps(variables=NO_PEER_ACCESS)
        table = Table("hosts", "Two hosts, under MPS", ranks, pair, between, across_hosts)
        yield table, under_mps(hosts=2)


if __name__ == "__main__":
    chosen = parse(__doc__, ("shared", "tcp", "train", "mps", "models", "nopeer", "hosts"), 3, 0.04)
    card = nvidia.first_gpu()
    sys.exit(
        report.conduct("gpu", f"{card.name}, driver {card.driver}", chosen, plan(chosen, card))
    )
