"""Sharding, tensor and pipeline parallelism, compilation and checkpoints, against one process."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from pytorch.harness import data, me, on_ranks, same, total
from pytorch.training import assert_same_weights, batch, network, train, train_alone, weights
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def shard(model, mesh, **options):
    for module in (*model[::2], model):
        fully_shard(module, mesh=mesh, **options)
    return model


@pytest.mark.every_torch
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), (torch.bfloat16, 2e-3)], ids=str)
@on_ranks(2)
def test_fsdp2(device, dtype, tolerance):
    model = network(device)
    expected = train_alone(model, device)
    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=dtype)
    train(shard(model, dist.init_device_mesh(device, (2,)), mp_policy=policy), device)
    assert_same_weights(model, expected, tolerance)


@on_ranks(2)
def test_fsdp2_with_its_own_divide_factor(device):
    model = network(device)
    expected = train_alone(model, device, lr=0.1 * 2 / 8)
    fully_shard(model, mesh=dist.init_device_mesh(device, (2,))).set_gradient_divide_factor(8)
    train(model, device)
    assert_same_weights(model, expected)


@pytest.mark.every_torch
@on_ranks(4)
def test_two_dimensional_meshes(device):
    expected = train_alone(network(device), device)
    mesh = dist.init_device_mesh(device, (2, 2), mesh_dim_names=("outer", "inner"))

    replicated_shards = shard(network(device), mesh)
    train(replicated_shards, device)
    assert_same_weights(replicated_shards, expected)

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    sharded_slices = parallelize_module(network(device), mesh["inner"], plan)
    fully_shard(sharded_slices, mesh=mesh["outer"])
    train(sharded_slices, device, share=(mesh["outer"].get_local_rank(), 2))
    assert_same_weights(sharded_slices, expected)


@pytest.mark.every_torch
@on_ranks(3)
def test_dtensor_redistributes(device):
    rank, size = me()
    mesh, whole = dist.init_device_mesh(device, (size,)), data(0, 7, 9, device=device)
    tensor = distribute_tensor(data(rank, 7, 9, device=device), mesh, [Shard(0)])
    for placement in (Shard(1), Replicate(), Shard(0)):
        tensor = tensor.redistribute(placements=[placement])
        same(tensor.full_tensor() + 0, whole)
    same((tensor.t() @ tensor).full_tensor() + 0, whole.t() @ whole)
    partial = DTensor.from_local(data(rank, 6, 2, device=device), mesh, [Partial()])
    mine = partial.redistribute(placements=[Shard(0)]).to_local() + 0
    same(mine, total(size, 6, 2, device=device).chunk(size)[rank])
    # DTensor takes this way from one sharding to another only on a GPU.
    rows = data(0, 6, 9, device=device)
    name = mesh.get_group().group_name
    columns = torch.ops._dtensor.shard_dim_alltoall(rows.chunk(size)[rank], 0, 1, name)
    same(columns, rows.chunk(size, 1)[rank])


@pytest.mark.every_torch
@pytest.mark.parametrize("schedule", ["ScheduleGPipe", "Schedule1F1B"])
@on_ranks(2)
def test_pipeline(device, schedule):
    from torch.distributed import pipelining

    rank, size = me()
    inputs, targets = batch(0, device), batch(1, device)[:, :4]
    layers = slice(2, None) if rank else slice(2)
    alone, mine = network(device), network(device)[layers]
    nn.functional.mse_loss(alone(inputs), targets).backward()

    stage = pipelining.PipelineStage(mine, rank, size, inputs.device)
    pipeline = getattr(pipelining, schedule)(stage, 4, loss_fn=nn.functional.mse_loss)
    pipeline.step(target=targets) if rank else pipeline.step(inputs)
    gradients = ([p.grad for p in model.parameters()] for model in (mine, alone[layers]))
    torch.testing.assert_close(*gradients)


@pytest.mark.every_torch
@pytest.mark.filterwarnings("ignore::FutureWarning")
@on_ranks(2)
def test_functional_collectives_under_compile(device):
    rank, size = me()
    mesh = dist.init_device_mesh(device, (size,))

    def function(x):
        summed = functional.all_reduce(x * 2, "sum", mesh)
        mine = functional.reduce_scatter_tensor(x, "max", 0, mesh)
        swapped = functional.all_to_all_single(x, None, None, mesh)
        return summed + 1, functional.all_gather_tensor(mine, 0, mesh) + 1, swapped + 1

    inputs = [data(r, size, 5, device=device) for r in range(size)]
    expected = (2 * sum(inputs), torch.maximum(*inputs), torch.stack([x[rank] for x in inputs]))
    for run in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        same(run(inputs[rank]), [tensor + 1 for tensor in expected])

    # The form to which Inductor rewrites a gather.
    ops, whole = torch.ops._c10d_functional, torch.zeros(size * size, 5, device=device)
    ops.all_gather_into_tensor_out(inputs[rank], size, mesh.get_group().group_name, out=whole)
    same(ops.wait_tensor(whole), torch.cat(inputs))


@on_ranks(2, timeout=120)
def test_collectives_under_inductor(device):
    rank, size = me()
    mesh = dist.init_device_mesh(device, (size,))

    @torch.compile(fullgraph=True)
    def function(x):
        return functional.all_reduce(x @ x, "sum", mesh) @ x

    inputs = [data(r, 4, 4, device=device) for r in range(size)]
    same(function(inputs[rank]), sum(x @ x for x in inputs) @ inputs[rank])


@pytest.mark.every_torch
@on_ranks(2)
def test_compiled_code_waits_for_an_eager_call(device):
    rank, size = me()
    tensor = data(rank, 1 << 20, device=device)
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(tensor, async_op=True)
        result = torch.ops._c10d_functional.wait_tensor(tensor).clone()
    same(result, total(size, 1 << 20, device=device))


@pytest.mark.every_torch
@on_ranks(2)
def test_distributed_checkpoint(device, tmp_path):
    from torch.distributed import checkpoint

    mesh = dist.init_device_mesh(device, (2,))
    model = shard(network(device), mesh)
    train(model, device)
    checkpoint.save(model.state_dict(), checkpoint_id=tmp_path / "now")
    checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path / "later").result()
    for name, restored in (("now", shard(network(device), mesh)), ("later", network(device))):
        state = restored.state_dict()
        checkpoint.load(state, checkpoint_id=tmp_path / name)
        restored.load_state_dict(state)
        same(weights(restored), weights(model))
        assert_same_weights(restored, train_alone(network(device), device))
