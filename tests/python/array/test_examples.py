"""The examples and the manual's programs run as written."""

import re
import signal
import sys

import pytest
from ranks import ROOT, run_command


@pytest.mark.parametrize("page", ["python.md", "from-mpi4py.md"])
def test_programs_in_the_manual(page):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert programs
    for program in programs:
        run_command([sys.executable, "-c", program], 3)


def test_least_squares():
    outputs = run_command([sys.executable, ROOT / "examples/numpy_least_squares.py"], 3)
    assert "weights [2.0, -1.0, 0.5]" in outputs[0]


def test_survivors_shrink_and_finish():
    command = [sys.executable, ROOT / "examples/shrink.py"]
    for output in run_command(command, 3, exits={0: -signal.SIGKILL})[1:]:
        assert "rank 0" in output
        assert "pi is 3.1416, finished on 2 ranks" in output


def test_a_replacement_ends_with_the_same_weights():
    # The last process stands in for the replacement that `gompi run` would start.
    script = """
        export WORLD_SIZE=3
        if [ $RANK = 3 ]; then export RANK=0 GOMPI_REPLACEMENT=1; fi
        exec "$@"
    """
    command = ["sh", "-c", script, "sh", sys.executable, ROOT / "examples/replace.py"]
    outputs = run_command(command, 4, exits={0: -signal.SIGKILL})
    assert "same weights as an undisturbed run: True" in outputs[3]
