import os
import subprocess

import pytest

from gompi import _library


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def preloaded(request):
    """The environment of ranks that have the stand-in, on each driver."""
    env = {"LD_PRELOAD": _library.PATH.with_name("libnccl.so.2"), "GOMPI_TRANSPORT": "shm"}
    return env | (request.getfixturevalue("simulated_cuda") if request.param == "simulated" else {})


@pytest.fixture(scope="session")
def as_nccl():
    """The environment that the command sets."""
    env = {**os.environ, "GOMPI_TRANSPORT": "shm", "GOMPI_TIMEOUT": "90s"}
    listed = subprocess.check_output(["gompi", "as", "nccl", "--", "env", "-0"], env=env, text=True)
    settings = dict(line.split("=", 1) for line in listed.split("\0") if line)
    return {name: value for name, value in settings.items() if os.environ.get(name) != value}
