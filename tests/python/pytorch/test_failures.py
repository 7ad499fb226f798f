"""Mismatches, deaths, timeouts, aborts, signals, forks and restarts, as torch's users meet them."""

import contextlib
import gc
import multiprocessing
import os
import signal
import time
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import data, finish, init, me, on_gpu, on_ranks, same, total, warm_up
from pytorch.training import batch, network
from ranks import await_mark, interrupt, mark, once_inside
from torch.distributed.distributed_c10d import SHRINK_ABORT, _abort_process_group
from torch.nn.parallel import DistributedDataParallel

import gompi
from gompi import _core
from gompi._errors import StaleTicketError
from gompi._torch.compat import BACKEND_IS_SUBCLASSABLE

pytestmark = pytest.mark.every_torch


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def all_reduce_to_the_end(tensor, group=None, async_op=False):
    """On a device, a failure comes after the enqueue and is raised by the next call."""
    finish(dist.all_reduce(tensor, group=group, async_op=async_op))
    if tensor.is_cuda:
        dist.barrier(group)


def destroy_after(failure, device, group=None):
    """A failure that struck a call on a stream is raised once more."""
    with contextlib.suppress(*[failure] if device == "cuda" else []):
        dist.destroy_process_group(group)


@pytest.mark.parametrize("difference", ["length", "dtype"])
@on_ranks(2)
def test_mismatch_shows_both_calls(device, difference):
    rank, _ = me()
    group = dist.new_group()
    if difference == "length":
        tensor, words = torch.ones([7, 900_000][rank]), ["7", "900,?000"]
    else:
        tensor = torch.ones(8, dtype=[torch.float16, torch.bfloat16][rank])
        words = [r"\bfloat16", "bfloat16"]
    with pytest.raises(gompi.MismatchError) as raised:
        all_reduce_to_the_end(tensor.to(device), group, async_op=bool(rank))
    for word in words:
        raised.match(word)
    destroy_after(raised.type, device, group)


@pytest.mark.parametrize("how", ["all_to_all", "send"])
@on_ranks(2)
def test_types_that_are_only_moved_are_told_apart(device, how):
    rank, _ = me()
    group, dtypes = dist.new_group(), [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
    tensor = torch.zeros(8, dtype=torch.uint8, device=device).view(dtypes[rank])
    with pytest.raises(gompi.ArgumentError, match="one dtype"):
        group.alltoall_base(tensor.clone().view(dtypes[1 - rank]), tensor, [], [])
    with pytest.raises(gompi.MismatchError, match="8 bytes of float8_e5m2fnuz") as raised:
        if how == "send":
            (dist.recv if rank else dist.send)(tensor, 1 - rank, group)
        else:
            dist.all_to_all_single(tensor.clone(), tensor, group=group)
        tensor.view(torch.uint8).cpu()
        dist.barrier(group)
    destroy_after(raised.type, device, group)


@on_ranks(3)
def test_a_subgroups_failure_gives_the_global_ranks():
    rank, _ = me()
    group = dist.new_group([1, 2])
    if rank > 0:
        with pytest.raises(gompi.MismatchError, match=r"are ranks \[1 2\] of the job"):
            dist.all_reduce(torch.ones(rank), group=group)
        dist.destroy_process_group(group)


@pytest.mark.parametrize("how", ["blocking", "wait", "future"])
@on_ranks(2, fresh=True, killed=[1])
def test_killed_rank_is_named(device, how):
    rank, _ = init()
    tensor = data(rank, 1000, device=device)
    warm_up(tensor)
    if rank == 1:
        time.sleep(0.2)
        die()
    with pytest.raises(RuntimeError, match="rank 1"):
        if how == "future":
            dist.all_reduce(tensor, async_op=True).get_future().wait()
            assert device == "cuda"
        all_reduce_to_the_end(tensor, async_op=how == "wait")
    tensor.sum().item()  # no stream is left parked
    destroy_after(gompi.PeerLostError, device)


@on_gpu
@pytest.mark.parametrize("teller", ["work", "destroy"])
@on_ranks(2, fresh=True, killed=[1])
def test_failure_after_the_enqueue_is_raised(device, teller):
    rank, _ = init()
    tensor = data(rank, 1000, device=device)
    warm_up(tensor)
    if rank == 1:
        await_mark("enqueued")
        die()
    work = dist.all_reduce(tensor, async_op=True)
    mark("enqueued")
    torch.cuda.synchronize()
    with pytest.raises(gompi.PeerLostError, match="rank 1"):
        work.wait() if teller == "work" else dist.destroy_process_group()


@on_ranks(2, fresh=True, killed=[1])
def test_destroy_raises_what_nothing_else_has_and_still_ends_every_group():
    rank, _ = init()
    groups = [dist.new_group() for _ in range(3)]
    if rank == 1:
        await_mark("started")
        die()
    for group in groups:
        dist.all_reduce(torch.ones(9), group=group, async_op=True)
    mark("started")
    with pytest.raises(gompi.PeerLostError, match="rank 1"):
        dist.destroy_process_group()
    assert not dist.is_initialized()


@on_ranks(2, fresh=True, killed=[1])
def test_ddp_raises_when_a_rank_dies():
    rank, _ = init()
    model = DistributedDataParallel(network("cpu"))
    loss = model(batch(0, "cpu")).sum()
    if rank == 1:
        time.sleep(0.2)
        die()
    with pytest.raises(RuntimeError, match="rank 1"):
        loss.backward()


@on_ranks(2)
def test_timeout_names_the_rank_that_never_arrived(device):
    rank, _ = me()
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=4))
    tensor = data(rank, 10, device=device)
    warm_up(tensor, group)
    if rank == 0:
        with pytest.raises(TimeoutError, match="rank 1"):
            all_reduce_to_the_end(tensor, group)
    dist.barrier()
    _abort_process_group(group)


@on_ranks(2, fresh=True)
def test_init_names_the_rank_that_never_arrived(tmp_path):
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(tmp_path / f"store-{rank}"), 2)
    with pytest.raises(TimeoutError, match=f"rank {1 - rank}"):
        init(seconds=3, store=store, rank=rank, world_size=2)


@on_ranks(1, fresh=True)
def test_a_ticket_that_lapses_before_its_maker_joins_is_a_timeout():
    lapsed = mock.patch.object(_core, "init", side_effect=StaleTicketError)
    with lapsed, pytest.raises(gompi.TimedOutError, match="raise the timeout"):
        init(seconds=0.01, store=dist.HashStore(), rank=0, world_size=2)


@on_ranks(2, fresh=True)
def test_a_ticket_that_nobody_answered_is_tried_again():
    silences = [StaleTicketError("rank 0 is stopped")] * int(os.environ["RANK"])

    def init_after_silence(real=_core.init, **options):
        if silences:
            raise silences.pop()
        return real(**options)

    with mock.patch.object(_core, "init", init_after_silence):
        init()
    assert not silences
    dist.barrier()


@pytest.mark.parametrize("how", ["abort", "interrupt", "wait with a timeout"])
@on_ranks(2)
def test_wait_for_an_absent_peer_can_be_ended(device, how):
    rank, _ = me()
    group = dist.new_group()
    tensor = data(rank, 10, device=device)
    warm_up(tensor, group)
    dist.barrier()
    if rank == 0 and how == "abort":
        once_inside("wait", group.abort)
        with pytest.raises(gompi.AbortedError):
            all_reduce_to_the_end(tensor, group)
    elif rank == 0 and how == "interrupt":
        interrupt(lambda: all_reduce_to_the_end(tensor, group))
    elif rank == 0:
        with pytest.raises(TimeoutError, match=r"(?s)0\.2 s.*rank 1 never arrived"):
            dist.all_reduce(tensor, group=group, async_op=True).wait(timedelta(seconds=0.2))
    tensor.sum().item()  # no stream is left parked
    dist.barrier()
    # Before rank 1 hears, it may finish the one call to which rank 0 did its part.
    with pytest.raises(gompi.Error):
        for _ in range(2):
            all_reduce_to_the_end(tensor, group)
    _abort_process_group(group)


@on_ranks(2, fresh=True)
def test_ctrl_c_ends_a_backward_pass_that_waits_for_a_peer():
    rank, _ = init()
    model = DistributedDataParallel(network("cpu"))
    loss = model(batch(0, "cpu")).sum()
    mark(rank)
    await_mark(1 - rank)  # or the abort could reach rank 1 in DDP's constructor
    if rank == 0:
        interrupt(loss.backward, inside="drain")
        mark("interrupted")
    await_mark("interrupted")


@on_ranks(2, fresh=True)
def test_ctrl_c_ends_init(tmp_path):
    rank = int(os.environ["RANK"])
    store = dist.FileStore(str(tmp_path / f"store-{rank}"), 2)
    inside = "_ticket_in_store" if rank else "wait"
    interrupt(lambda: init(store=store, rank=rank, world_size=2), inside)


@on_ranks(2, fresh=True)
def test_abort_of_all_groups_and_a_new_start(tmp_path):
    rank = int(os.environ["RANK"])
    options = {"store": dist.FileStore(str(tmp_path / "store"), 2), "rank": rank, "world_size": 2}
    init(**options)
    dist.barrier(dist.new_group())
    mark(rank)
    await_mark(1 - rank)
    _abort_process_group()
    init(**options)
    same(
        dist.group.WORLD.allreduce(data(rank, 5, device="cpu")).result(),
        [total(2, 5, device="cpu")],
    )


class Refusals(torch.utils.data.Dataset):
    """Whether a collective is refused in the process that loads the item."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        with contextlib.suppress(gompi.ForkedError):
            dist.all_reduce(torch.ones(1))
            return False
        return True


@on_ranks(2)
def test_forked_data_loader_workers_are_harmless(device):
    rank, size = me()
    works = [dist.all_reduce(data(rank, 9, device=device), async_op=True)]
    works[0].get_future()
    loader = torch.utils.data.DataLoader(Refusals(), num_workers=2, multiprocessing_context="fork")
    for refused in loader:
        assert refused.item()
        works.append(dist.all_reduce(data(rank, 9, device=device), async_op=True))
    same([work.result()[0] for work in works], [total(size, 9, device=device)] * 7)


@on_ranks(2, fresh=True)
def test_forked_child_may_collect_and_drop_its_parents_works(device):
    rank, size = init()
    gc.disable()
    kept = [dist.all_reduce(data(rank, 9, device=device), async_op=True)]
    garbage = [dist.all_reduce(data(rank, 9, device=device), async_op=True)]
    garbage[0].get_future().wait()
    garbage.append(garbage)
    del garbage

    def tidy_up():
        gc.collect()
        kept.clear()

    child = multiprocessing.get_context("fork").Process(target=tidy_up)
    child.start()
    child.join()
    assert child.exitcode == 0
    same(kept[0].result()[0], total(size, 9, device=device))
    dist.destroy_process_group()


@pytest.mark.skipif(not BACKEND_IS_SUBCLASSABLE, reason="this torch shrinks only NCCL")
@on_ranks(3, fresh=True, killed=[0])
def test_survivors_shrink_when_rank_0_has_died(device, tmp_path):
    rank, store = int(os.environ["RANK"]), dist.FileStore(str(tmp_path / "store"), 3)
    bound = torch.device(device, torch.cuda.current_device()) if device == "cuda" else None
    init(store=store, rank=rank, world_size=3, device_id=bound)
    mark(rank)
    if rank == 0:
        await_mark(1)
        await_mark(2)
        die()
    with pytest.raises(gompi.PeerLostError, match="rank 0"):
        all_reduce_to_the_end(torch.ones(1, device=device))
    dist.shrink_group([0], shrink_flags=SHRINK_ABORT)
    assert me() == (rank - 1, 2)
    tensor = data(rank - 1, 50, device=device)
    dist.all_reduce(tensor)
    same(tensor, total(2, 50, device=device))
    dist.destroy_process_group()
