"""The comparisons through torch.distributed. One job holds every backend, and they take turns."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Mapping

from harness import jobs, report
from harness.model import GOMPI, Cell, Table
from harness.options import Options


def compare(
    table: Table,
    options: Options,
    device: str,
    *,
    hosts: int = 1,
    env: Mapping[str, str] | None = None,
    worker: str = "tensors.py",
    place: Callable[[list[jobs.Process]], list[jobs.Process]] = list,
) -> None:
    """Fills the table. Runs of ranks act as so many hosts. place can move ranks to real ones."""
    current: Cell | None = None

    def show_finished(cell: Cell) -> None:
        nonlocal current
        if current and current != cell:
            print(f"  {report.progress(table, current)}", flush=True)
        current = cell

    def variables(rank: int) -> dict[str, str]:
        host = {"GOMPI_HOST_ID": f"host{rank * hosts // table.ranks}"} if hosts > 1 else {}
        return {**(env or {}), **host}

    def run(contenders: list[str], cells: list[Cell]) -> bool:
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, str(jobs.WORKERS / worker), f"--device={device}"]
            command += [f"--store={directory}/store", f"--backends={','.join(contenders)}"]
            command += [f"--rounds={options.rounds}", f"--seconds={options.seconds}"]
            command += [cell.key for cell in cells]
            ranks = place(jobs.local_ranks(table.ranks, command, variables))
            return jobs.run(table, " and ".join(contenders), ranks, options.timeout, show_finished)

    finished = run(table.contenders, table.cells)
    missing = [cell for cell in table.cells if (cell, GOMPI) not in table.samples]
    if not finished and missing and GOMPI in table.contenders[:-1]:
        run([GOMPI], missing)  # a peer's failure should not cost gompi's own figures
