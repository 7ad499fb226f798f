"""Compares gompi with Gloo and Open MPI between network namespaces. It needs root.

Sections:
  rate      1 Gbit/s for each host, with layouts from 1+1 to 4+4
  delay     the same with round trips of 10 and 40 ms, and plain TCP as the floor
  flows     a cap of 100 Mbit/s for each TCP flow
  train     steps per second of DDP on 2+2 ranks, with 32 MiB of gradients

One cell: network.py --sections rate --ranks 8 --ops all_reduce --sizes 16M
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harness import backends, hosts, mpi, report
from harness.hosts import Line
from harness.model import FLOOR, GOMPI, KIB, MIB, Cell, Check, Table, Target
from harness.options import Options, parse

LARGE = 16 * MIB
OPS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast")
# Where the line is the limit, contenders that send the same bytes differ only by noise.
LEVEL = Target(ratio=0.95)
Fill = Callable[[Table], None]


def plan(options: Options) -> Iterator[tuple[Table, Fill]]:
    def compare(
        section: str,
        layout: Sequence[int],
        line: Line,
        cells: list[Cell],
        over_floor: float | None = None,
    ) -> tuple[Table, Fill]:
        gloo = options.contenders("gloo")
        others = options.contenders(GOMPI, "openmpi", *([FLOOR] if over_floor else []))

        def fill(table: Table) -> None:
            with hosts.cluster(layout, line) as cluster:
                # The copies share the table's samples and notes.
                first, second = (replace(table, contenders=c) for c in (gloo, others))
                if gloo:
                    backends.compare(first, options, "cpu", place=cluster.place)
                mpi.compare_between_hosts(second, options, cluster)
                table.failed = second.failed
            for cell in table.cells:
                floor, own = table.median(cell, FLOOR), table.median(cell)
                if over_floor and floor and own:
                    table.checks.append(
                        Check(f"{cell}: plain TCP over gompi", floor / own, over_floor)
                    )

        title = f"{'+'.join(map(str, layout))} at {line}"
        who = others[:1] + gloo + others[1:]
        return Table(section, title, sum(layout), who, options.cells(cells), lambda _: LEVEL), fill

    cells = [Cell("all_reduce", size) for size in (8, 32 * KIB, MIB)]
    cells += [Cell(op, LARGE) for op in OPS]
    for layout in ((1, 1), (2, 2), (1, 1, 1, 1), (1, 3), (4, 4)):
        yield compare("rate", layout, Line(), cells)

    cells = [Cell(op, LARGE) for op in (*OPS[:3], "send_recv")]
    for milliseconds in (10, 40):
        yield compare("delay", (1, 1), Line(round_trip_ms=milliseconds), cells, over_floor=1 / 1.3)
    yield compare("delay", (2, 2), Line(round_trip_ms=40), cells[:1])

    cells = [Cell(op, LARGE) for op in ("all_reduce", "broadcast", "send_recv")]
    yield compare("flows", (1, 1), Line(flow_mbits=100), cells, over_floor=3)

    def train(table: Table) -> None:
        with hosts.cluster((2, 2), Line()) as cluster:
            backends.compare(table, options, "cpu", worker="wide_ddp.py", place=cluster.place)

    who, cells = options.contenders(GOMPI, "gloo"), options.cells([Cell("ddp")])
    title, target = f"DDP, 2+2 at {Line()}", Target(ratio=1.3)
    yield Table("train", title, 4, who, cells, lambda _: target, rate="steps per second"), train


if __name__ == "__main__":
    chosen = parse(__doc__, ("rate", "delay", "flows", "train"), 3, 0.2)
    sys.exit(report.conduct("network", report.processor(), chosen, plan(chosen)))
