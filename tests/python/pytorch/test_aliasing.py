"""Calls whose tensors share memory. Inputs are read before any output is written."""

import pytest
import torch
import torch.distributed as dist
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

pytestmark = pytest.mark.every_torch


def at_root(tensors):
    return tensors if dist.get_rank() == 1 else None


def uneven_all_to_all(out, source, async_op):
    rank, _ = me()
    return dist.all_to_all_single(out, source, [1 + rank] * 2, [1, 2], async_op=async_op)


def coalesced(operation, outputs, inputs):
    with dist._coalescing_manager(async_ops=True) as manager:
        for arguments in zip(outputs, inputs, strict=True):
            operation(*arguments)
    return manager


# For two ranks. Each call takes its outputs from `o` and its inputs from `i`, of 8 rows each.
FORMS = [
    lambda o, i, a: dist.all_gather([o[:4]] * 2, i[4:], async_op=a),
    lambda o, i, a: dist.all_gather([o[:4]] * 2, i[:4], async_op=a),
    lambda o, i, a: dist.all_gather([o[:4], o[2:6]], i[1:5], async_op=a),
    lambda o, i, a: all_gather_single(o, i[:4], async_op=a),
    lambda o, i, a: all_gather_single(o, i[1:5], async_op=a),
    lambda o, i, a: reduce_scatter_single(o[:4], i, async_op=a),
    lambda o, i, a: reduce_scatter_single(o[3:7], i, async_op=a),
    lambda o, i, a: dist.reduce_scatter(o[:4], [i[:4]] * 2, async_op=a),
    lambda o, i, a: dist.gather(i[:4], at_root([o[:4]] * 2), 1, async_op=a),
    lambda o, i, a: dist.scatter(o[:4], at_root([i[:4], i[2:6]]), 1, async_op=a),
    lambda o, i, a: dist.all_to_all([o[4:], o[:4]], [i[:4], i[4:]], async_op=a),
    lambda o, i, a: dist.all_to_all_single(o[2:], i[:6], async_op=a),
    lambda o, i, a: uneven_all_to_all(o[: 2 + 2 * dist.get_rank()], i[:3], a),
    lambda o, i, a: coalesced(all_gather_single, [o[:4], o[4:]], [i[5:7], i[1:3]]),
    lambda o, i, a: coalesced(reduce_scatter_single, [o[5:7], o[1:3]], [i[:4], i[4:]]),
]


@both_ways
@on_ranks(2)
def test_outputs_may_overlap_inputs(device, async_op):
    rank, _ = me()
    for position, form in enumerate(FORMS):
        shared, expected, source = (data(rank, 8, 3, device=device) for _ in range(3))
        finish(form(expected, source, False))
        finish(form(shared, shared, async_op))
        assert torch.equal(shared, expected), position


@both_ways
@on_ranks(3)
def test_the_last_block_wins_where_outputs_overlap(device, async_op):
    rank, size = me()
    for scratch in (torch.zeros(4, 3, device=device), torch.zeros(3, 4, device=device).t()):
        mine = data(rank, 4, 3, device=device)
        finish(dist.all_gather([scratch] * size, mine, async_op=async_op))
        same(scratch, data(size - 1, 4, 3, device=device))
    twice, opts = data(rank, 5, device=device), dist.distributed_c10d.AllreduceCoalescedOptions()
    opts.asyncOp = async_op
    dist.group.WORLD.allreduce_coalesced([twice, twice], opts).wait()
    same(twice, total(size, 5, device=device))


@on_ranks(2)
def test_overlap_in_a_call_that_follows_another_on_its_memory(device):
    rank, size = me()
    whole = data(rank, 8, 3, device=device)
    dist.all_reduce(whole.t(), async_op=True)
    reduce_scatter_single(whole[:4], whole, async_op=True).wait()
    same(whole[:4], size * total(size, 8, 3, device=device).chunk(size)[rank])
