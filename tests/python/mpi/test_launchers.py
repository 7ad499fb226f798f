"""One unmodified program runs under each launcher, and on the MPI that it was written for."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import ROOT

PROGRAM = [sys.executable, Path(__file__).with_name("portable.py")]
OPEN_MPI = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
MPICH = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    if not shutil.which("go"):
        pytest.skip("building the command needs Go")
    path = tmp_path_factory.mktemp("bin") / "gompi"
    subprocess.run(["go", "build", "-o", path, "./cmd/gompi"], cwd=ROOT, check=True)
    return path


def prefix_of(name):
    if not (prefix := os.environ.get(f"GOMPI_TEST_{name}")):
        pytest.skip(f"GOMPI_TEST_{name} does not name that MPI's prefix")
    return Path(prefix)


def finish(*command, code=0, **env):
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, env={**os.environ, **env}, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("launcher", ["OPENMPI", "MPICH", "gompi run", "none"])
def test_an_unmodified_program(command, launcher):
    launch, ranks = [command, "run", "-n", "3", "--"], 3
    if launcher == "none":
        launch, ranks = [], 1
    elif launcher != "gompi run":
        flags = MPICH if launcher == "MPICH" else OPEN_MPI
        launch = [prefix_of(launcher) / "bin/mpiexec", *flags, "-n", "3"]
    done = finish(command, "as", "mpi4py", "--", *launch, *PROGRAM)
    assert f"passed on {ranks} ranks of gompi" in done.stdout
    assert done.stderr.count("gompi: standing in for mpi4py") == 1


def test_the_program_is_right_and_nothing_is_replaced_without_the_prefix():
    pytest.importorskip("mpi4py")
    prefix = prefix_of("OPENMPI")
    launch = [prefix / "bin/mpiexec", *OPEN_MPI, "--mca", "pml", "ob1", "-n", "3"]
    done = finish(*launch, *PROGRAM, MPI4PY_MPIABI="openmpi", LD_LIBRARY_PATH=f"{prefix}/lib")
    assert "passed on 3 ranks of Open MPI" in done.stdout


def test_a_program_that_starts_and_ends_mpi_itself(command):
    program = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
assert not MPI.Is_initialized()
MPI.Init()
assert MPI.COMM_WORLD.Dup().allreduce(1) == 2
MPI.Finalize()
"""
    launch = [command, "run", "-n", "2", "--", sys.executable, "-c", program]
    assert finish(command, "as", "mpi4py", "--", *launch).stderr.count("standing in") == 1


def test_python_m_mpi4py_runs_the_program_with_its_arguments(command):
    program = "import sys; from mpi4py import MPI; MPI.COMM_WORLD.Abort(int(sys.argv[1]))"
    python = [sys.executable, "-u", "-m", "mpi4py", "-c", program, "7"]
    done = finish(command, "as", "mpi4py", "--", *python, code=7)
    assert "rank 0 called MPI.Abort with error code 7" in done.stderr


@pytest.mark.parametrize(
    ("launcher", "ending", "code", "words"),
    [
        ("MPICH", "MPI.COMM_WORLD.Abort(4)", 4, ""),
        ("MPICH", "sys.exit(3)", 3, ""),
        ("gompi run", "raise KeyError('the cause')", 1, "KeyError: 'the cause'"),
        ("OPENMPI", "MPI.COMM_WORLD.Abort()", 1, "MPI.Abort"),
    ],
)
def test_one_rank_ends_those_that_make_no_call(command, tmp_path, launcher, ending, code, words):
    (tmp_path / "beside.py").write_text("import signal, sys\nfrom mpi4py import MPI")
    (program := tmp_path / "program.py").write_text(
        "from beside import *\n"
        "if MPI.COMM_WORLD.rank == 0:\n"
        "    MPI.COMM_WORLD.send(None, 1)\n"
        "    signal.pause()\n"
        f"MPI.COMM_WORLD.recv()\n{ending}"
    )
    launch = [command, "run", "-n", "2", "--"]
    if launcher != "gompi run":
        flags = MPICH if launcher == "MPICH" else OPEN_MPI
        launch = [prefix_of(launcher) / "bin/mpiexec", *flags, "-n", "2"]
    python = [sys.executable, "-m", "mpi4py", "-rc", "threads=False", program]
    done = finish(command, "as", "mpi4py", "--", *launch, *python, code=code)
    assert words in done.stdout + done.stderr
