"""The worker for collectives inside a model on a GPU, where they compete with its kernels.

decode     Tensor-parallel decoding: pairs of matrix products with an all_reduce after each,
           replayed from a CUDA graph. The cell's size is that of one all_reduce. A sample is the
           time that the backend adds to a token.
fsdp_wide  An FSDP2 step on wide layers and a few rows, which is bound by communication.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
import torch_job
from measure import say
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch_job import RANK, RANKS

LAYERS, WIDTH, HIDDEN = 32, 2048, 4096  # HIDDEN is each rank's share.
WIDE_LAYERS, WIDE, WIDE_ROWS = 8, 8192, 8


def _micros(step: Callable[[], object], repeats: int) -> float:
    """The slowest rank's mean time of a step."""
    step()
    torch.cuda.synchronize()
    dist.all_reduce(torch.zeros(1))
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    torch.cuda.synchronize()
    took = torch.tensor([time.perf_counter() - began], dtype=torch.float64)
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item() / repeats * 1e6


def _random(rows: int, columns: int) -> torch.Tensor:
    return torch.randn(rows, columns, device="cuda", dtype=torch.bfloat16)


@cache
def _weights() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """They are scaled so that activations keep their size from layer to layer."""
    torch.manual_seed(RANK)
    up, down = WIDTH**-0.5, (HIDDEN * RANKS) ** -0.5
    return [(_random(WIDTH, HIDDEN) * up, _random(HIDDEN, WIDTH) * down) for _ in range(LAYERS)]


def _capture_token(first: torch.Tensor, group: Any) -> tuple[Callable[[], None], torch.Tensor]:
    """Gives the replay of one token and its output. With no group there is no all_reduce."""

    def token() -> torch.Tensor:
        x = first
        for up, down in _weights():
            x = x @ up @ down
            if group is not None:
                dist.all_reduce(x, group=group)
        return x

    token()  # Set-up cannot be captured.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        output = token()
    return graph.replay, output


def _decode(cell: str, groups: dict[str, Any], rounds: int, seconds: float) -> None:
    batch = max(1, int(cell.split(":")[1]) // (2 * WIDTH))
    torch.manual_seed(batch)
    first = _random(batch, WIDTH)
    expected = first
    for up, down in _weights():
        part = (expected @ up @ down).float().cpu()
        dist.all_reduce(part)
        expected = part.to(first)
    alone, _ = _capture_token(first, None)
    repeats = max(1, int(5 * seconds * 1e6 / _micros(alone, 10)))
    say(RANK, "note", f"At batch {batch} a token alone takes {_micros(alone, repeats):.0f} µs.")
    captured = cache(lambda backend: _capture_token(first, groups[backend]))

    def sample(backend: str) -> float:
        replay, output = captured(backend)
        added = _micros(replay, repeats) - _micros(alone, repeats)
        error = (output.float() - expected.float()).norm() / expected.float().norm()
        return added if error < 0.1 else math.nan

    torch_job.take_turns(cell, list(groups), rounds, sample)


def _fsdp_wide(cell: str, groups: dict[str, Any], rounds: int, seconds: float) -> None:
    norms: list[float] = []  # Every backend must give the first one's gradient.

    @cache
    def stepper(backend: str) -> Callable[[], torch.Tensor]:
        torch.manual_seed(0)
        layers = [torch.nn.Linear(WIDE, WIDE, device="cuda") for _ in range(WIDE_LAYERS)]
        model, mesh = torch.nn.Sequential(*layers), DeviceMesh.from_group(groups[backend], "cuda")
        for module in (*layers, model):
            fully_shard(module, mesh=mesh)
        torch.manual_seed(1 + RANK)
        rows = torch.randn(WIDE_ROWS, WIDE, device="cuda")

        def step() -> torch.Tensor:
            model.zero_grad()
            model(rows).square().sum().backward()
            gradient: Any = layers[0].weight.grad
            shard: torch.Tensor = gradient.to_local()
            return shard

        return step

    def sample(backend: str) -> float:
        step = stepper(backend)
        norms.append(step().norm().item())
        micros = _micros(step, max(1, int(10 * seconds * 1e6 / _micros(step, 1))))
        return micros if math.isclose(norms[-1], norms[0], rel_tol=1e-3) else math.nan

    torch_job.take_turns(cell, list(groups), rounds, sample)


def main() -> None:
    job = torch_job.start()
    dist.init_process_group("gloo", f"file://{job.store}", rank=RANK, world_size=RANKS)
    groups = {backend: dist.new_group(backend=backend) for backend in job.backends}
    for cell in job.cells:
        (_decode if cell.startswith("decode") else _fsdp_wide)(
            cell, groups, job.rounds, job.seconds
        )
    dist.all_reduce(torch.zeros(1))  # No rank leaves while another still needs it.
    torch_job.leave()


if __name__ == "__main__":
    main()
