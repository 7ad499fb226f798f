"""Runs a test's function as the ranks of a job, each a real process.

    def body(factor):
        with gompi.init() as g: ...

    def test_it():
        results = run(body, 2, 1.5)

The function is at the top level of its file, which each rank imports afresh. Ranks find RANK,
LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set. Arguments and results are pickled.
"""

import contextlib
import faulthandler
import functools
import importlib.util
import inspect
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def has_gpu():
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def _own_ports():
    """Gives ports below the ephemeral range, and apart from those of pytest's other workers."""
    first = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 12)
    return (first + (os.getpid() * 37 + turn) % 1000 for turn in itertools.count())


_ports = _own_ports()


def free_port():
    for port in itertools.islice(_ports, 1000):
        with socket.socket() as listener, contextlib.suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
    raise OSError("none of this worker's ports is free")


class Job:
    """A command running as `size` ranks. Leaving the `with` block kills what is left of them.

    env adds variables: a dict, or a function from the rank to a dict.
    """

    def __init__(self, command, size, *, env=None, cwd=None):
        self._directory = tempfile.TemporaryDirectory(prefix="gompi-test-")
        self.directory = Path(self._directory.name)
        self.processes = []
        shared = {
            "WORLD_SIZE": size,
            "LOCAL_WORLD_SIZE": size,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port(),
            "OMP_NUM_THREADS": 1,
            "PYTHONUNBUFFERED": 1,
            "JOB_DIRECTORY": self.directory,
        }
        for rank in range(size):
            own = env(rank) if callable(env) else env or {}
            variables = {**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank, **own}
            with open(self.directory / f"output-{rank}", "wb") as output:
                process = subprocess.Popen(
                    [str(word) for word in command],
                    env={name: str(value) for name, value in variables.items()},
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            self.processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._directory.cleanup()

    def output(self, rank):
        return (self.directory / f"output-{rank}").read_text(errors="replace")

    def wait(self, timeout=120, exits=None):
        """Fails, showing all output, unless each rank exits in time with exits.get(rank, 0)."""
        deadline = time.monotonic() + timeout
        expected = [(exits or {}).get(rank, 0) for rank in range(len(self.processes))]
        while True:
            codes = [process.poll() for process in self.processes]
            if codes == expected:
                return
            if None not in codes or time.monotonic() > deadline:
                break
            if any(code not in (None, want) for code, want in zip(codes, expected, strict=True)):
                deadline = min(deadline, time.monotonic() + 3)
            time.sleep(0.02)
        for process in self.processes:
            process.send_signal(signal.SIGUSR1)  # A rank started by `run` prints its stacks.
        time.sleep(0.3)
        report = [
            f"--- rank {rank}: {'still running' if code is None else f'exit {code}'}\n"
            + self.output(rank)
            for rank, code in enumerate(codes)
        ]
        raise AssertionError("the job failed\n" + "\n".join(report))


def run_command(command, size, *, env=None, cwd=None, timeout=120, exits=None):
    """Runs a program as `size` ranks and gives each one's output."""
    with Job(command, size, env=env, cwd=cwd) as job:
        job.wait(timeout, exits)
        return [job.output(rank) for rank in range(size)]


def run(function, size, *arguments, env=None, timeout=120, exits=None):
    """Runs function(*arguments) as `size` ranks and gives each one's result, None if it died."""
    target = [inspect.getfile(function), function.__name__, pickle.dumps(arguments).hex()]
    with Job([sys.executable, __file__, *target], size, env=env) as job:
        job.wait(timeout, exits)
        for rank in range(size):
            print(job.output(rank), end="")
        paths = [job.directory / f"result-{rank}" for rank in range(size)]
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in paths]


def mark(name):
    """Tells the other ranks of this job, without gompi, that a point has been reached."""
    Path(os.environ["JOB_DIRECTORY"], f"mark-{name}").touch()


def await_mark(name):
    while not Path(os.environ["JOB_DIRECTORY"], f"mark-{name}").exists():
        time.sleep(0.005)


def once_inside(function, action):
    """Runs action on another thread once the main one is waiting in this function of gompi."""

    def inside():
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        return any(
            frame.f_code.co_name == function and frame.f_globals["__name__"].startswith("gompi.")
            for frame, _ in stack
        )

    def watch():
        sightings = 0
        while sightings < 3:
            time.sleep(0.01)
            sightings = sightings + 1 if inside() else 0
        action()

    threading.Thread(target=watch, daemon=True).start()


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def interrupt(call, inside="wait"):
    """Expects Ctrl-C to end the call."""
    once_inside(inside, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        call()


def _be_rank(path, name, arguments):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore SIGINT.
    sys.path.append(str(Path(path).parent))
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    result_path = Path(os.environ["JOB_DIRECTORY"], f"result-{os.environ['RANK']}")
    result = getattr(module, name)(*pickle.loads(bytes.fromhex(arguments)))
    result_path.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _be_rank(*sys.argv[1:])
