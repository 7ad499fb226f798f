"""The comparisons with MPI. Each contender is a job of its own, and they take turns."""

from __future__ import annotations

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import jobs
from harness.hosts import INTERFACE, Cluster
from harness.jobs import WORKERS, Missing, Process
from harness.model import FLOOR, GOMPI, NAMES, Table
from harness.options import Options

_CFLAGS = ["-O3", "-march=native", "-lm"]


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
        return self._launch(flags, ranks, command, env)

    def job_between(self, cluster: Cluster, command: list[str | Path]) -> Process:
        """Open MPI on shared memory within a host, and on TCP between hosts."""
        ranks, seats = sum(cluster.layout), zip(cluster.hosts, cluster.layout, strict=True)
        flags = ["--allow-run-as-root", "--bind-to", "none"]
        flags += ["--host", ",".join(f"{host.address}:{count}" for host, count in seats)]
        flags += ["--prtemca", "plm_ssh_agent", str(WORKERS / "enter.sh")]
        flags += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader,tcp"]
        flags += ["--mca", "btl_tcp_if_include", INTERFACE]
        flags += ["--mca", "mpi_yield_when_idle", str(int(ranks > len(_cores())))]
        env = {"MPI4PY_MPIABI": self.name, "FI_PROVIDER": "tcp", "BENCH_INTERFACE": INTERFACE}
        env["BENCH_HOSTS"] = " ".join(f"{host.address}={host.pid}" for host in cluster.hosts)
        launch = self._launch(flags, ranks, command, env)
        return Process(cluster.hosts[0].command(*launch.command), launch.env)

    def _launch(
        self, flags: list[str], ranks: int, command: list[str | Path], env: dict[str, str]
    ) -> Process:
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


def _cores() -> list[int]:
    """One processor of each physical core that this process may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def _worker(contender: str, python: bool) -> list[str | Path]:
    if contender == FLOOR:
        return [
            jobs.build("floor", os.environ.get("CC", "cc"), WORKERS / "floor.c", *_CFLAGS, "-o")
        ]
    if python:
        if importlib.util.find_spec(module := GOMPI if contender == GOMPI else "mpi4py") is None:
            raise Missing(f"{module} is not installed")
        return [sys.executable, WORKERS / "arrays.py"]
    if contender == GOMPI:
        return [jobs.build("goapi", "sh", "-c", 'go build -o "$0" ./benchmarks/workers/goapi')]
    return [jobs.build(contender, _find(contender).compiler, WORKERS / "mpi.c", *_CFLAGS, "-o")]


def _job(
    table: Table, contender: str, options: Options, python: bool, tcp: bool, stand_in: bool
) -> list[Process]:
    cells = [c.key for c in table.cells if contender != FLOOR or c.op == "all_reduce"]
    if not cells:
        return []
    flags = ["--stand-in"] if stand_in and contender == GOMPI else []
    command = [*_worker(contender, python), *flags, contender, str(options.seconds), *cells]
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


def compare(
    table: Table, options: Options, *, python: bool, tcp: bool = False, stand_in: bool = False
) -> None:
    """Fills the table from the array API or the stand-in and mpi4py, or from the Go API and C."""
    _take_turns(table, options, lambda who: _job(table, who, options, python, tcp, stand_in))


def compare_between_hosts(table: Table, options: Options, cluster: Cluster) -> None:
    """Fills the table from the array API, from mpi4py on Open MPI, and from plain TCP."""

    def job(contender: str) -> list[Process]:
        arguments = [contender, str(options.seconds), *(cell.key for cell in table.cells)]
        if contender in (GOMPI, FLOOR):
            worker = WORKERS / ("arrays.py" if contender == GOMPI else "sockets.py")
            command = [sys.executable, str(worker), *arguments]
            return cluster.place(jobs.local_ranks(table.ranks, command, lambda _: {}))
        mpi = _find(contender)
        table.note(f"{NAMES[contender]} is version {mpi.version}.")
        return [mpi.job_between(cluster, [*_worker(contender, python=True), *arguments])]

    _take_turns(table, options, job)


def _take_turns(table: Table, options: Options, job: Callable[[str], list[Process]]) -> None:
    running = list(table.contenders)
    for _ in range(options.rounds):
        for contender in list(running):
            try:
                if jobs.run(table, contender, job(contender), options.timeout):
                    continue
            except Missing as why:
                table.note(f"Skipped {NAMES.get(contender, contender)}: {why}.")
                table.failed |= contender == GOMPI
            running.remove(contender)
        running = running[1:] + running[:1]
