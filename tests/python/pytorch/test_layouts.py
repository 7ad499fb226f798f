"""Tensors whose memory is not a dense run, or whose class is not plain Tensor."""

import threading
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from pytorch.harness import (
    all_gather_single,
    both_ways,
    data,
    finish,
    me,
    on_ranks,
    reduce_scatter_single,
    same,
    total,
)
from ranks import await_mark, mark

from gompi._table import BROADCAST
from gompi._torch.tensors import TYPES

pytestmark = pytest.mark.every_torch

GAP = -7.0


def coalesced(operation, *lists):
    with dist._coalescing_manager(async_ops=True) as manager:
        for arguments in zip(*lists, strict=True):
            operation(*arguments)
    return manager


def exchange(tensors, async_op):
    peer = 1 - dist.get_rank()
    requests = [dist.P2POp(dist.isend, tensors[0], peer), dist.P2POp(dist.irecv, tensors[1], peer)]
    for work in dist.batch_isend_irecv(requests):
        work.wait()


def at_root(tensors):
    return tensors if dist.get_rank() == 1 else None


# For two ranks: the rows of each tensor that an operation takes, and how it is called.
OPERATIONS = [
    ([4], lambda t, a: dist.all_reduce(t[0], async_op=a)),
    ([4], lambda t, a: dist.reduce(t[0], 1, async_op=a)),
    ([4], lambda t, a: dist.broadcast(t[0], 1, async_op=a)),
    ([4, 4, 4], lambda t, a: dist.all_gather(t[:2], t[2], async_op=a)),
    ([8, 4], lambda t, a: all_gather_single(*t, async_op=a)),
    ([4, 4, 4], lambda t, a: dist.reduce_scatter(t[0], t[1:], async_op=a)),
    ([4, 8], lambda t, a: reduce_scatter_single(*t, async_op=a)),
    ([4, 4, 4], lambda t, a: dist.gather(t[0], at_root(t[1:]), 1, async_op=a)),
    ([4, 4, 4], lambda t, a: dist.scatter(t[0], at_root(t[1:]), 1, async_op=a)),
    ([4, 4, 4, 4], lambda t, a: dist.all_to_all(t[:2], t[2:], async_op=a)),
    ([4, 4], lambda t, a: dist.all_to_all_single(*t, async_op=a)),
    ([4, 2], lambda t, a: coalesced(dist.all_reduce, t)),
    ([8, 4, 4, 2], lambda t, a: coalesced(all_gather_single, t[:2], t[2:])),
    ([4, 2, 8, 4], lambda t, a: coalesced(reduce_scatter_single, t[:2], t[2:])),
    ([4, 4], exchange),
]


@both_ways
@on_ranks(2)
def test_strided_tensors_match_their_copies_and_keep_their_gaps(device, async_op):
    rank, _ = me()
    for rows, operation in OPERATIONS:
        dense = [data(10 * rank + i, n, 3, device=device) for i, n in enumerate(rows)]
        storages = [torch.full((3, 2 * n), GAP, device=device) for n in rows]
        views = [s[:, ::2].t().copy_(d) for s, d in zip(storages, dense, strict=True)]
        finish(operation(dense, async_op))
        finish(operation(views, async_op))
        same(views, dense)
        assert all((storage[:, 1::2] == GAP).all() for storage in storages)


@on_ranks(2)
def test_a_blocking_call_sees_the_strided_result_of_an_async_one():
    rank, _ = me()
    tensor = torch.ones(8)[::2]
    time.sleep(0.1 * rank)
    dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(tensor)
    assert tensor.tolist() == [4] * 4
    if rank == 1:
        await_mark("chained")
    passed = threading.Event()
    dist.all_reduce(tensor, async_op=True).get_future().then(lambda _: rank or passed.wait(100))
    mark("chained")
    dist.barrier()  # which must not wait for that callback
    passed.set()
    assert tensor.tolist() == [8] * 4


@on_ranks(2)
def test_async_calls_on_strided_tensors_do_not_wait_for_each_other():
    rank, _ = me()
    tensors = [torch.ones(8)[::2] for _ in range(2)]
    if rank == 1:
        await_mark("started")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    mark("started")
    same([work.result()[0] for work in works], [torch.full((4,), 2.0)] * 2)


@on_ranks(2)
def test_ranks_may_differ_in_memory_format(device):
    rank, size = me()
    layout = torch.channels_last if rank else torch.contiguous_format
    tensor = data(rank, 2, 3, 4, 5, device=device).contiguous(memory_format=layout)
    result = dist.all_reduce(tensor, async_op=True).get_future().wait()
    same(result, [total(size, 2, 3, 4, 5, device=device)])


@on_ranks(2)
def test_lazy_negation_and_expanded_inputs(device):
    rank, _ = me()
    number = torch.tensor([complex(0, 2 + rank)], device=device)
    tensor = (number.conj() if rank else number).imag
    dist.all_reduce(tensor)
    assert tensor.item() == 2 - 3
    whole = torch.zeros(2, 3, device=device)
    all_gather_single(whole, torch.tensor([1.0 + rank], device=device).expand(3))
    assert whole.tolist() == [[1, 1, 1], [2, 2, 2]]


@both_ways
@on_ranks(2)
def test_parameters_and_inference_tensors(device, async_op):
    rank, size = me()
    with torch.inference_mode():
        frozen = data(rank, 3, 4, device=device).t()
    for tensor in (torch.nn.Parameter(data(rank, 3, 4, device=device).t()), frozen):
        finish(dist.all_reduce(tensor, async_op=async_op))
        same(tensor.detach(), total(size, 3, 4, device=device).t())


@on_ranks(2)
def test_result_of_a_functional_collective_is_an_input(device):
    rank, size = me()
    pending = functional.all_reduce(data(rank, 9, device=device), "sum", dist.group.WORLD)
    dist.all_reduce(pending)
    same(pending + 0, size * total(size, 9, device=device))


@on_ranks(2)
def test_dtensor_is_refused(device):
    from torch.distributed.tensor import DTensor

    mesh = dist.init_device_mesh(device, (2,))
    with pytest.raises(ValueError, match="to_local"):
        dist.all_reduce(DTensor.from_local(torch.ones(2, device=device), mesh))


@on_ranks(2)
def test_dense_and_strided_tensors_agree_on_every_type(device):
    rank, _ = me()
    for dtype in TYPES:
        storage = data(rank, 6, 2, device=device).to(dtype)
        tensor = storage[:, 0] if rank else storage[:, 0].clone()
        dist.broadcast(tensor, 0)  # another type on either path would be a mismatch
        expected = data(0, 6, 2, device=device).to(dtype)[:, 0]
        same(tensor.clone().view(torch.uint8), expected.clone().view(torch.uint8))


@on_ranks(2)
def test_dense_views_of_any_shape(device):
    rank, size = me()
    for view in (
        lambda t: t[1],
        lambda t: t[1, 2],
        lambda t: t[1:2].t(),
        lambda t: t[:, 1:2],
        lambda t: t[None, 1:, None],
        lambda t: t[:0],
    ):
        whole, expected = data(rank, 3, 4, device=device), data(rank, 3, 4, device=device)
        view(expected).copy_(view(total(size, 3, 4, device=device)))
        dist.all_reduce(view(whole))
        same(whole, expected)


@on_ranks(2)
def test_a_lazy_clone_leaves_its_origin_alone():
    rank, size = me()
    origin = data(rank, 5, device="cpu")
    clone = origin._lazy_clone()
    dist.all_reduce(clone)
    same([origin, clone], [data(rank, 5, device="cpu"), total(size, 5, device="cpu")])


@on_ranks(2)
def test_tensors_without_plain_elements_are_refused():
    ones = torch.ones(2, 2)
    for tensor, words in (
        (ones.to("meta"), "meta"),
        (ones.to_sparse_csr(), "layout"),
        (torch.empty(2, dtype=torch.int4), "cannot reduce"),
    ):
        with pytest.raises(ValueError, match=words):
            dist.all_reduce(tensor)


@on_ranks(2)
def test_this_torch_serves_the_fast_path_for_host_tensors():
    assert dist.group.WORLD._runner.in_place(BROADCAST, torch.ones(1), False, 0, 0)
