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
    tcp: bool = False,
    env: Mapping[str, str] | None = None,
    worker: str = "tensors.py",
    place: Callable[[list[jobs.Process]], list[jobs.Process]] = list,
) -> None:
    """Fills the table. With tcp each rank acts as a host. place can move the ranks to real ones."""
    current: Cell | None = None

    def show_finished(cell: Cell) -> None:
        nonlocal current
        if current and current != cell:
            print(f"  {report.progress(table, current)}", flush=True)
        current = cell

    def run(contenders: list[str], cells: list[Cell]) -> bool:
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, str(jobs.WORKERS / worker), f"--device={device}"]
            command += [f"--store={directory}/store", f"--backends={','.join(contenders)}"]
            command += [f"--rounds={options.rounds}", f"--seconds={options.seconds}"]
            command += [cell.key for cell in cells]
            ranks = jobs.local_ranks(
                table.ranks,
                command,
                lambda rank: {**(env or {}), **({"GOMPI_HOST_ID": f"host{rank}"} if tcp else {})},
            )
            return jobs.run(
                table, " and ".join(contenders), place(ranks), options.timeout, show_finished
            )

    finished = run(table.contenders, table.cells)
    missing = [cell for cell in table.cells if (cell, GOMPI) not in table.samples]
    if not finished and missing and GOMPI in table.contenders[:-1]:
        run([GOMPI], missing)  # a peer's failure should not cost gompi's own figures
