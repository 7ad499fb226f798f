import os

import pytest
from ranks import has_gpu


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
