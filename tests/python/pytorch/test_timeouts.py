"""Changing a group's timeout, and waits that have one of their own."""

import time
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import data, init, me, on_ranks, same, total
from torch.distributed.distributed_c10d import _abort_process_group, _set_pg_timeout

import gompi
from gompi._torch.compat import BACKEND_IS_SUBCLASSABLE

pytestmark = pytest.mark.every_torch

SHORT, LONG = timedelta(seconds=0.3), timedelta(seconds=50)
LATE = 1.0


def set_timeout(timeout, group):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if hasattr(dist, "set_timeout"):
            dist.set_timeout(timeout, group)
        else:
            _set_pg_timeout(timeout, group)


def arrive_late():
    time.sleep(LATE * dist.get_rank())


def check_raising_and_lowering(group):
    rank, size = me()
    tensor = data(rank, 5, device="cpu")
    set_timeout(SHORT, group)
    set_timeout(LONG, group)
    arrive_late()
    dist.all_reduce(tensor, group=group)
    same(tensor, total(size, 5, device="cpu"))
    if rank == 0:
        set_timeout(SHORT, group)
        with pytest.raises(gompi.TimedOutError, match=r"(?s)300ms.*new_group \(timeout=") as raised:
            dist.barrier(group)
        assert "GOMPI_TIMEOUT" not in str(raised.value)
    dist.barrier()


@on_ranks(2)
def test_set_timeout_raises_and_lowers():
    group = dist.new_group()
    check_raising_and_lowering(group)
    _abort_process_group(group)


@pytest.mark.skipif(not BACKEND_IS_SUBCLASSABLE, reason="this torch has no mixed groups")
@on_ranks(2, fresh=True)
def test_set_timeout_reaches_a_mixed_group():
    init("cpu:gompi,cuda:gloo")
    check_raising_and_lowering(dist.new_group())


@on_ranks(2)
def test_barriers_may_outlast_the_groups_timeout():
    rank, _ = me()
    group = dist.new_group()
    set_timeout(SHORT, group)
    for late in (0, 1):
        time.sleep(LATE * (rank == late))
        group.monitored_barrier(LONG)
    arrive_late()
    opts = dist.BarrierOptions()
    opts.timeout, opts.asyncOp = LONG, False
    group.barrier(opts)
    if rank == 0:
        with pytest.raises(gompi.TimedOutError, match="300ms"):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()
    _abort_process_group(group)


@on_ranks(2)
def test_monitored_barrier_quotes_no_tag():
    rank, _ = me()
    for leaver in (0, 1):
        group = dist.new_group()
        dist.barrier()
        if rank != leaver:
            with pytest.raises(gompi.PeerLostError, match=f"rank {leaver}") as raised:
                group.monitored_barrier(LONG)
            assert "tag" not in str(raised.value)
        dist.destroy_process_group(group)
