"""Unmodified programs give Gloo's results under `gompi as gloo`. See `make test-frameworks`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import ROOT, free_port

PROGRAMS = Path(__file__).with_name("programs.py")
AS_GLOO = ["gompi", "as", "gloo", "--"]
BANNER = "gompi: standing in for Gloo"


def torchrun(ranks=2):
    flags = f"--nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {free_port()}"
    return [sys.executable, "-m", "torch.distributed.run", *flags.split()]


def accelerate_launch():
    # Without an MPI launcher, Accelerate starts several CPU ranks only through this flag.
    flags = "--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port"
    return [sys.executable, "-m", "accelerate.commands.launch", *flags.split(), str(free_port())]


def by_itself():
    return [sys.executable]


def run(command):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    env["OMP_NUM_THREADS"] = "1"
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("program", "launcher"),
    [
        ("trainer", torchrun),
        ("accelerate", accelerate_launch),
        ("lightning_ddp", by_itself),
        ("lightning_spawn", by_itself),
        ("background_checkpoint", torchrun),
    ],
)
def test_training(program, launcher, tmp_path):
    results = []
    for name, prefix in (("gloo", []), ("gompi", AS_GLOO)):
        (path := tmp_path / name / "result.json").parent.mkdir()
        done = run([*prefix, *launcher(), PROGRAMS, program, path])
        results.append(result := json.loads(path.read_text()))
        assert result["ranks"] == 2
        assert done.stderr.count(BANNER) == result["group"].startswith("gompi.") == bool(prefix)
    assert results[0]["values"] == results[1]["values"]


def test_generation_under_tensor_parallelism():
    example = [ROOT / "examples/pytorch/generate.py", "--tokens", "12"]
    plain, standing_in = (run([*prefix, *torchrun(3), *example]) for prefix in ([], AS_GLOO))
    assert BANNER in standing_in.stderr
    text = plain.stdout.rpartition("\n\n")[0]
    assert len(text.split()) > 8 and standing_in.stdout.rpartition("\n\n")[0] == text
