"""Runs the body of a test on every rank of a job, without importing torch each time.

    @on_ranks(3)
    def test_sum(device): ...

The ranks already have a default group, and serve one test after another until one fails. With
`fresh=True` they are the test's own and have no group yet. All are forked from one server that
has imported torch, and has loaded neither CUDA nor gompi's library.
"""

import contextlib
import faulthandler
import functools
import importlib
import inspect
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import free_port, has_gpu

_GRACE = 2  # seconds for the other ranks to report, once one has failed
_pools = {}


@functools.cache
def _server():
    context = multiprocessing.get_context("forkserver")
    modules = ["pytest", "torch"]
    if not has_gpu():  # these may ask about CUDA, after which a forked child cannot use it
        modules += ["torch._dynamo", "torch.distributed.fsdp"]
    context.set_forkserver_preload(modules)
    return context


class Pool:
    def __init__(self, size, with_group):
        port, self.pipes, self.processes = free_port(), [], []
        for rank in range(size):
            ours, theirs = _server().Pipe()
            process = _server().Process(target=_serve, args=(theirs, rank, size, port, with_group))
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def run(self, request, timeout, killed):
        """Gives what went wrong on each rank where something did."""
        for pipe in self.pipes:
            pipe.send(request)
        busy, problems = dict(enumerate(self.pipes)), {}
        deadline = time.monotonic() + timeout
        while busy and (ready := wait(busy.values(), deadline - time.monotonic())):
            for pipe in ready:
                rank = self.pipes.index(pipe)
                del busy[rank]
                if problem := self._outcome(rank, rank in killed):
                    problems[rank] = problem
                    deadline = min(deadline, time.monotonic() + _GRACE)
        for rank in busy:
            os.kill(self.processes[rank].pid, signal.SIGUSR1)
            problems[rank] = "still running; its stacks are in the captured stderr"
            time.sleep(0.1)
        return problems

    def _outcome(self, rank, killed):
        try:
            return self.pipes[rank].recv() or ("was not killed" if killed else None)
        except (EOFError, ConnectionError):
            self.processes[rank].join(30)  # the driver of a busy GPU takes its time
            code = self.processes[rank].exitcode
            return None if killed and code == -signal.SIGKILL else f"ended with code {code}"

    def end(self):
        for process in self.processes:
            process.kill()
        for process, pipe in zip(self.processes, self.pipes, strict=True):
            process.join()
            pipe.close()


def end_pools():
    while _pools:
        _pools.popitem()[1].end()


def on_ranks(size, *, fresh=False, killed=(), timeout=60):
    """killed lists the ranks that the body is meant to kill."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            pool = (not fresh and _pools.pop(size, None)) or Pool(size, with_group=not fresh)
            module, problems = Path(inspect.getfile(body)).stem, None
            try:
                with tempfile.TemporaryDirectory(prefix="gompi-test-") as directory:
                    request = (module, body.__name__, arguments, directory)
                    problems = pool.run(request, timeout, killed)
            finally:
                if fresh or problems != {}:
                    pool.end()
                else:
                    _pools[size] = pool
            if problems:
                report = (f"--- rank {rank}\n{problem}" for rank, problem in problems.items())
                pytest.fail("\n".join(report), pytrace=False)

        return test

    return decorate


def _serve(pipe, rank, size, port, with_group):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError):
        while True:
            module, name, arguments, os.environ["JOB_DIRECTORY"] = pipe.recv()
            try:
                if arguments.get("device") == "cuda":
                    use_gpu()
                if with_group and not dist.is_initialized():
                    init()
                body = getattr(importlib.import_module("pytorch." + module), name).__wrapped__
                body(**arguments)
                if with_group:
                    dist.barrier()  # which also reports a failure that the body left behind
                pipe.send(None)
            except BaseException:
                pipe.send(traceback.format_exc())


def use_gpu():
    """Sets this rank's device, one of its own if there are enough."""
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def init(backend="gompi", seconds=60, **options):
    dist.init_process_group(backend, timeout=timedelta(seconds=seconds), **options)
    return me()


def me():
    return dist.get_rank(), dist.get_world_size()


def data(rank, *shape, device, dtype=torch.float32):
    """Small whole numbers that differ by rank and position, and that any rank can work out."""
    generator = torch.Generator().manual_seed(1000 + rank)
    return torch.randint(1, 30, shape, generator=generator).to(dtype).to(device)


def total(size, *shape, device):
    return sum(data(rank, *shape, device=device) for rank in range(size))


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def finish(work):
    """Waits for whatever a call gave, blocking or not."""
    if work is not None:
        work.wait()


def warm_up(tensor, group=None):
    """Does what waits for peers only the first time: setting up the device and loading kernels."""
    dist.all_reduce(torch.zeros_like(tensor), group=group, async_op=True).wait()
    dist.barrier(group)


on_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
both_ways = pytest.mark.parametrize("async_op", [False, True], ids=["blocking", "async"])

# Newer versions deprecate the older names.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
