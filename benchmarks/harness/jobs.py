"""Starts ranks, collects their samples as they come, and survives their failure."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.model import Cell, Table
from harness.options import ROOT

WORKERS = ROOT / "benchmarks/workers"
_BUILD = ROOT / "build/bench"
_GRACE = 3


@dataclass
class Process:
    command: Sequence[str | Path]
    env: Mapping[str, str] = field(default_factory=dict)


class Missing(Exception):
    """A contender cannot run here."""


@functools.cache
def build(name: str, *command: str | Path) -> Path:
    """Runs a compiler's command, which lacks only the name of its output."""
    _BUILD.mkdir(parents=True, exist_ok=True)
    compiler = os.environ.get("CC", "cc")
    env = {**os.environ, "OMPI_CC": compiler, "MPICH_CC": compiler}
    try:
        subprocess.run([*command, _BUILD / name], cwd=ROOT, env=env, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Missing(f"its worker did not build ({error})") from None
    return _BUILD / name


def local_ranks(
    ranks: int, command: Sequence[str | Path], env: Callable[[int], Mapping[str, str]]
) -> list[Process]:
    """The processes that torchrun would start, confined to loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    shared = {
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GOMPI_SECRET": secrets.token_hex(),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    return [
        Process(command, {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank), **env(rank)})
        for rank in range(ranks)
    ]


def run(
    table: Table,
    name: str,
    processes: Sequence[Process],
    timeout: float,
    sampled: Callable[[Cell], None] = lambda _: None,
) -> bool:
    """Runs one job into the table. It fails if a rank does, or if none writes for the timeout."""
    cells = {cell.key: cell for cell in table.cells}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            with contextlib.closing(_lines(processes, log.fileno(), timeout)) as lines:
                for line in lines:
                    match line.split():
                        case ["sample", contender, key, micros]:
                            table.add(cells[key], contender, float(micros))
                            sampled(cells[key])
                        case ["sent", contender, key, count]:
                            table.sent[cells[key], contender] = float(count)
                        case ["note", *words]:
                            table.note(" ".join(words))
        except OSError as error:
            table.note(f"The job of {name} FAILED: {error}.")
            table.failed |= "gompi" in name
            log.seek(0)
            print("".join(f"    {line}" for line in log.readlines()[-30:]), flush=True)
            return False
    return True


@contextlib.contextmanager
def busy_cores() -> Generator[None, None, None]:
    """Keeps one other process computing for each core. They also end if this one is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    command = [sys.executable, "-c", spin]
    started = [subprocess.Popen(command, preexec_fn=os.setpgrp) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        _end(started)


def _lines(processes: Sequence[Process], log: int, timeout: float) -> Generator[str, None, None]:
    reader, writer = os.pipe()
    started: list[subprocess.Popen[bytes]] = []
    try:
        for process in processes:
            # A session of its own would also be a scheduling group of its own, and skew the times.
            started.append(
                subprocess.Popen(
                    process.command,
                    env={**os.environ, "OMP_NUM_THREADS": "1", **process.env},
                    stdin=subprocess.DEVNULL,
                    stdout=writer,
                    stderr=log,
                    preexec_fn=os.setpgrp,
                )
            )
        heard, rest = time.monotonic(), b""
        while True:
            codes = [process.poll() for process in started]
            if select.select([reader], [], [], 0.1)[0]:
                *lines, rest = (rest + os.read(reader, 1 << 16)).split(b"\n")
                heard = time.monotonic()
                yield from (line.decode(errors="replace") for line in lines)
            elif code := next(filter(None, codes), None):
                raise ChildProcessError(f"process {codes.index(code)} ended with code {code}")
            elif None not in codes:
                return
            elif time.monotonic() - heard > timeout:
                raise TimeoutError(f"it was silent for {timeout:g} s")
    finally:
        _end(started)
        os.close(reader)
        os.close(writer)


def _end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Asks first, so that mpirun can take its ranks with it."""
    for sig in (signal.SIGTERM, signal.SIGKILL):
        running = [process for process in processes if process.poll() is None]
        for process in running:
            os.killpg(process.pid, sig)
        deadline = time.monotonic() + _GRACE
        for process in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
