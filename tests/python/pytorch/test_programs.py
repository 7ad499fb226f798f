"""Whole programs under their launchers: the demo, the examples and the manual's."""

import functools
import importlib.util
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from ranks import ROOT, Job, free_port, run_command

DEMO = ROOT / "examples/demo/train.py"
STEPS = 12
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def launch(command, **options):
    """Runs a program that starts its own ranks."""
    unranked = ["env", "-u", "RANK", "-u", "WORLD_SIZE", "-u", "LOCAL_WORLD_SIZE"]
    return run_command([*unranked, *command], 1, **options)[0]


@functools.cache
def losses_of_one_process():
    spec = importlib.util.spec_from_file_location("demo_model", DEMO.with_name("model.py"))
    demo = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(demo)
    text, model, losses = demo.load_text(), demo.new_model(), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=demo.LEARNING_RATE)
    for step in range(STEPS):
        loss = demo.loss_on(model, demo.global_batch(text, step))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def check_demo_result(path, **expected):
    result = json.loads(path.read_text())
    assert result.items() >= {"backend": "gompi", "ranks": 2, **expected}.items()
    assert result["losses"] == pytest.approx(losses_of_one_process(), abs=1e-3)
    assert result["losses"][-1] < result["losses"][0] - 1
    assert result["fingerprints"][0] == result["fingerprints"][1]
    assert result["steps_per_second"] > 0


@pytest.mark.parametrize("method", ["DDP", "FSDP2"])
def test_demo_matches_one_process(device, method, tmp_path):
    flags = ["--steps", STEPS, "--device", device, "--result", tmp_path / "result.json"]
    output = launch([sys.executable, DEMO, *flags, *(["--fsdp"] if method == "FSDP2" else [])])
    assert re.search(rf"step +{STEPS}/{STEPS} +loss", output)
    check_demo_result(tmp_path / "result.json", device=device, method=method)


# Runs its arguments twice, as nodes 0 and 1, in network namespaces joined by a veth pair.
TWO_NODES = """
set -e
unshare --net sleep 600 &
other=$!
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
ip link add near type veth peer name far netns $other
up='ip link set lo up; ip address add $1/24 dev $0; ip link set $0 up'
sh -ec "$up" near 10.77.0.1
nsenter --net=/proc/$other/ns/net sh -ec "$up" far 10.77.0.2
PET_NODE_RANK=1 nsenter --net=/proc/$other/ns/net "$@" &
PET_NODE_RANK=0 "$@"
wait $!
awk '/near:/ { print "received", $2 }' /proc/net/dev
"""


def on_two_nodes(command):
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    return [*unshare, "sh", "-c", TWO_NODES, "two-nodes", *command]


def test_demo_trains_across_two_network_namespaces(tmp_path):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("needs unshare, nsenter and ip")
    with Job(on_two_nodes(["true"]), 1) as probe:
        if probe.processes[0].wait(30):
            pytest.skip(f"cannot make network namespaces: {probe.output(0)}")
    nodes = ["--nnodes", 2, "--master-addr", "10.77.0.1", "--master-port", 29500]
    flags = ["--steps", STEPS, "--device", "cpu", "--result", tmp_path / "result.json"]
    output = launch(on_two_nodes([*TORCHRUN, *nodes, DEMO, *flags]))
    check_demo_result(tmp_path / "result.json")
    assert int(re.search(r"received (\d+)", output)[1]) > STEPS * 1_000_000  # the gradients


def test_torchrun_restarts_past_a_stale_ticket():
    flags = ["--nproc-per-node", 2, "--max-restarts", 1, "--master-port", free_port()]
    output = launch([*TORCHRUN, *flags, Path(__file__).with_name("restarted.py")])
    assert output.count("has finished its second attempt") == 2


def test_ddp_example():
    outputs = run_command([sys.executable, ROOT / "examples/pytorch/ddp.py"], 2)
    assert all("y = 3.00 x + 2.00" in output for output in outputs)


def test_fsdp2_example():
    output, _ = run_command([sys.executable, ROOT / "examples/pytorch/fsdp2.py"], 2)
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 10


def test_examples_of_the_page_for_gloo_and_nccl_users(tmp_path):
    page = (ROOT / "docs/from-gloo-nccl.md").read_text()
    blocks = re.findall(r"```python ?(\w*)\n(.*?)```", page, re.DOTALL)
    runnable = [code for needs, code in blocks if not needs or importlib.util.find_spec(needs)]
    command = ["env", "-C", tmp_path, sys.executable, "-c", "".join(runnable)]
    assert all("refused:" in output for output in run_command(command, 2))
    assert (tmp_path / "checkpoint/.metadata").exists()
