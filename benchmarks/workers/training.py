"""The end-to-end worker. It runs the demo's own training loop under each backend in turn."""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import math
import os
import socket
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch_job
from torch_job import RANK

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples/demo"))
demo = importlib.import_module("train")

TRIAL_STEPS = demo.WARM_UP_STEPS + 3
# A step is so much longer than a collective that its samples are this many times longer too.
STRETCH = 20


class Trainer:
    def __init__(self, job: argparse.Namespace) -> None:
        self._job, self._keys = job, itertools.count()
        self._store = dist.FileStore(job.store, -1)  # type: ignore[attr-defined]
        self._speeds: dict[tuple[bool, str], float] = {}
        self._losses: list[float] = []  # the first run's, which every other must repeat

    def _from_rank_0(self, text: str) -> str:
        key = str(next(self._keys))
        if RANK == 0:
            self._store.set(key, text)
        return self._store.get(key).decode()

    def _train(self, fsdp: bool, backend: str, steps: int) -> Any:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        os.environ["MASTER_PORT"] = self._from_rank_0(str(port))
        if backend == "gloo" and self._job.device == "cuda":
            backend = "cpu:gloo,cuda:gloo"  # given plain "gloo", a device mesh switches to NCCL
        result = Path(f"{self._job.store}.json")
        settings = {"backend": backend, "device": self._job.device, "steps": steps, "fsdp": fsdp}
        try:
            demo.train(argparse.Namespace(**settings, result=result))
        except (RuntimeError, ValueError):
            if dist.is_initialized() and backend != "gompi":
                dist.destroy_process_group()
            raise
        return json.loads(self._from_rank_0(result.read_text() if RANK == 0 else ""))

    def sample(self, fsdp: bool, backend: str) -> float:
        """The microseconds of one step."""
        if (fsdp, backend) not in self._speeds:
            self._speeds[fsdp, backend] = self._train(fsdp, backend, TRIAL_STEPS)[
                "steps_per_second"
            ]
        more = int(self._speeds[fsdp, backend] * self._job.seconds * STRETCH)
        result = self._train(fsdp, backend, TRIAL_STEPS + more)
        losses = result["losses"][:TRIAL_STEPS]
        self._losses = self._losses or losses
        agree = all(map(partial(math.isclose, rel_tol=1e-3), losses, self._losses))
        return 1e6 / result["steps_per_second"] if agree and losses[-1] < losses[0] else math.nan


def main() -> None:
    job = torch_job.start()
    trainer = Trainer(job)
    for cell in job.cells:
        fsdp = cell.startswith("fsdp")
        # Gloo crashes under FSDP2 on CUDA tensors.
        backends = [b for b in job.backends if (b, fsdp, job.device) != ("gloo", True, "cuda")]
        torch_job.take_turns(cell, backends, job.rounds, partial(trainer.sample, fsdp))
    torch_job.leave()


if __name__ == "__main__":
    main()
