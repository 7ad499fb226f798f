import shutil
import subprocess

import pytest
from ranks import ROOT


@pytest.fixture(scope="session")
def simulated_cuda():
    """The environment in which ranks load the simulated driver."""
    if not shutil.which("go"):
        pytest.skip("building the simulated driver needs Go")
    build = ["go", "run", "./internal/cuda/cudatest/dir"]
    return {"LD_LIBRARY_PATH": subprocess.check_output(build, cwd=ROOT, text=True).strip()}
