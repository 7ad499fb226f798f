"""The benchmarks' own logic: their check can fail, their verdicts are right, and they run."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
sys.path += [str(BENCHMARKS), str(BENCHMARKS / "workers")]

from harness import jobs, report  # noqa: E402
from harness.model import Cell, Table, Target  # noqa: E402
from measure import Case, Timer  # noqa: E402

CELL = Cell("all_reduce", 1 << 20)


def cases(cell):
    made = [Case(cell.key, rank, 2, np.empty, np.asarray) for rank in range(2)]
    for case in made:
        case.fill()
    return made


def test_one_wrong_element_is_noticed():
    first, second = cases(CELL)
    assert not first.correct(1)
    first.output += second.input
    assert first.correct(1)
    first.output[-1] += 2**-19
    assert not first.correct(1)


def test_a_block_from_the_wrong_place_is_noticed():
    first, second = cases(Cell("all_to_all", 1 << 20))
    k = first.block
    second.output[:] = np.concatenate([first.input[k:], second.input[k:]])
    assert second.correct(1)
    second.output[:k] = first.input[:k]
    assert not second.correct(1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sums_in_place_never_overflow(dtype):
    case, finite = cases(Cell("all_reduce", 1024, dtype))[0], []

    def double():
        case.input *= 2
        finite.append(np.isfinite(case.input).all())

    # Claiming a microsecond for every batch makes the batches as long as they may be.
    micros = Timer(case, double, lambda x: x and (x if x == 1 else 1e-6)).sample(1e-5)
    assert len(finite) > 200 and all(finite)
    assert math.isnan(micros)  # Doubling is not the sum over two ranks.


def test_the_ratio_is_against_the_best_peer():
    samples = {"gompi": [1, 2, 9], "openmpi": [8], "mpich": [3], "floor": [0.5]}
    table = Table("go", "", 2, list(samples), [CELL], lambda _: Target(ratio=2))
    table.samples = {(CELL, contender): times for contender, times in samples.items()}
    assert (table.ratio(CELL), table.met(CELL)) == (1.5, False)
    assert "missed" in report.markdown(table)
    table.add(CELL, "gompi", math.nan)
    assert table.failed and "WRONG" in report.markdown(table)


def test_a_job_that_hangs_keeps_its_samples():
    table = Table("go", "", 1, ["gompi"], [CELL])
    hang = jobs.Process(["sh", "-c", f"echo sample gompi {CELL.key} 5; sleep 600"])
    assert not jobs.run(table, "gompi", [hang], timeout=3)
    assert table.failed and table.median(CELL) == 5


def test_a_short_run(tmp_path):
    flags = "--sections array mpi4py --only gompi --sizes 8 300k --rounds 1 --seconds 0.001 --out"
    command = [sys.executable, BENCHMARKS / "cpu.py", *flags.split(), tmp_path]
    subprocess.run(command, check=True, timeout=120)
    tables = json.loads((tmp_path / "cpu.json").read_text())["tables"]
    assert [len(table["rows"]) for table in tables] == [14, 4]
    assert all(row["median_us"]["gompi"] > 0 for table in tables for row in table["rows"])
