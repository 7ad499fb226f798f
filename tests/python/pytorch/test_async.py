"""Works, futures, the lifetime of tensors, and the profiler."""

import gc
import json
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import all_gather_single, data, me, on_ranks, same, total, warm_up
from ranks import await_mark, mark

pytestmark = pytest.mark.every_torch


@on_ranks(2)
def test_async_all_reduce_runs_beside_compute(device):
    rank, size = me()
    tensor, matrix = data(rank, 1 << 20, device=device), data(0, 64, 64, device=device)
    product = (matrix @ matrix).sum().item()
    warm_up(tensor)
    if rank == 1:
        await_mark("computed")
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        assert (matrix @ matrix).sum().item() == product
        assert not work.is_completed()
        mark("computed")
    while not work.is_completed():  # nobody drives it
        time.sleep(0.001)
    same(tensor, total(size, 1 << 20, device=device))
    assert work.wait(timedelta(seconds=5)) and work.is_success()
    assert work.exception() is None and work.result()[0] is tensor


@on_ranks(2)
def test_tensors_outlive_a_call_that_nobody_waits_for(device):
    rank, size = me()
    mine, whole = data(rank, 1 << 18, device=device), torch.zeros(size, 1 << 18, device=device)
    warm_up(mine)
    if rank == 1:
        await_mark("dropped")
    all_gather_single(whole, mine, async_op=True)
    del mine
    decoys = [torch.zeros(1 << 18, device=device) for _ in range(8)]
    mark("dropped")
    dist.barrier()
    same(whole, torch.stack([data(r, 1 << 18, device=device) for r in range(size)]))
    assert not any(decoy.any() for decoy in decoys)


@on_ranks(2)
def test_wait_lets_go_of_inputs_and_the_work_of_outputs(device):
    mine, whole = torch.ones(9, device=device), torch.zeros(18, device=device)
    gc.disable()
    try:
        work = all_gather_single(whole, mine, async_op=True)
        mine, whole = weakref.ref(mine), weakref.ref(whole)
        work.wait()
        assert mine() is None and whole() is not None
        del work
        assert whole() is None
    finally:
        gc.enable()


@on_ranks(2)
def test_memory_is_flat_over_1000_steps(device):
    alive, reserved = weakref.WeakValueDictionary(), []
    for step in range(1000):
        alive[step] = tensor = torch.ones(1 << 14 if device == "cpu" else 1 << 18, device=device)
        work = dist.all_reduce(tensor, async_op=True)
        if step % 3 == 0:
            work.wait()
        elif step % 3 == 1:
            work.get_future().wait()
        if step % 10 == 9:
            dist.barrier()
            reserved.append(torch.cuda.memory_reserved() if device == "cuda" else 0)
        assert len(alive) <= 8
    assert reserved[-1] <= reserved[9] + (16 << 20)


@on_ranks(2)
def test_callback_may_issue_a_collective_and_wait_for_it(device):
    rank, size = me()

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.1 * rank)
    work = dist.all_reduce(data(rank, 9, device=device), async_op=True)
    same(work.get_future().then(again).wait(), size * total(size, 9, device=device))


@on_ranks(2)
def test_callback_may_wait_for_a_later_future():
    rank, _ = me()
    if rank == 1:
        await_mark("chained")
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    both = first.then(lambda done: done.value()[0] + second.wait()[0])
    mark("chained")
    assert both.wait().item() == 4


@on_ranks(2)
def test_profiler_shows_collectives_with_their_sizes(device, tmp_path):
    rank, size = me()
    tensor, whole = torch.ones(3, 5, device=device), torch.ones(size * 3, 5, device=device)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.all_reduce(tensor)
        all_gather_single(whole, tensor, async_op=True).wait()
        (dist.recv if rank else dist.send)(whole, 1 - rank)
        dist.barrier()
    assert [(e.name, e.input_shapes) for e in profile.events() if "gompi" in e.name] == [
        ("gompi:all_reduce", [[3, 5]]),
        ("gompi:all_gather", [[3, 5]]),
        ("gompi:recv" if rank else "gompi:send", [[6, 5]]),
        ("gompi:barrier", []),
    ]
    trace = tmp_path / f"{rank}.json"
    profile.export_chrome_trace(str(trace))
    events = json.loads(trace.read_text())["traceEvents"]
    (sizes,) = (event["args"] for event in events if event["name"] == "gompi:all_gather")
    assert (sizes["input bytes"], sizes["output bytes"], sizes["group size"]) == (60, 120, 2)
