"""After a signal handler has raised during a wait, the call finishes and the group goes on."""

import gc
import os
import signal
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import all_gather_single, data, me, on_ranks, same, total
from ranks import await_mark, mark, once_inside

pytestmark = pytest.mark.every_torch


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def interrupt_on_rank_0(name, call, *arguments, inside="wait"):
    if dist.get_rank() == 1:
        await_mark(name)
        call(*arguments)
        return
    signal.signal(signal.SIGUSR2, preempt)
    once_inside(inside, lambda: os.kill(os.getpid(), signal.SIGUSR2))
    with pytest.raises(PreemptedError):
        call(*arguments)


def behind_a_strided_call(tensor):
    dist.broadcast(tensor.t(), 1, async_op=True)
    dist.all_reduce(tensor)


@on_ranks(2)
def test_an_interrupted_collective_takes_effect_before_the_next():
    rank, size = me()
    both, last = total(size, 2, 3, device="cpu"), data(1, 2, 3, device="cpu")
    for name, call, result in (
        ("dense", dist.all_reduce, both),
        ("strided", lambda x: dist.all_reduce(x.t()), both),
        ("async", lambda x: dist.all_reduce(x.t(), async_op=True).wait(), both),
        ("gather", lambda x: all_gather_single(x, x[rank : rank + 1].clone()), None),
        ("behind", behind_a_strided_call, size * last),
    ):
        if result is None:
            result = torch.stack([data(r, 2, 3, device="cpu")[r] for r in range(size)])
        tensor = data(rank, 2, 3, device="cpu")
        interrupt_on_rank_0(name, call, tensor)
        work = dist.all_reduce(tensor.t(), async_op=True)
        mark(name)
        work.wait()
        same(tensor, size * result)


@on_ranks(2)
def test_the_output_of_an_interrupted_call_stays_alive():
    whole = torch.zeros(4)
    interrupt_on_rank_0("dropped", all_gather_single, whole, torch.ones(2))
    whole = weakref.ref(whole)
    gc.collect()
    assert dist.get_rank() == 1 or whole() is not None
    mark("dropped")


@on_ranks(2)
def test_an_interrupted_receive_and_monitored_barrier_finish():
    rank, _ = me()
    tensor, group = data(rank, 2, 3, device="cpu"), dist.group.WORLD
    interrupt_on_rank_0("recv", dist.send if rank else dist.recv, tensor.t(), 1 - rank)
    mark("recv")
    dist.send(torch.ones(1), 0) if rank else dist.recv(torch.ones(1), 1)
    dist.barrier()
    same(tensor, data(1, 2, 3, device="cpu"))
    interrupt_on_rank_0("monitor", group.monitored_barrier, timedelta(seconds=30), inside="barrier")
    mark("monitor")
    group.monitored_barrier(timedelta(seconds=30))
