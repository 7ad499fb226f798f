"""Dispatch modes and tensor subclasses see the calls, as they do with torch's own backends."""

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import all_gather_single, both_ways, data, finish, me, on_ranks, same, total
from pytorch.test_layouts import OPERATIONS
from torch.distributed import distributed_c10d
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.every_torch


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, operator(*args, **kwargs))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.groups = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "c10d":
            boxed = next(arg for arg in args if isinstance(arg, torch.ScriptObject))
            self.groups.append(dist.ProcessGroup.unbox(boxed))
        return operator(*args, **kwargs or {})


@both_ways
@on_ranks(2)
def test_every_operation_takes_wrappers_and_is_seen_by_a_mode(device, async_op):
    rank, _ = me()
    for rows, operation in OPERATIONS:
        plain, watched, *wrapped = (
            [data(10 * rank + i, n, 3, device=device) for i, n in enumerate(rows)] for _ in range(5)
        )
        finish(operation(plain, async_op))
        finish(operation([*map(Wrapper, wrapped[0])], async_op))
        finish(operation([Wrapper(wrapped[1][0]), *wrapped[1][1:]], async_op))
        finish(operation([*wrapped[2][:-1], Wrapper(wrapped[2][-1])], async_op))
        with Recorder() as recorder:
            finish(operation(watched, async_op))
        same([watched, *wrapped], [plain] * 4)
        assert set(recorder.groups) == {dist.group.WORLD}


@on_ranks(2)
def test_the_other_calls_under_a_mode():
    rank, size = me()
    group, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
    tensors = [data(rank, 5, device="cpu") for _ in range(6)]
    sparse = tensors[0].to_sparse()
    with Recorder() as recorder:
        dist.barrier()
        dist.all_reduce(sparse)
        dist.all_reduce(tensors[1], dist._make_nccl_premul_sum(2.0))
        group.allreduce(tensors[2], dist.ReduceOp.SUM).wait()
        group.broadcast(tensors[3], root=1).wait()
        assert dist.send(tensors[4], 0) is None if rank else dist.recv(tensors[4]) == 1
        dist.all_reduce(tensors[5], group=gloo)
        with no_dispatch():
            dist.barrier()
    assert recorder.groups == [group] * 6 + [gloo]
    both, last = total(size, 5, device="cpu"), data(1, 5, device="cpu")
    same([sparse.to_dense(), *tensors[1:]], [both, 2 * both, both, last, last, both])


@on_ranks(2)
def test_comm_debug_mode_counts_eager_calls(device):
    from torch.distributed.tensor.debug import CommDebugMode

    tensor = torch.ones(3, device=device)
    with CommDebugMode() as mode:
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
        dist.broadcast(tensor, 0)
    assert mode.get_comm_counts() == {torch.ops.c10d.allreduce_: 2, torch.ops.c10d.broadcast_: 1}
    assert tensor.tolist() == [4] * 3


@on_ranks(2)
def test_a_graph_of_make_fx_repeats_the_calls():
    rank, size = me()

    def program(tensor):
        summed, whole = tensor.clone(), tensor.new_empty(size * 4)
        dist.all_reduce(summed)
        all_gather_single(whole, summed)
        return whole

    graph = make_fx(program)(torch.zeros(4))
    same(graph(data(rank, 4, device="cpu")), total(size, 4, device="cpu").repeat(size))


@on_ranks(2)
def test_the_work_of_a_blocking_call_gives_its_tensors(device):
    _, size = me()
    group = dist.group.WORLD
    small, large, other = (torch.ones(n, device=device) for n in (4, 4 * size, 4 * size))
    strided, blocks = other[::2], list(large.chunk(size))
    for call, options, arguments, outputs in (
        (group.allreduce, "Allreduce", [[small]], [small]),
        (group.allreduce, "Allreduce", [[strided]], [strided]),
        (group.reduce, "Reduce", [[small]], [small]),
        (group.broadcast, "Broadcast", [[small]], [small]),
        (group.allgather, "Allgather", [[blocks], [small]], blocks),
        (group._allgather_base, "Allgather", [large, small], [large]),
        (group._reduce_scatter_base, "ReduceScatter", [small, large], [small]),
        (group.alltoall_base, "AllToAll", [large, other, [], []], [large]),
    ):
        opts = getattr(distributed_c10d, options + "Options")()
        opts.asyncOp = False
        work = call(*arguments, opts)
        assert isinstance(work, dist.Work)
        assert [*map(id, work.get_future().wait())] == [*map(id, outputs)]
