"""The comparisons with MPI. Each contender is a job of its own, and they take turns."""

from __future__ import annotations

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import jobs
from harness.jobs import WORKERS, Process
from harness.model import FLOOR, GOMPI, NAMES, Table
from harness.options import ROOT, Options

_BUILD = ROOT / "build/bench"
_CFLAGS = ["-O3", "-march=native", "-lm"]


class Missing(Exception):
    """A contender cannot run here."""


@dataclass(frozen=True)
class MPI:
    name: str
    launcher: Path
    compiler: Path
    version: str

    def job(self, ranks: int, tcp: bool, command: list[str | Path], env: dict[str, str]) -> Process:
        """The fastest usual way within a host, or TCP on loopback. pin.sh does the binding."""
        flags = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
        env = {**env, "MPI4PY_MPIABI": self.name, "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
        env["UCX_TLS"] = "self,sm"
        if self.name == "openmpi":
            flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
            flags += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp" if tcp else "self,vader"]
            flags += ["--mca", "btl_tcp_if_include", "lo"]
            if ranks <= len(_cores()):  # --oversubscribe must not make it polite
                flags += ["--mca", "mpi_yield_when_idle", "0"]
        libraries = [str(self.launcher.parents[1] / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        return Process([self.launcher, *flags, "-n", str(ranks), *command], env)


@functools.cache
def _find(name: str) -> MPI:
    variable = f"GOMPI_TEST_{name.upper()}"
    path = f"{os.environ[variable]}/bin" if os.environ.get(variable) else None
    for suffix in (f".{name}", ""):  # Debian installs both, under suffixes
        launcher, compiler = (shutil.which(t + suffix, path=path) for t in ("mpiexec", "mpicc"))
        if launcher and compiler:
            said = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
            if said and ("HYDRA" in said) == (name == "mpich"):
                version = next((word for word in said.split() if word[0].isdigit()), "?")
                return MPI(name, Path(launcher), Path(compiler), version)
    raise Missing(f"it is not on PATH, and {variable} does not name its prefix")


@functools.cache
def _build(name: str, *command: str | Path) -> Path:
    _BUILD.mkdir(parents=True, exist_ok=True)
    compiler = os.environ.get("CC", "cc")
    env = {**os.environ, "OMPI_CC": compiler, "MPICH_CC": compiler}
    try:
        subprocess.run([*command, _BUILD / name], cwd=ROOT, env=env, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Missing(f"its worker did not build ({error})") from None
    return _BUILD / name


def _cores() -> list[int]:
    """One processor of each physical core that this process may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def _worker(contender: str, python: bool) -> list[str | Path]:
    if contender == FLOOR:
        return [_build("floor", os.environ.get("CC", "cc"), WORKERS / "floor.c", *_CFLAGS, "-o")]
    if python:
        if importlib.util.find_spec(module := GOMPI if contender == GOMPI else "mpi4py") is None:
            raise Missing(f"{module} is not installed")
        return [sys.executable, WORKERS / "arrays.py"]
    if contender == GOMPI:
        return [_build("goapi", "sh", "-c", 'go build -o "$0" ./benchmarks/workers/goapi')]
    return [_build(contender, _find(contender).compiler, WORKERS / "mpi.c", *_CFLAGS, "-o")]


def _job(table: Table, contender: str, options: Options, python: bool, tcp: bool) -> list[Process]:
    cells = [c.key for c in table.cells if contender != FLOOR or c.op == "all_reduce"]
    if not cells:
        return []
    command = [*_worker(contender, python), contender, str(options.seconds), *cells]
    env = {}
    if options.bind == "core" and table.ranks <= len(_cores()):
        env["BENCH_CORES"] = " ".join(map(str, _cores()[: table.ranks]))
        table.note(f"The ranks of every contender are bound to cores {env['BENCH_CORES']}.")
    if contender == FLOOR:
        return [Process(command, env)]
    if env:
        command = ["sh", WORKERS / "pin.sh", *command]
    if contender == GOMPI:
        env["GOMPI_TRANSPORT"] = "tcp" if tcp else "auto"
        return jobs.local_ranks(table.ranks, command, lambda _: env)
    mpi = _find(contender)
    table.note(f"{NAMES[contender]} is version {mpi.version}.")
    return [mpi.job(table.ranks, tcp, command, env)]


def compare(table: Table, options: Options, *, python: bool, tcp: bool = False) -> None:
    """Fills the table from the array API and mpi4py, or else from the Go API and C."""
    running = list(table.contenders)
    for _ in range(options.rounds):
        for contender in list(running):
            try:
                job = _job(table, contender, options, python, tcp)
                if jobs.run(table, contender, job, options.timeout):
                    continue
            except Missing as why:
                table.note(f"Skipped {NAMES.get(contender, contender)}: {why}.")
                table.failed |= contender == GOMPI
            running.remove(contender)
        running = running[1:] + running[:1]
