"""DDP on a model whose 32 MiB of gradients take far longer to send than to compute."""

from __future__ import annotations

import math
import time
from typing import Any

import torch
import torch.distributed as dist
import torch_job
from torch_job import RANK, RANKS

WIDTH, LAYERS, BATCH = 1024, 8, 4
WARM_UP_STEPS, STEPS = 3, 5


def _train(group: Any) -> tuple[float, float]:
    """The microseconds of a step, and the last loss."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    model = torch.nn.parallel.DistributedDataParallel(
        layers, process_group=group, gradient_as_bucket_view=True
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(RANK))
    for step in range(WARM_UP_STEPS + STEPS):
        if step == WARM_UP_STEPS:
            dist.barrier(group)
            began = time.perf_counter()
        optimizer.zero_grad(set_to_none=False)
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
    dist.barrier(group)
    return (time.perf_counter() - began) * 1e6 / STEPS, loss.item()


def main() -> None:
    job = torch_job.start()
    dist.init_process_group("gloo", f"file://{job.store}", rank=RANK, world_size=RANKS)
    groups = {backend: dist.new_group(backend=backend) for backend in job.backends}
    losses: list[float] = []

    def sample(backend: str) -> float:
        micros, loss = _train(groups[backend])
        losses.append(loss)
        return micros if math.isclose(loss, losses[0], rel_tol=1e-4) else math.nan

    torch_job.take_turns(job.cells[0], job.backends, job.rounds, sample)
    dist.destroy_process_group()
    torch_job.leave()


if __name__ == "__main__":
    main()
