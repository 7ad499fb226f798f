from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import data, me, on_gpu, on_ranks, same, warm_up
from ranks import await_mark, mark

from gompi import _core

pytestmark = pytest.mark.every_torch


@on_ranks(2)
def test_send_and_recv(device):
    rank, _ = me()
    for n in (0, 1, 37, 1_000_003):
        tensor = data(rank, n, device=device)
        if rank == 0:
            dist.send(tensor, 1)
        else:
            assert dist.recv(tensor, 0) == 0
        same(tensor, data(0, n, device=device))


@on_ranks(2)
def test_matching_is_by_tag_and_in_order_within_one(device):
    rank, _ = me()
    messages = [data(i, 50, device=device) for i in range(3)]
    if rank == 0:
        works = [dist.isend(m, 1, tag=tag) for m, tag in zip(messages, (5, 5, 9), strict=True)]
    else:
        got = [torch.zeros(50, device=device) for _ in messages]
        works = [dist.irecv(got[i], 0, tag=tag) for i, tag in ((2, 9), (0, 5), (1, 5))]
    for work in works:
        work.wait()
    if rank == 1:
        same(got, messages)


@on_ranks(3)
def test_receive_from_any_rank(device):
    rank, _ = me()
    tensor = data(rank, 20, device=device)
    if rank:
        dist.send(tensor, 0, tag=3)
        return
    senders = []
    for _ in range(2):
        senders.append(dist.recv(tensor, tag=3))
        same(tensor, data(senders[-1], 20, device=device))
    assert sorted(senders) == [1, 2]


@on_ranks(2)
def test_send_that_nobody_waits_for_is_delivered(device):
    rank, _ = me()
    tensor = torch.zeros(1 << 20, device=device)
    warm_up(tensor)
    if rank == 0:
        dist.isend(data(0, 1 << 20, device=device), 1)
        torch.zeros(1 << 20, device=device)  # would reuse the memory, had it been freed
        mark("sent")
    else:
        await_mark("sent")
        dist.recv(tensor, 0)
        same(tensor, data(0, 1 << 20, device=device))


@on_ranks(2)
def test_future_of_a_receive(device):
    rank, _ = me()
    tensor = data(rank, 6, 5, device=device).t()
    warm_up(tensor)
    if rank == 0:
        await_mark("posted")
        dist.isend(tensor, 1).get_future().wait()
    else:
        work = dist.irecv(tensor.contiguous(), 0)
        assert not work.is_completed()
        mark("posted")
        same(work.get_future().wait(), [data(0, 6, 5, device=device).t()])


@on_ranks(3)
def test_ring_in_one_batch(device):
    rank, size = me()
    after, before = (rank + 1) % size, (rank - 1) % size
    sent = [data(rank, 400_000, device=device), data(rank, 30, 7, device=device).short().t()]
    got = [torch.zeros_like(tensor) for tensor in sent]
    requests = [dist.P2POp(dist.isend, tensor, after) for tensor in sent]
    requests += [dist.P2POp(dist.irecv, tensor, before) for tensor in got]
    works = dist.batch_isend_irecv(requests)
    assert len(works) == len(requests)
    for work in works:
        work.wait()
    same(got[0], data(before, 400_000, device=device))
    same(got[1], data(before, 30, 7, device=device).short().t())


@on_ranks(2)
def test_batch_makes_its_copies_before_it_starts_anything(device):
    rank, _ = me()
    tensors = [data(rank + i, 4, 5, device=device).t() for i in range(4)]
    operations = (dist.isend, dist.isend, dist.irecv, dist.irecv)
    requests = [dist.P2POp(op, t, 1 - rank) for op, t in zip(operations, tensors, strict=True)]
    events, call, empty = [], _core.Group.call, torch.empty
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_core.Group, "call", lambda *a, **k: events.append("start") or call(*a, **k))
        patch.setattr(torch, "empty", lambda *a, **k: events.append("copy") or empty(*a, **k))
        patch.setattr(torch.cuda, "is_initialized", lambda: True)  # Only then does it matter.
        works = dist.batch_isend_irecv(requests)
    assert events == ["copy"] * 4 + ["start"] * 4
    for work in works:
        work.wait()
    same(tensors[2:], [data(1 - rank + i, 4, 5, device=device).t() for i in range(2)])


@on_ranks(2)
def test_a_batch_belongs_to_its_thread():
    rank, _ = me()
    inboxes, group = torch.zeros(2), dist.group.WORLD

    def exchange():
        sending = dist.isend(torch.ones(1), 1 - rank, tag=1)
        dist.recv(inboxes[1:], 1 - rank, tag=1)
        sending.wait()

    group._start_coalescing(torch.device("cpu"))
    dist.isend(torch.ones(1), 1 - rank)
    dist.irecv(inboxes[:1], 1 - rank)
    with ThreadPoolExecutor() as other:
        other.submit(exchange).result()
    group._end_coalescing(torch.device("cpu")).wait()
    assert inboxes.tolist() == [1, 1]


@on_ranks(2)
def test_sends_and_receives_under_the_coalescing_manager(device):
    rank, _ = me()
    got = torch.zeros(9, device=device)
    with dist._coalescing_manager(device=torch.device(device)):
        dist.irecv(got, 1 - rank)
        dist.isend(data(rank, 9, device=device), 1 - rank)
    same(got, data(1 - rank, 9, device=device))


def exchange_sending_first(device, count):
    rank, _ = me()
    sent = torch.arange(count, dtype=torch.int32, device=device).add_(rank)
    got = torch.zeros_like(sent)
    for work in (dist.isend(sent, 1 - rank), dist.irecv(got, 1 - rank)):
        work.wait()
    assert torch.equal(got, sent.add_(1 - 2 * rank))


@on_ranks(2)
def test_both_ranks_send_64_mib_before_they_receive(device):
    exchange_sending_first(device, 1 << 24)


@on_gpu
@on_ranks(2)
def test_both_ranks_send_1_gib_before_they_receive(device):
    exchange_sending_first(device, 1 << 28)


@on_ranks(2)
def test_windows_of_64_both_ways_with_fresh_buffers(device):
    rank, _ = me()
    for n in (1, 1000, 1 << 16, 4 << 20 if device == "cuda" else 1 << 18):
        mine, theirs = (data(r, n, device=device, dtype=torch.uint8) for r in (rank, 1 - rank))
        sent, got = [mine + i for i in range(64)], [torch.zeros_like(mine) for _ in range(64)]
        works = [dist.isend(tensor, 1 - rank) for tensor in sent]
        works += [dist.irecv(tensor, 1 - rank) for tensor in got]
        for work in works:
            work.wait()
        assert all(torch.equal(tensor, theirs + i) for i, tensor in enumerate(got))
        del sent, got, works
        torch.cuda.empty_cache()
