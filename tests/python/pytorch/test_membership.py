"""Groups whose members change: torch's reconfigure interface, the constructor, and torchft."""

import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import init, on_ranks

import gompi
from gompi.torch import ProcessGroup


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def sum_of_ranks(device, group=None):
    tensor = torch.arange(5, device=device) * 10 ** int(os.environ["RANK"])
    dist.all_reduce(tensor, group=group)
    assert tensor.tolist() == [i * int(tensor[1]) for i in range(5)]
    return int(tensor[1])


def own_store():
    rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
    return rank, dist.TCPStore("127.0.0.1", port, None, rank == 0)


@pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="torch cannot reconfigure")
@on_ranks(4, fresh=True, killed=[1])
def test_reconfigure_drops_one_rank_and_takes_in_another(device):
    rank, store = own_store()
    dist.init_process_group(
        "gompi", store=store, rank=rank % 3, world_size=3, enable_reconfigure=True
    )
    assert dist._supports_reconfigure()
    with pytest.raises(gompi.AbortedError, match="no peers until it is reconfigured"):
        dist.barrier()
    store.set(f"handle{rank}", dist._get_reconfigure_handle())
    handles = [store.get(f"handle{peer}").decode() for peer in range(4)]
    with pytest.raises(gompi.ArgumentError, match="this rank's own"):
        dist._reconfigure(1, [handles[rank - 1]])
    if rank < 3:
        dist._reconfigure(1, set(handles[:3])).wait()
        assert (dist.get_rank(), sum_of_ranks(device)) == (rank, 111)
        if rank == 1:
            die()
        with pytest.raises(gompi.PeerLostError):
            dist.barrier()
        dist._reconfigure(2, [handles[2], handles[0]], timeout=timedelta(seconds=30)).wait()
        assert (dist.get_rank(), dist.get_world_size()) == ([2, 0].index(rank), 2)
        assert sum_of_ranks(device) == 101
    dist._reconfigure(3, [handles[3], handles[0], handles[2]]).wait()
    assert (dist.get_rank(), sum_of_ranks(device)) == ([3, 0, 2].index(rank), 1101)
    dist.destroy_process_group()


@pytest.mark.every_torch
@on_ranks(2, fresh=True)
def test_a_group_made_directly_leaves_nothing_behind():
    rank, store = own_store()
    kept, held = [], []
    for number in range(12):
        group = ProcessGroup(dist.PrefixStore(str(number), store), rank, 2, timedelta(seconds=30))
        tensor = torch.arange(4) + rank
        group.allreduce([tensor]).get_future().wait()
        assert tensor.tolist() == [1, 3, 5, 7]
        group.shutdown()
        kept.append(group)
        held.append([len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")])
    # Go keeps a few idle threads, and rank 0's store has the other rank's connection.
    assert held[-1][0] <= held[1][0] + 2
    assert held[-1][1] < held[1][1] + 10
    store.set(f"done{rank}", "")
    if rank == 0:
        store.wait(["done1"])


@pytest.mark.every_torch
@on_ranks(4, fresh=True, killed=[1])
def test_a_death_just_before_a_group_is_made_is_found_promptly():
    init()
    dist.barrier()
    if dist.get_rank() == 1:
        die()
    began, minute = time.monotonic(), timedelta(minutes=1)
    for ranks in [0, 1, 2, 3], [1, 2, 3]:
        with (
            pytest.raises(gompi.PeerLostError, match=r"rank 1 \(pid")
            if dist.get_rank() in ranks
            else nullcontext()
        ):
            dist.new_group(ranks, timeout=minute)
    with pytest.raises(gompi.PeerLostError, match=r"rank 1 \(pid"):
        dist.group.WORLD.split_group([0, 1, 2, 3], minute)
    assert time.monotonic() - began < 30
    assert sum_of_ranks("cpu", dist.new_group([0, 2, 3])) == 1101


@pytest.mark.skipif(not find_spec("torchft"), reason="torchft is not installed")
def test_torchft_heals_a_replica_that_was_killed():
    # torchft's servers listen on every address, so they get a network of their own.
    isolate = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec"]
    script = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; exec "$@"'
    if subprocess.run([*isolate, script, "sh", "true"]).returncode:
        pytest.skip("cannot make a network namespace here")
    program = [sys.executable, Path(__file__).with_name("replicas.py")]
    subprocess.run([*isolate, script, "sh", *program], check=True, timeout=180)
