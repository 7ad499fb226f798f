"""Making, mixing and ending groups."""

import gc
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import all_gather_single, data, init, me, on_gpu, on_ranks, same, total
from ranks import await_mark, mark, once_inside
from torch import nn

import gompi
from gompi._torch.compat import BACKEND_IS_SUBCLASSABLE

pytestmark = pytest.mark.every_torch

routes_devices = pytest.mark.skipif(
    not BACKEND_IS_SUBCLASSABLE, reason="this torch cannot route one device to a Python backend"
)


def check_sum(device, ranks, group=None):
    tensor = data(dist.get_rank(), 33, device=device)
    dist.all_reduce(tensor, group=group)
    same(tensor, sum(data(rank, 33, device=device) for rank in ranks))


def bound(device):
    return torch.device("cuda", torch.cuda.current_device()) if device == "cuda" else None


def test_importing_torch_registers_the_name_and_loads_nothing():
    program = (
        "import sys, torch.distributed as dist\n"
        "assert 'gompi' in dist.Backend.backend_list\n"
        "assert 'gompi._torch' not in sys.modules\n"
        "assert 'libgompi' not in open('/proc/self/maps').read()\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@on_ranks(3)
def test_new_groups_that_overlap_or_have_one_rank(device):
    rank, _ = me()
    memberships = ([0, 1], [1, 2], [2])
    groups = [dist.new_group(ranks, group_desc="part") for ranks in memberships]
    for ranks, group in zip(memberships, groups, strict=True):
        if rank in ranks:
            assert (dist.get_backend(group), group.group_desc) == ("gompi", "part")
            check_sum(device, ranks, group)
            tensor = data(rank, 4, device=device)
            dist.broadcast(tensor, ranks[-1], group)
            same(tensor, data(ranks[-1], 4, device=device))
            dist.destroy_process_group(group)


def allow_splits_on_cpu():
    if not BACKEND_IS_SUBCLASSABLE:
        dist.group.WORLD.bound_device_id = torch.device("cpu", 0)


@on_ranks(4, fresh=True)
def test_device_id_and_split_group(device):
    rank, _ = init(device_id=bound(device))
    assert dist.group.WORLD.bound_device_id == bound(device)
    if device == "cpu":
        allow_splits_on_cpu()
    for _ in range(2):
        half = dist.split_group(split_ranks=[[0, 2], [1, 3]])
        check_sum(device, [rank % 2, rank % 2 + 2], half)
    alone = dist.split_group(half, [[1]], timeout=timedelta(seconds=30))
    if rank >= 2:
        check_sum(device, [rank], alone)
    else:
        assert not isinstance(alone, dist.ProcessGroup)
    if device == "cuda":
        check_sum(
            device, [rank % 2, rank % 2 + 2], dist.init_device_mesh(device, (2, 2)).get_group(0)
        )
        dist.new_group([0], backend="nccl", use_local_synchronization=True)
    dist.destroy_process_group()


def rank_0_leaves_with_the_store():
    if dist.get_rank() == 0:
        dist.destroy_process_group()
        gc.collect()
        mark("left")
        return True
    await_mark("left")
    return False


@on_ranks(3, fresh=True)
def test_splits_go_on_after_rank_0_has_finished():
    rank, _ = init()
    allow_splits_on_cpu()
    if rank == 0:
        dist.split_group(split_ranks=[[1, 2]])
    if rank_0_leaves_with_the_store():
        return
    pair = dist.split_group(split_ranks=[[1, 2]])
    check_sum("cpu", [1, 2], dist.split_group(pair, [[0, 1]]))
    check_sum("cpu", [rank], dist.split_group(pair, [[0], [1]]))
    dist.destroy_process_group()


@on_ranks(3, fresh=True)
def test_new_group_says_when_the_store_has_gone():
    rank, _ = init()
    if rank_0_leaves_with_the_store():
        return
    check_sum("cpu", [rank], dist.new_group([rank], use_local_synchronization=True))
    with pytest.raises(gompi.PeerLostError, match=f"rank {rank} .* store .* dist.barrier"):
        dist.new_group([1, 2])


@on_ranks(2, fresh=True)
def test_split_names_the_rank_that_never_arrived():
    rank, _ = init()
    allow_splits_on_cpu()
    for absent, seconds in ((0, 0.1), (1, 3)):  # rank 0's time includes its own start
        if rank != absent:
            with pytest.raises(gompi.TimedOutError, match=f"rank {absent}(, which)? never arrived"):
                dist.split_group(split_ranks=[[0, 1]], timeout=timedelta(seconds=seconds))
        dist.barrier()
    # Rank 1 first finds the ticket that it missed, which has lapsed.
    check_sum("cpu", [0, 1], dist.split_group(split_ranks=[[0, 1]]))
    dist.destroy_process_group()


@on_ranks(4, fresh=True)
def test_a_split_of_other_ranks_is_not_joined():
    rank, _ = init()
    allow_splits_on_cpu()
    if rank < 3:
        with pytest.raises(gompi.TimedOutError):
            members = [0, 1, 3] if rank == 1 else [0, 1, 2]
            dist.split_group(split_ranks=[members], timeout=timedelta(seconds=2))
    dist.barrier()


@on_ranks(2, fresh=True)
def test_a_split_may_take_longer_than_its_parents_timeout():
    rank, _ = init()
    allow_splits_on_cpu()
    parent = dist.split_group(split_ranks=[[0, 1]], timeout=timedelta(seconds=3))
    time.sleep(4 if rank == 0 else 0)
    check_sum("cpu", [0, 1], dist.split_group(parent, [[0, 1]]))
    check_sum("cpu", [0, 1], parent)


@on_ranks(2, fresh=True)
def test_a_split_ends_when_its_parent_is_aborted():
    rank, _ = init()
    allow_splits_on_cpu()
    if rank == 0:
        await_mark("splitting")
        dist.group.WORLD.abort()
    else:
        once_inside("_message_from_rank", lambda: mark("splitting"))
        with pytest.raises(gompi.AbortedError, match="rank 0 aborted"):
            dist.split_group(split_ranks=[[0, 1]])


@on_ranks(2, fresh=True, timeout=90)
def test_fifty_start_ups_in_a_row_leak_nothing(device, tmp_path):
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(tmp_path / "store"), 2)
    descriptors = []
    for _ in range(50):
        init(store=store, rank=rank, world_size=2)
        tensor = data(rank, 33, device=device)
        same(
            dist.all_reduce(tensor, async_op=True).get_future().wait(),
            [total(2, 33, device=device)],
        )
        dist.destroy_process_group()
        descriptors.append(len(os.listdir("/proc/self/fd")))
    assert min(descriptors[-10:]) <= max(descriptors[:10]), descriptors
    assert threading.active_count() == 1


@on_ranks(2, fresh=True)
def test_destroy_and_init_again_with_the_same_variables():
    for attempt in range(2):
        rank, _ = init()
        group, store = dist.group.WORLD, dist.distributed_c10d._get_default_store()
        check_sum("cpu", [0, 1])
        dist.destroy_process_group()
        with pytest.raises(RuntimeError, match="closed"):
            group.allreduce(torch.ones(1))
        if rank == 0:  # or rank 1 could reach the old store just before it goes
            del group, store
            mark(attempt)
        await_mark(attempt)


@on_ranks(2, fresh=True)
def test_job_on_host_memory_creates_no_cuda_context():
    init()
    check_sum("cpu", [0, 1])
    dist.barrier()
    dist.all_gather_object([None, None], "text")
    assert not torch.cuda.is_initialized()
    if torch.cuda.is_available():
        assert not torch._C._cuda_hasPrimaryContext(0)


@pytest.mark.gpu
@on_ranks(4, fresh=True)
def test_all_gather_on_the_last_device_leaves_the_others_alone():
    last = torch.cuda.device_count() - 1
    torch.cuda.set_device(last)
    rank, size = init()
    blocks = [torch.zeros(5, device="cuda") for _ in range(size)]
    dist.all_gather(blocks, data(rank, 5, device="cuda"), async_op=True).wait()
    same(blocks, [data(r, 5, device="cuda") for r in range(size)])
    assert not any(map(torch._C._cuda_hasPrimaryContext, range(last)))


@on_ranks(2)
def test_barrier_waits_for_the_last_rank(tmp_path):
    rank, _ = me()
    if rank == 1:
        time.sleep(0.2)
        (tmp_path / "arrived").touch()
    dist.barrier()
    assert (tmp_path / "arrived").exists()


@on_ranks(3)
def test_monitored_barrier_names_the_missing_rank():
    rank, _ = me()
    group = dist.new_group()
    if BACKEND_IS_SUBCLASSABLE:
        dist.monitored_barrier(group, timedelta(seconds=30))
    else:  # where the function insists on Gloo, and the method does not
        group.monitored_barrier(timedelta(seconds=30))
    if rank != 1:  # rank 2 is named too if it is slow
        with pytest.raises(RuntimeError, match=r"Ranks 1(, 2)? failed to pass monitoredBarrier"):
            group.monitored_barrier(timedelta(seconds=2), wait_all_ranks=True)
    check_sum("cpu", range(3), group)
    dist.destroy_process_group(group)


@on_ranks(2, fresh=True)
def test_one_backend_named_for_each_device(device):
    init("cpu:gompi,cuda:gompi")
    check_sum(device, [0, 1])


@on_ranks(2, fresh=True)
def test_gompi_as_a_second_group(device):
    init("gloo")
    check_sum(device, [0, 1], dist.new_group(backend="gompi"))


@pytest.mark.skipif(BACKEND_IS_SUBCLASSABLE, reason="this torch routes each device")
@pytest.mark.parametrize("backend", ["cpu:gompi,cuda:nccl", "cpu:gloo,cuda:gompi"])
@on_ranks(2, fresh=True)
def test_mixed_string_is_refused_with_the_remedy(backend, tmp_path):
    store = dist.FileStore(str(tmp_path / "store"))  # Gloo may need it after rank 0's error
    with pytest.raises(ValueError, match=r'new_group\(backend="gompi"\)'):
        init(backend, store=store, rank=int(os.environ["RANK"]), world_size=2)


@routes_devices
@pytest.mark.parametrize("backend", ["cpu:gompi,cuda:gloo", "cpu:gloo,cuda:gompi"])
@on_ranks(2, fresh=True)
def test_mixed_string_routes_each_device(device, backend):
    rank, size = init(backend)
    names = dict(pair.split(":") for pair in backend.split(","))
    backends = {kind: dist.group.WORLD._get_backend(torch.device(kind)) for kind in names}
    assert {kind: each.name() for kind, each in backends.items()} == names
    check_sum(device, [0, 1])
    ours = next(backends[kind] for kind in names if names[kind] == "gompi")
    assert ours._get_sequence_number_for_group() == (names[device] == "gompi")
    whole = torch.zeros(size * 5, device=device)
    all_gather_single(whole, data(rank, 5, device=device), async_op=True).wait()
    same(whole, torch.cat([data(r, 5, device=device) for r in range(size)]))
    check_sum(device, [0, 1], dist.new_group())
    dist.destroy_process_group()


@routes_devices
@on_ranks(2, fresh=True)
def test_mixed_group_serves_ddp_any_source_and_splits():
    rank, _ = init("cpu:gompi,cuda:gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(3, 1, bias=False))
    model(data(rank, 1, 3, device="cpu")).sum().backward()
    same(model.module.weight.grad, total(2, 1, 3, device="cpu") / 2)
    tensor = data(rank, 7, device="cpu")
    assert dist.send(tensor, 0) is None if rank else dist.recv(tensor) == 1
    same(tensor, data(1, 7, device="cpu"))
    dist.monitored_barrier(timeout=timedelta(seconds=30))
    check_sum("cpu", [rank], dist.split_group(split_ranks=[[0], [1]]))
    check_sum("cpu", [0, 1], dist.split_group(split_ranks=[[0, 1]]))
    dist.barrier()  # to split a mixed group, torch itself uses rank 0's store
    dist.destroy_process_group()


@routes_devices
@on_gpu
@on_ranks(1, fresh=True)
def test_nccl_keeps_its_device(device):
    init("cpu:gompi,cuda:nccl")
    assert "nccl" in dist.group.WORLD._get_backend(torch.device(device)).name()
    check_sum(device, [0])
    check_sum("cpu", [0])
