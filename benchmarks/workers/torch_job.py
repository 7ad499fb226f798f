"""What the workers that use torch.distributed share: arguments, set-up and taking turns."""

from __future__ import annotations

import argparse
import ctypes
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import torch
from measure import say

from gompi._autoload import register

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
_SHARING_NCCL = 23000  # the first version that lets ranks share a GPU


def start() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device")
    parser.add_argument("--store")
    parser.add_argument("--backends", type=lambda text: text.split(","))
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("cells", nargs="+")
    arguments = parser.parse_args()
    register()  # for a checkout that is on the path but not installed
    say(RANK, "note", f"torch is version {torch.__version__}.")
    if arguments.device == "cuda":
        os.environ["LOCAL_RANK"] = "0"  # all ranks share the first GPU
        torch.cuda.set_device(0)
        if "nccl" in arguments.backends:
            _let_nccl_share_the_gpu()
    return arguments


def _nccl_version() -> int:
    """That of the library in this process, which need not be the one torch was built with."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    paths = [line.split(maxsplit=5)[5] for line in maps if "/libnccl.so" in line]
    version = ctypes.c_int()
    for library in (None, *paths[:1]):  # a preloaded one comes first
        if ask := getattr(ctypes.CDLL(library), "ncclGetVersion", None):
            ask(ctypes.byref(version))
            return version.value
    major, minor, patch = torch.cuda.nccl.version()[:3]  # type: ignore[no-untyped-call]
    return int(major * 10000 + minor * 100 + patch)


def _let_nccl_share_the_gpu() -> None:
    version = _nccl_version()
    if version >= _SHARING_NCCL:
        os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
        mode = "with NCCL_MULTI_RANK_GPU_ENABLE=1"
        if host := os.environ.get("GOMPI_HOST_ID"):
            os.environ["NCCL_HOSTID"] = host
            mode += ", and over sockets on loopback between the hosts"
    else:
        os.environ["NCCL_HOSTID"] = f"host{RANK}"
        mode = "over sockets on loopback, with an NCCL_HOSTID for each rank"
    name = f"{version // 10000}.{version // 100 % 100}.{version % 100}"
    say(RANK, "note", f"NCCL is version {name}, {mode}.")


def take_turns(cell: str, backends: list[str], rounds: int, sample: Callable[[str], float]) -> None:
    """Samples the backends in turn. A peer that refuses the cell is left out of it."""
    for _ in range(rounds):
        for backend in list(backends):
            try:
                say(RANK, "sample", backend, cell, sample(backend))
            except (RuntimeError, ValueError) as error:
                if backend == "gompi":
                    raise
                why = str(error).strip().partition("\n")[0][:200]
                say(RANK, "note", f"{backend} failed in {cell.partition(':')[0]}: {why}")
                backends = [other for other in backends if other != backend]
        backends = backends[1:] + backends[:1]


def leave() -> NoReturn:
    """Skips the interpreter's shutdown, which takes seconds with torch and can hang in NCCL."""
    sys.stdout.flush()
    os._exit(0)
