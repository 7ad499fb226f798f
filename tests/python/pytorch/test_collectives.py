"""Every operation of torch.distributed, against results worked out locally."""

import functools
import warnings

import numpy as np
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
from torch.distributed import ReduceOp
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.every_torch

LENGTHS = (0, 1, 37, 300_001)
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


@both_ways
@on_ranks(3)
def test_all_reduce_types_and_operators(device, async_op):
    rank, size = me()
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    integers = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
    cases = [(dtype, FOLDS) for dtype in floats]
    cases += [(dtype, FOLDS | BITWISE) for dtype in integers]
    cases += [(torch.complex64, {ReduceOp.SUM: torch.add})]
    for dtype, folds in cases:
        wide = torch.float32 if dtype in floats[:2] else dtype
        for op, fold in folds.items():
            tensor = data(rank, 37, device=device, dtype=dtype)
            finish(dist.all_reduce(tensor, op, async_op=async_op))
            inputs = [data(r, 37, device="cpu", dtype=wide) for r in range(size)]
            same(tensor.cpu(), functools.reduce(fold, inputs).to(dtype))


@on_ranks(3)
def test_bool_avg_and_premul_sum(device):
    rank, size = me()
    flags = torch.stack([data(r, 64, device=device) > 12 for r in range(size)])
    for op, expected in ((ReduceOp.SUM, flags.any(0)), (ReduceOp.MIN, flags.all(0))):
        tensor = flags[rank].clone()
        dist.all_reduce(tensor, op)
        same(tensor, expected)
    sums = total(size, 9, device="cpu")
    factors = (0.25, torch.tensor([0.25], device=device))
    premul = [(dist._make_nccl_premul_sum(factor), sums / 4) for factor in factors]
    for op, expected in [(ReduceOp.AVG, sums / size), *premul]:
        tensor = data(rank, 9, device=device)
        dist.all_reduce(tensor, op)
        torch.testing.assert_close(tensor.cpu(), expected)
        tensor, mine = data(rank, 9, device=device), torch.zeros(3, device=device)
        reduce_scatter_single(mine, tensor, op)
        torch.testing.assert_close(mine.cpu(), expected.chunk(size)[rank])
        dist.reduce(tensor, 2, op)
        torch.testing.assert_close(
            tensor.cpu(), expected if rank == 2 else data(rank, 9, device="cpu")
        )


@both_ways
@on_ranks(3)
def test_all_reduce_reduce_and_broadcast(device, async_op):
    rank, size = me()
    for n in LENGTHS:
        mine, sums = data(rank, n, device=device), total(size, n, device=device)
        summed, reduced, copied = mine.clone(), mine.clone(), mine.clone()
        works = [
            dist.all_reduce(summed, async_op=async_op),
            dist.reduce(reduced, 1, async_op=async_op),
            dist.broadcast(copied, 2, async_op=async_op),
        ]
        for work in reversed(works):
            finish(work)
        same(summed, sums)
        same(reduced, sums if rank == 1 else mine)
        same(copied, data(2, n, device=device))


@both_ways
@on_ranks(2)
def test_one_element_all_reduce_and_in_place_reduce(device, async_op):
    rank, _ = me()
    for op, expected in ((ReduceOp.SUM, 8.0), (ReduceOp.MAX, 5.0)):
        everywhere, at_root = (torch.tensor(3.0 + 2 * rank, device=device) for _ in range(2))
        finish(dist.all_reduce(everywhere, op, async_op=async_op))
        finish(dist.reduce(at_root, 0, op, async_op=async_op))
        assert (everywhere.item(), at_root.item()) == (expected, 5.0 if rank else expected)


@both_ways
@on_ranks(3)
def test_all_gather(device, async_op):
    rank, size = me()
    for counts in ([n] * size for n in LENGTHS):
        expected = [data(r, counts[r], device=device) for r in range(size)]
        whole = torch.zeros(sum(counts), device=device)
        finish(all_gather_single(whole, expected[rank], async_op=async_op))
        same(whole, torch.cat(expected))
        block = whole.zero_().view(size, counts[0])[rank].copy_(expected[rank])
        finish(all_gather_single(whole, block, async_op=async_op))
        same(whole, torch.cat(expected))
    for counts in ([7, 7, 7], [5, 0, 70_001]):
        expected = [data(r, counts[r], device=device) for r in range(size)]
        blocks = [torch.zeros_like(block) for block in expected]
        finish(dist.all_gather(blocks, expected[rank], async_op=async_op))
        same(blocks, expected)
        blocks = [block * (r == rank) for r, block in enumerate(expected)]
        finish(dist.all_gather(blocks, blocks[rank], async_op=async_op))
        same(blocks, expected)


@both_ways
@on_ranks(3)
def test_reduce_scatter(device, async_op):
    rank, size = me()
    for n in LENGTHS:
        whole, mine = data(rank, size, n, device=device), torch.zeros(n, device=device)
        finish(reduce_scatter_single(mine, whole, async_op=async_op))
        same(mine, total(size, size, n, device=device)[rank])
        same(whole, data(rank, size, n, device=device))
        finish(reduce_scatter_single(whole[rank], whole, async_op=async_op))
        same(whole[rank], mine)
    for counts in ([7, 7, 7], [5, 0, 70_001]):
        blocks = [b.clone() for b in data(rank, sum(counts), device=device).split(counts)]
        mine = torch.zeros(counts[rank], device=device)
        finish(dist.reduce_scatter(mine, blocks, async_op=async_op))
        same(mine, total(size, sum(counts), device=device).split(counts)[rank])


@both_ways
@on_ranks(3)
def test_gather_and_scatter(device, async_op):
    rank, size = me()
    for n in LENGTHS:
        expected = [data(r, n, device=device) for r in range(size)]
        blocks = [torch.zeros(n, device=device) for _ in range(size)] if rank == 1 else None
        finish(dist.gather(expected[rank], blocks, 1, async_op=async_op))
        same(blocks, expected if rank == 1 else None)
        mine = torch.zeros(n, device=device)
        finish(dist.scatter(mine, blocks, 1, async_op=async_op))
        same(mine, expected[rank])
        if hasattr(dist, "gather_single"):
            whole = torch.zeros(size, n, device=device) if rank == 2 else None
            finish(dist.gather_single(mine, whole, 2, async_op=async_op))
            same(whole, torch.stack(expected) if rank == 2 else None)


@both_ways
@on_ranks(3)
def test_all_to_all(device, async_op):
    rank, size = me()
    for n in LENGTHS:
        got = torch.zeros(size, n, device=device)
        finish(dist.all_to_all_single(got, data(rank, size, n, device=device), async_op=async_op))
        same(got, torch.stack([data(r, size, n, device=device)[rank] for r in range(size)]))

    def block(sender, receiver):
        return data(sender * size + receiver, (2 * sender + receiver) % 4, 5, device=device)

    sent, expected = [block(rank, r) for r in range(size)], [block(r, rank) for r in range(size)]
    blocks = [torch.zeros_like(tensor) for tensor in expected]
    finish(dist.all_to_all(blocks, sent, async_op=async_op))
    same(blocks, expected)
    got, splits = torch.zeros_like(torch.cat(expected)), ([*map(len, expected)], [*map(len, sent)])
    finish(dist.all_to_all_single(got, torch.cat(sent), *splits, async_op=async_op))
    same(got, torch.cat(expected))


@pytest.mark.parametrize("count", [1, 4, 80])
@both_ways
@on_ranks(3)
def test_coalescing_manager(device, async_op, count):
    rank, size = me()
    dtypes = [torch.int64 if i == 2 else torch.float32 for i in range(count)]

    def tensors(of, rows):
        return [data(of + 9 * i, rows, i + 1, device=device, dtype=t) for i, t in enumerate(dtypes)]

    def coalesced(operation, *lists, **options):
        with dist._coalescing_manager(async_ops=async_op, **options) as manager:
            for arguments in zip(*lists, strict=True):
                operation(*arguments)
        manager.wait()
        return lists[0]

    sums = [sum(column) for column in zip(*(tensors(r, size) for r in range(size)), strict=True)]
    same(coalesced(dist.all_reduce, tensors(rank, size)), sums)
    same(coalesced(dist.all_reduce, tensors(rank, size), device=torch.device(device)), sums)
    mine = coalesced(reduce_scatter_single, tensors(0, 1), tensors(rank, size))
    same(mine, [whole[rank : rank + 1] for whole in sums])
    same(coalesced(all_gather_single, tensors(0, size), mine), sums)


@both_ways
@on_ranks(3)
def test_coalesced_functions(device, async_op):
    rank, size = me()
    rows = [[data(r, n, device=device) for n in (3, 0, 11)] for r in range(size)]
    gathered = [[torch.zeros_like(tensor) for tensor in row] for row in rows]
    summed = [tensor.clone() for tensor in rows[rank]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        finish(dist.all_gather_coalesced(gathered, rows[rank], async_op=async_op))
        finish(dist.all_reduce_coalesced(summed, async_op=async_op))
    same(gathered, rows)
    same(summed, [total(size, n, device=device) for n in (3, 0, 11)])


@on_ranks(3)
def test_objects(device):
    rank, size = me()
    things = [{"rank": r, "text": "x" * 1000 * r} for r in range(size)]
    got = [None] * size
    dist.all_gather_object(got, things[rank])
    assert got == things
    got = [None] * size if rank == 1 else None
    dist.gather_object(things[rank], got, dst=1)
    assert got == (things if rank == 1 else None)
    got = [things[rank]]
    dist.broadcast_object_list(got, src=2, device=torch.device(device))
    assert got == [things[2]]
    dist.scatter_object_list(got, things if rank == 0 else None, src=0)
    assert got == [things[rank]]
    if rank == 2:
        dist.send_object_list([things[2]], dst=0, device=torch.device(device))
    if rank == 0:
        assert dist.recv_object_list(got, src=2, device=torch.device(device)) == 2
        assert got == [things[2]]


@both_ways
@on_ranks(3)
def test_sparse_all_reduce(device, async_op):
    rank, size = me()

    def dense(r):
        return data(r, 20, 3, device=device) * (data(r, 20, 1, device=device) < 8 * r)

    for sparse_dims in (1, 2):
        tensor = dense(rank).to_sparse(sparse_dims)
        finish(dist.all_reduce(tensor, async_op=async_op))
        same(tensor.to_dense(), sum(map(dense, range(size))))
    with pytest.raises(RuntimeError, match=r"rank 0 has shape \[4\].*rank 1 has \[5\]"):
        dist.all_reduce(torch.ones(4 + rank, device=device).to_sparse())


@on_ranks(3)
def test_types_that_gompi_lacks_travel_as_bytes(device):
    rank, size = me()
    raw = [data(r, 3 + r, device=device, dtype=torch.uint8) for r in range(size)]
    blocks = [torch.zeros_like(block).view(torch.float8_e8m0fnu) for block in raw]
    dist.all_gather(blocks, raw[rank].view(torch.float8_e8m0fnu))
    same([block.view(torch.uint8) for block in blocks], raw)
    with pytest.raises(ValueError, match=r"cannot reduce torch\.float8_e8m0fnu"):
        dist.all_reduce(blocks[0])


@on_ranks(2)
def test_short_forms_of_the_group(device):
    rank, size = me()
    group, both = dist.group.WORLD, [data(r, 5, device=device) for r in range(size)]
    same(group.allreduce(both[rank].clone()).result(), [both[0] + both[1]])
    same(group.allreduce([both[rank].clone()], ReduceOp.MAX).result(), [torch.maximum(*both)])
    same(group.broadcast(both[rank].clone(), 1).get_future().wait(), [both[1]])
    same(group.broadcast(both[rank].clone(), np.int64(1)).result(), [both[1]])
    same(group.allgather([torch.zeros_like(t) for t in both], both[rank]).result(), both)
    least = group.reduce(both[rank].clone(), 1, ReduceOp.MIN).result()
    same(least, [torch.minimum(*both) if rank == 1 else both[0]])
    assert group.barrier().wait()
    assert group.barrier().wait(30.0)


@on_ranks(2)
def test_make_fx_traces_functional_collectives():
    group, x = dist.group.WORLD, torch.ones(2)
    graph = make_fx(lambda t: functional.all_reduce(t, "sum", group) + 0)(x)
    same(graph(3 * x), 6 * x)


@on_ranks(2)
def test_wrong_arguments_leave_the_group_usable(device):
    rank, size = me()
    x, wide = data(rank, 6, device=device), torch.zeros(12, device=device)
    group = dist.group.WORLD
    for message, call in (
        ("root", lambda: group.broadcast(x, 2)),
        ("float32", lambda: dist.all_reduce(x, ReduceOp.BAND)),
        ("11", lambda: all_gather_single(wide[:11], x)),
        ("list of 2 tensors.*got 3", lambda: dist.all_gather([x, x, x], x)),
        ("6 rows.*add up to 5", lambda: dist.all_to_all_single(wide[:6], x, [3, 3], [2, 3])),
        ("5 rows.*evenly", lambda: dist.all_to_all_single(wide[:5], x[:5])),
        (r"6 elements.*\[6, 5\]", lambda: dist.gather(x, [wide[:6], wide[7:]], rank)),
        ("expanded", lambda: dist.all_reduce(x[:1].expand(4))),
        ("on meta", lambda: dist.all_reduce(x.to("meta"))),
        ("layout", lambda: dist.broadcast(x.to_sparse(), 0)),
        ("one tensor", lambda: group.allreduce([x, x])),
        ("rank -1", lambda: group.recv([x], -1, 0)),
        ("tag", lambda: dist.isend(x, 1 - rank, tag=-1)),
        ("below 2147482623", lambda: dist.isend(x, 1 - rank, tag=2**31 - 1025)),
        ("below 2147482623", lambda: dist.irecv(x, tag=2**31 - 1)),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    dist.all_reduce(x)
    same(x, total(size, 6, device=device))
