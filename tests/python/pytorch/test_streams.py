"""Stream rules, parked streams, allocators and graphs. All need a GPU."""

import itertools
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import (
    all_gather_single,
    both_ways,
    data,
    finish,
    init,
    me,
    on_gpu,
    on_ranks,
    reduce_scatter_single,
    same,
    total,
    use_gpu,
    warm_up,
)
from ranks import await_mark, mark, run

SLOW = 50_000_000  # clock cycles: tens of milliseconds
LATE = 0.3


@on_gpu
@both_ways
@on_ranks(2)
def test_call_comes_after_the_current_stream_and_before_its_next_kernel(device, async_op):
    rank, size = me()
    mine, tensor = data(rank, 1 << 20, device=device), torch.zeros(1 << 20, device=device)
    warm_up(tensor)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLOW)
        tensor.copy_(mine)
        finish(dist.all_reduce(tensor, async_op=async_op))
        mine.copy_(tensor)
    stream.synchronize()
    same(mine, total(size, 1 << 20, device=device))


@on_gpu
@pytest.mark.parametrize("how", ["blocking", "wait", "future"])
@on_ranks(2)
def test_late_peer_holds_the_stream_but_not_the_host(device, how):
    rank, size = me()
    tensor = data(rank, 1000, device=device)
    warm_up(tensor)
    stream = torch.cuda.Stream()
    if rank == 1:
        await_mark("returned")
    with torch.cuda.stream(stream):
        work = dist.all_reduce(tensor, async_op=how != "blocking")
        finish(work.get_future() if how == "future" else work)
    if rank == 0:
        torch.cuda.current_stream().synchronize()
        assert not stream.query()
        mark("returned")
    stream.synchronize()
    same(tensor, total(size, 1000, device=device))


@on_gpu
@on_ranks(2)
def test_parked_group_holds_up_no_other(device):
    rank, size = me()
    other = dist.new_group()
    parked, passing = data(rank, 99, device=device), data(rank, 77, device=device)
    warm_up(parked)
    warm_up(passing, other)
    if rank == 1:
        dist.all_reduce(passing, group=other)
        await_mark("passed")
    work = dist.all_reduce(parked, async_op=True)
    if rank == 0:
        dist.all_reduce(passing, group=other)
        torch.cuda.current_stream().synchronize()
        assert not work.is_completed()
        mark("passed")
    work.wait()
    same([parked, passing], [total(size, n, device=device) for n in (99, 77)])
    dist.destroy_process_group(other)


@on_gpu
@pytest.mark.parametrize("how", ["all_gather", "send"])
@on_ranks(2)
def test_memory_outlives_a_call_that_another_stream_waits_for(device, how):
    rank, size = me()
    count = 1 << 18
    mine, whole = data(rank, count, device=device), torch.zeros(size, count, device=device)
    warm_up(mine)
    for work in (dist.isend(mine, 1 - rank), dist.irecv(whole[0], 1 - rank)):
        work.wait()
    other = torch.cuda.Stream()
    whole.zero_().cpu()
    if rank == 1:
        await_mark("overwritten")
    if how == "all_gather":
        dist.all_reduce(whole[1], async_op=True)  # so that the input is read late
        work = all_gather_single(whole, mine, async_op=True)
    else:
        work = dist.irecv(whole[0], 0) if rank else dist.isend(mine, 1)
    address = mine.data_ptr()
    with torch.cuda.stream(other):
        work.wait()
    del mine, work
    decoys = [torch.zeros(count, device=device) for _ in range(8)]
    if rank == 0:
        assert address not in [decoy.data_ptr() for decoy in decoys]
        mark("overwritten")
    other.synchronize()
    if rank == 1:
        same(whole[0], data(0, count, device=device))


@on_gpu
@on_ranks(2)
def test_parked_streams_are_nobody_elses(device):
    rank, size = me()
    group, tensor = dist.new_group(), data(rank, 9, device=device)
    messages = torch.zeros(40, 9, device=device)
    warm_up(tensor, group)
    for message in messages:  # more than torch's pool holds
        finish((dist.irecv if rank else dist.isend)(message, 1 - rank).get_future())
    torch.cuda.synchronize()
    if rank == 0:
        await_mark("idle")
    calls = [
        dist.all_reduce(tensor, group=group, async_op=True),
        (dist.irecv if rank else dist.isend)(messages[0], 1 - rank).get_future(),
    ]
    if rank == 1:
        assert all(torch.cuda.Stream(priority=-1).query() for _ in range(64))
        mark("idle")
    for call in calls:
        call.wait()
    same(tensor, total(size, 9, device=device))
    dist.destroy_process_group(group)


@on_gpu
@both_ways
@on_ranks(2)
def test_factor_on_the_device_is_not_read_by_the_host(device, async_op):
    rank, size = me()
    group, factor = dist.new_group(), torch.ones(1, device=device)
    op, tensor = dist._make_nccl_premul_sum(factor), torch.zeros(9, device=device)
    dist.all_reduce(tensor, op, group)  # the first async call comes within the capture
    dist.barrier(group)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        finish(dist.all_reduce(tensor, op, group, async_op=async_op))
    for value in (0.5, 4):
        factor.fill_(value)
        tensor.copy_(data(rank, 9, device=device))
        graph.replay()
        same(tensor, value * total(size, 9, device=device))
    with pytest.raises(ValueError, match="give a number"):
        dist.all_reduce(tensor.int(), op, group)
    dist.destroy_process_group(group)


@on_gpu
@both_ways
@on_ranks(2)
def test_calls_with_copies_keep_their_order_without_a_wait(device, async_op):
    rank, size = me()
    triple = dist._make_nccl_premul_sum(torch.full((1,), 3.0, device=device))
    calls = {
        "dense": (dist.all_reduce, 1),
        "strided": (lambda x, **options: dist.all_reduce(x.t(), **options), 1),
        "long list": (lambda x, **options: dist.all_reduce_coalesced(list(x), **options), 1),
        "factor": (lambda x, **options: dist.all_reduce(x, triple, **options), 3),
    }
    for (first, a), (second, b) in itertools.product(calls.values(), repeat=2):
        tensor = data(rank, 50, 4, device=device)
        time.sleep(0.02 * rank)
        works = [first(tensor, async_op=True), second(tensor, async_op=async_op)]
        for work in works:
            finish(work)
        same(tensor, a * b * size * total(size, 50, 4, device=device))


@on_gpu
@on_ranks(2)
def test_strided_call_leaves_later_async_calls_their_fast_path(device):
    rank, size = me()
    tensor = data(rank, 50, 4, device=device)
    time.sleep(0.02 * rank)
    dist.all_reduce(tensor.t(), async_op=True)
    with mock.patch("gompi._torch.runner.Staging", side_effect=AssertionError("no fast path")):
        dist.all_reduce(tensor, async_op=True).wait()
    same(tensor, size * total(size, 50, 4, device=device))


@on_gpu
@on_ranks(2)
def test_factor_on_the_device_keeps_its_precision(device):
    op = dist._make_nccl_premul_sum(torch.tensor([65536.0], device=device))
    loss = torch.tensor(2.0**-10, dtype=torch.float16, device=device)
    dist.all_reduce(loss, op)
    assert loss.item() == 128


@on_gpu
@on_ranks(2)
def test_future_does_not_wait_for_a_later_call(device):
    rank, size = me()
    first, second = data(rank, 9, device=device), data(rank, 9, device=device)
    warm_up(first)
    work = dist.all_reduce(first, async_op=True)
    if rank == 1:
        await_mark("read")
    later = dist.all_reduce(second, async_op=True)
    same(work.get_future().wait()[0].cpu(), total(size, 9, device="cpu"))
    if rank == 0:
        mark("read")
    later.wait()


@on_gpu
@on_ranks(2, fresh=True)
def test_streams_can_be_made_while_both_ranks_sends_are_parked(device):
    rank, _ = init(seconds=20)
    mine, got = data(rank, 1 << 18, device=device), torch.zeros(1 << 18, device=device)
    sent = dist.isend(mine, 1 - rank)
    with torch.cuda.stream(torch.cuda.Stream()):  # the first, so torch makes its whole pool
        sent.wait()
    dist.recv(got, 1 - rank)
    same(got, data(1 - rank, 1 << 18, device=device))
    dist.destroy_process_group()


def free_the_cache(device):
    torch.empty(64 << 20, device=device)
    torch.cuda.empty_cache()


def launch_new_kernels(device):
    torch.special.ndtr(torch.ones(5, device=device, dtype=torch.float64)).cummax(0)


@on_gpu
@pytest.mark.parametrize("meanwhile", [free_the_cache, launch_new_kernels])
@on_ranks(2)
def test_late_peer_while_this_rank_blocks_in_the_driver(device, meanwhile):
    rank, size = me()
    tensor = data(rank, 1 << 23, device=device)
    warm_up(tensor)
    time.sleep(LATE * rank)
    work = dist.all_reduce(tensor, async_op=True)
    meanwhile(device)
    work.wait()
    same(tensor, total(size, 1 << 23, device=device))


@on_gpu
@both_ways
@on_ranks(2)
def test_late_peer_while_this_rank_enqueues_5000_collectives(device, async_op):
    rank, size = me()
    table = data(rank, 5000, 4, device=device)
    warm_up(table)
    time.sleep(LATE * rank)
    for work in [dist.all_reduce(row, async_op=async_op) for row in table]:
        finish(work)
    same(table, total(size, 5000, 4, device=device))


def churn_memory(setting):
    device = use_gpu()
    rank, size = init()
    for n in (1, 1000, 1 << 20, 1 << 23):
        mine, expected = data(rank, n, device=device), total(size, n, device=device)
        for async_op in (False, True):
            tensor, got = mine.clone(), torch.empty_like(mine)
            finish(dist.all_reduce(tensor, async_op=async_op))
            same(tensor, expected)
            dist.all_reduce(mine.clone(), async_op=True)
            for work in (dist.isend(mine, 1 - rank), dist.irecv(got, 1 - rank)):
                work.wait()
            same(got, expected - mine)
            torch.cuda.empty_cache()
    dist.destroy_process_group()
    if "expandable" in setting:
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    else:
        assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_allocator(setting):
    run(churn_memory, 2, setting, env={"PYTORCH_CUDA_ALLOC_CONF": setting}, timeout=60)


@on_gpu
@both_ways
@on_ranks(2)
def test_graph_replays_with_new_data_between_eager_calls(device, async_op):
    rank, size = me()
    group = dist.new_group()
    small, large = torch.zeros(5, device=device), torch.zeros(size, 1 << 20, device=device)
    mine, whole = torch.zeros_like(large[0]), torch.zeros_like(large)
    warm_up(small, group)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        finish(dist.all_reduce(small, group=group, async_op=async_op))
        finish(reduce_scatter_single(mine, large, group=group, async_op=async_op))
        finish(all_gather_single(whole, mine.mul_(2), group=group, async_op=async_op))
    for step in range(5):
        small.copy_(data(rank, 5, device=device) + step)
        large.copy_(data(rank, *large.shape, device=device) + step)
        graph.replay()
        eager = data(rank, 333, device=device)
        for _ in range(step % 3):
            finish(dist.all_reduce(eager, group=group, async_op=async_op))
        same(small, total(size, 5, device=device) + size * step)
        same(whole, 2 * (total(size, *large.shape, device=device) + size * step))
        if step % 3:
            same(eager, total(size, 333, device=device) * size ** (step % 3 - 1))
    dist.destroy_process_group(group)  # while the graph lives
    del graph
    torch.cuda.synchronize()


@on_gpu
@on_ranks(2)
def test_graph_replays_sends_and_receives(device):
    rank, _ = me()
    peer, group = 1 - rank, dist.new_group()
    mine = data(rank, 1 << 18, device=device)
    theirs, echo = torch.zeros_like(mine), torch.zeros_like(mine)
    warm_up(echo, group)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        exchange = [(dist.isend, mine * 2), (dist.irecv, theirs)]
        for work in dist.batch_isend_irecv([dist.P2POp(*op, peer, group) for op in exchange]):
            work.wait()
        if rank == 0:
            dist.send(theirs + 1, peer, group)
        else:
            dist.recv(echo, peer, group)
    for step in range(3):
        mine.copy_(data(rank, 1 << 18, device=device) + step)
        graph.replay()
        same(theirs, 2 * (data(peer, 1 << 18, device=device) + step))
        if rank == 1:
            same(echo, 2 * mine + 1)
    dist.destroy_process_group(group)
