import os
import shutil
import subprocess

import pytest
from ranks import ROOT, has_gpu


@pytest.fixture(scope="session")
def simulated_cuda():
    """The environment in which ranks load the simulated driver."""
    if not shutil.which("go"):
        pytest.skip("building the simulated driver needs Go")
    build = ["go", "run", "./internal/nvidia/cuda/cudatest/dir"]
    return {"LD_LIBRARY_PATH": subprocess.check_output(build, cwd=ROOT, text=True).strip()}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no CUDA GPU")


def pytest_runtest_logreport(report):
    # GPU runs are cut off at a time limit, which would lose the summary at the end.
    if (
        report.failed
        and os.environ.get("GOMPI_TEST_GPU")
        and "PYTEST_XDIST_WORKER" not in os.environ
    ):
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n{report.capstderr}", flush=True)
