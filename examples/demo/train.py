"""Trains a small transformer with data parallelism, on the GPU if there is one.

    python examples/demo/train.py                          # starts two ranks itself
    torchrun --nproc-per-node 4 examples/demo/train.py

Nothing here is specific to gompi but the name of the backend.
"""

import argparse
import hashlib
import json
import os
import socket
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from model import BATCH, LEARNING_RATE, Transformer, global_batch, load_text, loss_on, new_model
from torch import nn

WARM_UP_STEPS = 5  # left out of the speed
REPORT_EVERY = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--backend", default="gompi", help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    parser.add_argument("--ranks", type=int, default=2, help="to start, if no launcher has")
    parser.add_argument("--fsdp", action="store_true", help="shard with FSDP2 in place of DDP")
    parser.add_argument("--result", type=Path, help="write the losses and the speed here, as JSON")
    arguments = parser.parse_args()
    arguments.ranks = int(os.environ.get("WORLD_SIZE", arguments.ranks))
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if arguments.ranks < 1 or BATCH % arguments.ranks:
        parser.error(f"the number of ranks must divide the batch of {BATCH}")
    return arguments


def choose_device(kind: str | None) -> torch.device:
    if kind == "cpu" or (kind is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SystemExit("there is no GPU; use --device cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", os.environ["RANK"]))
    device = torch.device("cuda", local_rank % torch.cuda.device_count())  # ranks may share one
    torch.cuda.set_device(device)
    return device


def distribute(model: Transformer, device: torch.device, fsdp: bool) -> nn.Module:
    if not fsdp:
        return nn.parallel.DistributedDataParallel(model)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    return model


def fingerprint(model: nn.Module, fsdp: bool) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        whole = parameter.full_tensor() if fsdp else parameter
        digest.update(bytes(whole.detach().cpu().flatten().view(torch.uint8).tolist()))
    return digest.hexdigest()


def train(arguments: argparse.Namespace) -> None:
    device = choose_device(arguments.device)
    dist.init_process_group(backend=arguments.backend)
    rank, size, steps = dist.get_rank(), dist.get_world_size(), arguments.steps
    say = print if rank == 0 else lambda *_, **__: None

    text = load_text()
    model = distribute(new_model().to(device), device, arguments.fsdp)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    method = "FSDP2" if arguments.fsdp else "DDP"
    weights = sum(parameter.numel() for parameter in model.parameters())
    say(f"{method} over {arguments.backend}, {size} ranks on {device.type}")
    say(f"{weights:,} weights learn from {len(text):,} characters of Python's manual", flush=True)

    losses = torch.zeros(steps, device=device)
    first_timed, reported = min(WARM_UP_STEPS, steps - 1), 0
    for step in range(steps):
        if step == first_timed:
            losses.sum().item()  # waits for the device
            began = time.perf_counter()
        passages = global_batch(text, step).chunk(size)[rank].to(device, non_blocking=True)
        loss = loss_on(model, passages)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses[step] = loss.detach() / size
        done = step + 1
        if done % REPORT_EVERY == 0 or done == steps:
            dist.all_reduce(losses[reported:done])
            latest, reported = losses[step].item(), done
            speed = (done - first_timed) / (time.perf_counter() - began)
            say(f"step {done:4}/{steps}  loss {latest:.3f}  {speed:6.1f} steps/s", flush=True)

    fingerprints = [""] * size
    dist.all_gather_object(fingerprints, fingerprint(model, arguments.fsdp))
    dist.destroy_process_group()
    if arguments.result and rank == 0:
        result = {
            "backend": arguments.backend,
            "device": device.type,
            "method": method,
            "ranks": size,
            "steps_per_second": speed,
            "losses": losses.tolist(),
            "fingerprints": fingerprints,
        }
        arguments.result.write_text(json.dumps(result) + "\n")
    if len(set(fingerprints)) > 1:
        raise SystemExit("the ranks ended with different weights")
    say(f"all {size} ranks ended with identical weights")


def be_rank(rank: int, port: int, arguments: argparse.Namespace) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(arguments.ranks))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # as torchrun has it
    train(arguments)


def main() -> None:
    arguments = parse_arguments()
    if "RANK" in os.environ:
        train(arguments)
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Forking spares each rank the import of torch, and is safe as CUDA has not been used yet.
    torch.multiprocessing.start_processes(
        be_rank, (port, arguments), nprocs=arguments.ranks, start_method="fork"
    )


if __name__ == "__main__":
    main()
