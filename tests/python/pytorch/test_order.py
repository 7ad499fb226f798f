"""Calls that share memory take effect in the order in which they were made, whatever the layout."""

import itertools
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import (
    all_gather_single,
    data,
    finish,
    me,
    on_gpu,
    on_ranks,
    same,
    total,
    warm_up,
)
from ranks import await_mark, mark

import gompi
from gompi._footprint import Footprint
from gompi._torch import overlap

pytestmark = pytest.mark.every_torch

SHAPE = (2, 3, 4, 5)
VIEWS = {
    "dense": lambda tensor: tensor,
    "transposed": lambda tensor: tensor.transpose(0, 3),
    "channels_last": lambda tensor: tensor.permute(0, 3, 1, 2),
}
PAIRS = list(itertools.product(VIEWS.values(), repeat=2))


def late(rank, step):
    """Holds one rank back until the other has marked the step, so that its calls are in flight."""
    if dist.get_rank() == rank:
        await_mark(step)


@on_ranks(2)
def test_collectives_follow_each_other(device):
    rank, size = me()
    warm_up(torch.zeros(1, device=device))
    cases = itertools.product(PAIRS, (True, False))
    for step, ((first, second), async_op) in enumerate(cases):
        tensor = data(rank, *SHAPE, device=device)
        if device == "cpu":  # On a GPU, the first launch of a copy waits for the peer.
            late(1, step)
        works = [dist.all_reduce(first(tensor), async_op=True)]
        if not async_op:
            mark(step)
        works.append(dist.all_reduce(second(tensor), async_op=async_op))
        mark(step)
        for work in reversed(works):
            finish(work)
        same(tensor, size * total(size, *SHAPE, device=device))


@on_ranks(2)
def test_a_strided_call_follows_a_dense_all_gather_and_a_receive_follows_its_read():
    rank, size = me()
    mine, whole = data(rank, 1, 4, device="cpu"), torch.zeros(size, 4)
    if rank == 1:
        dist.send(torch.zeros(4), 0)
        await_mark("started")
    all_gather_single(whole, mine, async_op=True)
    works = [dist.all_reduce(whole.t(), async_op=True)]
    if rank == 0:
        works.append(dist.irecv(mine, 1))
    mark("started")
    for work in works:
        work.wait()
    same(whole, size * torch.cat([data(r, 1, 4, device="cpu") for r in range(size)]))
    assert rank == 1 or not mine.any()


@on_ranks(2)
def test_a_long_chain_that_nobody_waits_for():
    rank, _ = me()
    with torch.inference_mode():
        tensor, other = data(rank, 3, 4, device="cpu").double().t(), torch.full((2,), rank + 1.0)
        late(1, "started")
        for _ in range(40):
            dist.all_reduce(tensor, async_op=True)
        dist.broadcast(other, 1, async_op=True)  # It must not overtake the postponed calls.
    mark("started")
    dist.barrier()
    same(tensor, 2.0**39 * total(2, 3, 4, device="cpu").double().t())
    assert other.tolist() == [2, 2]


@on_ranks(2)
def test_a_send_follows_the_collective_that_fills_its_tensor(device):
    rank, size = me()
    for step, (first, second) in enumerate(PAIRS):
        tensor, after = data(rank, *SHAPE, device=device), torch.full((3,), 9.0, device=device)
        if device == "cpu":
            late(1, step)
        work = dist.all_reduce(first(tensor), async_op=True)
        if rank == 0:
            sends = [dist.isend(second(tensor), 1), dist.isend(after, 1)]
            mark(step)
            for send in sends:
                send.wait()
        else:
            got = [torch.zeros(second(tensor).shape, device=device), torch.zeros_like(after)]
            for inbox in got:
                dist.recv(inbox, 0)
            same(got, [second(total(size, *SHAPE, device=device)).contiguous(), after])
        work.wait()


@on_ranks(2)
def test_a_collective_follows_the_receive_that_fills_its_tensor(device):
    rank, _ = me()
    for step, ((first, second), async_op) in enumerate(itertools.product(PAIRS, (True, False))):
        tensor = data(rank, *SHAPE, device=device)
        if rank == 0:
            dist.irecv(first(tensor), 1)
            mark(step)
        else:
            await_mark(step)
            dist.isend(first(tensor), 0)
        finish(dist.all_reduce(second(tensor), async_op=async_op))
        same(tensor, 2 * data(1, *SHAPE, device=device))


@on_ranks(2)
def test_receives_into_one_tensor_land_in_order(device):
    rank, _ = me()
    for first, second in PAIRS:
        messages = [data(i, *SHAPE, device=device) for i in (1, 2)]
        if rank == 1:
            dist.send(first(messages[0]), 0)
            dist.send(second(messages[1]), 0)
            continue
        tensor = torch.zeros(SHAPE, device=device)
        for work in reversed([dist.irecv(first(tensor), 1), dist.irecv(second(tensor), 1)]):
            work.wait()
        same(tensor, messages[1])


@on_ranks(2)
def test_a_receive_into_one_column_does_not_hold_up_a_collective_on_another():
    rank, size = me()
    grid = data(rank, 5, 2, device="cpu")
    receiving = dist.irecv(grid[:, 0], 1 - rank)
    dist.all_reduce(grid[:, 1])
    dist.send(grid[:, 1], 1 - rank)
    receiving.wait()
    same(grid, total(size, 5, 2, device="cpu")[:, [1, 1]])


@on_ranks(2)
def test_a_receive_into_one_face_does_not_hold_up_a_collective_on_another():
    rank, size = me()
    grid = data(rank, 3, 5, 2, device="cpu")
    receiving = dist.irecv(grid[..., 0], 1 - rank)
    dist.all_reduce(grid[..., 1], async_op=True).wait(timedelta(seconds=20))
    dist.send(grid[..., 1], 1 - rank)
    receiving.wait()
    same(grid, total(size, 3, 5, 2, device="cpu")[..., [1, 1]])


@on_ranks(2)
def test_a_short_message_leaves_the_rest_of_a_strided_tensor(device):
    rank, _ = me()
    for dtype in (torch.uint8, torch.bfloat16, torch.float32, torch.int64):
        storage = data(rank, 12, device=device, dtype=dtype)
        message, expected = storage.new_full((2,), 99), storage.clone()
        expected[0:4:2] = 99
        receiving = dist.irecv(storage[::2], 1 - rank)
        dist.send(message, 1 - rank)
        receiving.wait()
        same(storage, expected)


@on_gpu
@on_ranks(2, fresh=True)
def test_a_strided_receive_needs_no_new_kernel_behind_a_waiting_send(device):
    dist.init_process_group("gompi", timeout=timedelta(seconds=20))
    rank, _ = me()
    mine, storage = data(rank, 1 << 18, device=device), torch.zeros(1 << 19, device=device)
    for work in (dist.isend(mine, 1 - rank), dist.irecv(storage[::2], 1 - rank)):
        work.wait()
    same(storage[::2], data(1 - rank, 1 << 18, device=device))
    dist.destroy_process_group()


@pytest.mark.parametrize("how", ["wrong argument", "timeout"])
@on_ranks(2)
def test_a_postponed_call_that_cannot_start_fails_the_group(how):
    rank, _ = me()
    group, tensor = dist.new_group(), torch.ones(2, 2).t()
    late(1, "started")
    if rank == 0 or how != "timeout":
        dist.all_reduce(tensor, group=group, async_op=True)
    if rank == 0:
        work = dist.all_reduce(tensor, dist.ReduceOp.BAND, group, async_op=True)
        if how == "timeout":
            with pytest.raises(gompi.TimedOutError, match="earlier call on the same memory"):
                work.wait(timedelta(seconds=0.05))
        mark("started")
        with pytest.raises(gompi.AbortedError, match="float32" if how != "timeout" else "time"):
            work.wait()
    with pytest.raises(gompi.AbortedError):
        dist.barrier(group)
    dist.distributed_c10d._abort_process_group(group)


def test_spans_conflict_only_where_they_share_memory():
    numbers = torch.arange(48).view(6, 8)
    cuts = [slice(None), slice(0, 2), slice(2, 5), slice(1, None, 2), slice(0, None, 3), 1, 4]
    views = [numbers[rows, columns] for rows in cuts for columns in cuts]
    views += [numbers.t(), numbers[1, :1].expand(3), numbers.view(-1).unfold(0, 5, 3)]
    views += [
        numbers.view(3, 4, 4)[:, rows, columns] for rows in (1, cuts[3]) for columns in (0, 1)
    ]
    described = [(set(v.flatten().tolist()), *overlap.spans([(v, True)])) for v in views]
    for (elements, span), (other_elements, other) in itertools.product(described, repeat=2):
        assert span.conflicts_with(other) == bool(elements & other_elements)
    assert not overlap.conflict_within([(numbers[:, :3], True), (numbers[:, 3:], True)])
    assert not overlap.conflict_within([(numbers, False), (numbers, False)])


@on_ranks(2)
def test_tensors_that_borrow_one_array_keep_their_order():
    rank, size = me()
    array = data(rank, 4, 3, device="cpu").numpy()
    late(1, "borrowed")
    works = [dist.all_reduce(torch.from_numpy(v), async_op=True) for v in (array, array[:, 1:])]
    mark("borrowed")
    for work in works:
        work.wait()
    expected = total(size, 4, 3, device="cpu")
    expected[:, 1:] *= size
    same(torch.from_numpy(array), expected)


@on_ranks(2)
def test_a_call_is_compared_with_few_of_those_pending():
    (rank, _), count = me(), 150
    borrowed = [torch.from_numpy(torch.ones(2, 2).numpy()).t() for _ in range(count)]
    tensors = [*borrowed, *torch.ones(count, 8)[:, ::2], *torch.ones(3, count).t()]
    for position, tensor in enumerate(tensors):
        tensor.mul_(position + rank)
    if rank == 1:
        await_mark("many pending")
    with mock.patch.object(
        Footprint, "overlaps", autospec=True, side_effect=Footprint.overlaps
    ) as overlaps:
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    mark("many pending")
    for position, (work, tensor) in enumerate(zip(works, tensors, strict=True)):
        work.wait()
        assert (tensor == 2 * position + 1).all()
    assert overlaps.call_count < 20 * len(tensors)
