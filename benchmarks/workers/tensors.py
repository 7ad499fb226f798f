"""The worker for collectives through torch.distributed. It holds a group of each backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch_job
from measure import Case, Timer, ping_pong
from torch_job import RANK, RANKS

CALLS_IN_GRAPH = 20


def _function(*names: str) -> Any:
    """The newest of a function's names, since the older may cost a deprecation warning."""
    return next(getattr(dist, name) for name in names if hasattr(dist, name))


def _step(case: Case, group: Any) -> Callable[[], object]:
    data, out, peer = case.input, case.output, 1 - RANK
    if case.op == "send_recv":
        send, recv = partial(dist.send, data, peer, group), partial(dist.recv, out, peer, group)
        return ping_pong(RANK, send, recv)
    function, *arguments = {
        "all_reduce": (dist.all_reduce, data),
        "reduce": (dist.reduce, data, 0),
        "broadcast": (dist.broadcast, data, 0),
        "all_gather": (_function("all_gather_single", "all_gather_into_tensor"), out, data),
        "reduce_scatter": (_function("reduce_scatter_single", "reduce_scatter_tensor"), out, data),
        "all_to_all": (dist.all_to_all_single, out, data),
    }[case.op]
    if case.mode == "async":
        start = partial(function, *arguments, group=group, async_op=True)
        return lambda: start().wait()
    return partial(function, *arguments, group=group)


def _timer(case: Case, group: Any) -> Timer:
    device = case.input.device
    number = torch.zeros(1, device=device)

    def maximum(x: float) -> float:
        dist.all_reduce(number.fill_(x), dist.ReduceOp.MAX, group)
        return number.item()

    step = _step(case, group)
    if device.type == "cpu":
        return Timer(case, step, maximum)
    if case.mode != "graph":
        return Timer(case, step, maximum, torch.cuda.synchronize)
    step()  # set-up cannot be captured
    maximum(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        for _ in range(CALLS_IN_GRAPH):
            step()
    return Timer(case, graph.replay, maximum, torch.cuda.synchronize, CALLS_IN_GRAPH)


def _compare(cell: str, groups: dict[str, Any], device: str, rounds: int, seconds: float) -> None:
    def empty(count: int, dtype: str) -> torch.Tensor:
        return torch.empty(count, dtype=getattr(torch, dtype), device=device)

    def convert(values: Any, dtype: str) -> torch.Tensor:
        return torch.from_numpy(values).to(getattr(torch, dtype)).to(device)

    case = Case(cell, RANK, RANKS, empty, convert)
    timers: dict[str, Timer] = {}

    def sample(backend: str) -> float:
        if backend not in timers:
            timers[backend] = _timer(case, groups[backend])
            timers[backend].report_bytes(backend)
        return timers[backend].sample(seconds)

    # Gloo crashes on CUDA tensors in some other operations, and cannot be captured.
    gloo_can = device == "cpu" or (case.op == "all_reduce" and case.mode != "graph")
    torch_job.take_turns(cell, [b for b in groups if b != "gloo" or gloo_can], rounds, sample)


def main() -> None:
    job = torch_job.start()
    dist.init_process_group("gloo", f"file://{job.store}", rank=RANK, world_size=RANKS)
    groups = {backend: dist.new_group(backend=backend) for backend in job.backends}
    for cell in job.cells:
        _compare(cell, groups, job.device, job.rounds, job.seconds)
    if "gompi" in groups:
        dist.destroy_process_group(groups["gompi"])
    dist.all_reduce(torch.zeros(1))  # no rank leaves while another still needs it
    torch_job.leave()


if __name__ == "__main__":
    main()
