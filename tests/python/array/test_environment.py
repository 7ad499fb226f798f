"""Each init reads the environment as it is at that moment."""

import ctypes
import ctypes.util
import os

import numpy as np
import pytest
from ranks import free_port, run

import gompi


def set_by_the_program(port):
    rank = 1 - int(os.environ["RANK"])
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_PORT=str(port))
    with gompi.init() as g:
        x = np.array([rank + 1])
        g.all_reduce(x)
        assert (g.rank, g.size, x[0]) == (rank, 2, 3)

    libc = ctypes.CDLL(None)
    libc.setenv(b"GOMPI_VCIS", b"many", 1)
    with pytest.raises(gompi.ArgumentError, match=r"GOMPI_VCIS.*many"):
        gompi.init()
    libc.unsetenv(b"GOMPI_VCIS")  # The process started with a value that allows no reserve.
    with gompi.init() as g, g.reserve() as reserved:
        reserved.barrier()

    os.environ["GOMPI_SECRET"] = f"the secret of rank {rank}"
    with pytest.raises(gompi.Error) as refusal:
        gompi.init(timeout=1)
    return str(refusal.value)


def test_variables_that_the_program_sets_or_removes_count():
    at_start = {"WORLD_SIZE": "", "GOMPI_VCIS": 1}
    refusals = run(set_by_the_program, 2, free_port(), env=at_start, timeout=60)
    assert any("secret" in refusal.lower() for refusal in refusals)


def provider_set_by_the_program():
    os.environ["FI_PROVIDER"] = "absent"
    with pytest.raises(gompi.Error, match="FI_PROVIDER=absent"):
        gompi.init()


@pytest.mark.skipif(not ctypes.util.find_library("fabric"), reason="libfabric is not installed")
def test_the_provider_that_the_program_sets_counts():
    at_start = {"GOMPI_TRANSPORT": "ofi", "FI_PROVIDER": "tcp"}
    run(provider_set_by_the_program, 2, env=at_start, timeout=60)
