"""DistributedDataParallel and what builds on it, each against training in one process."""

import copy
import importlib.util
import os
import time

import pytest
import torch
import torch.distributed as dist
from pytorch.harness import me, on_gpu, on_ranks
from pytorch.training import assert_same_weights, batch, network, train, train_alone
from ranks import await_mark, mark
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel as DDP

TINY_BUCKETS = {"bucket_cap_mb": 1e-4}


def check_ddp(model, device, prepare=lambda ddp: ddp, tolerance=1e-5, **options):
    expected = train_alone(model, device)
    train(prepare(DDP(model, **options)), device)
    assert_same_weights(model, expected, tolerance)


@pytest.mark.every_torch
@pytest.mark.parametrize(
    "options", [{}, TINY_BUCKETS, {"static_graph": True, "gradient_as_bucket_view": True}], ids=str
)
@on_ranks(2)
def test_ddp(device, options):
    check_ddp(network(device), device, **options)


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.inner = nn.Linear(2, 2), network("cpu")
        self.phase = nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.register_buffer("mask", torch.tensor([True, False, True, True]))

    def forward(self, x):
        return (self.inner(x) * self.phase).abs() * self.mask


@pytest.mark.every_torch
@on_ranks(2)
def test_unused_complex_and_bool_members(device):
    torch.manual_seed(0)
    model = Unusual().to(device)
    expected = train_alone(model, device)
    if dist.get_rank():
        model.mask.logical_not_()
        model.phase.data.zero_()
    train(DDP(model, find_unused_parameters=True), device)
    assert_same_weights(model, expected)


@pytest.mark.parametrize(
    ("hook", "tolerance"), [("allreduce_hook", 1e-5), ("fp16_compress_hook", 2e-3)]
)
@on_ranks(2)
def test_comm_hook(device, hook, tolerance):
    def prepare(ddp):
        ddp.register_comm_hook(None, getattr(default_hooks, hook))
        return ddp

    check_ddp(network(device), device, prepare, tolerance, **TINY_BUCKETS)


@pytest.mark.every_torch
@pytest.mark.parametrize("hook", [None, "fp16_compress_hook"])
@on_ranks(2)
def test_backward_goes_on_past_buckets_that_wait_for_a_peer(hook):
    rank, _ = me()
    model = network("cpu")
    ddp = DDP(model, **TINY_BUCKETS)
    if hook:
        ddp.register_comm_hook(None, getattr(default_hooks, hook))
    for _ in range(2):  # after which the buckets are in the order of the backward pass
        ddp(batch(0, "cpu")).sum().backward()
    ddp.zero_grad()
    alone = copy.deepcopy(model)
    loss = ddp(batch(0, "cpu")).sum()
    if rank == 0:
        next(model.parameters()).register_hook(lambda _: mark("reached the first layer"))
    else:
        await_mark("reached the first layer")
    loss.backward()
    alone(batch(0, "cpu")).sum().backward()
    gradients = [[p.grad for p in m.parameters()] for m in (model, alone)]
    torch.testing.assert_close(*gradients, rtol=2e-3, atol=2e-3)


@pytest.mark.every_torch
@on_ranks(2)
def test_a_wrapped_default_hook_may_communicate_from_its_callback():
    def hook(state, bucket):
        def average_again(future):
            time.sleep(0.02 * dist.get_rank())  # in which the next bucket could overtake
            dist.all_reduce(future.value(), dist.ReduceOp.AVG)
            return future.value()

        time.sleep(0.02 * (1 - dist.get_rank()))
        return default_hooks.allreduce_hook(state, bucket).then(average_again)

    def prepare(ddp):
        ddp.register_comm_hook(None, hook)
        return ddp

    check_ddp(network("cpu"), "cpu", prepare, **TINY_BUCKETS)


@pytest.mark.every_torch
@on_ranks(2)
def test_power_sgd_over_several_buckets(device):
    # Each matrix has rank 4 at most, so the approximation loses nothing.
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4)).to(device)
    state = powerSGD_hook.PowerSGDState(
        None, matrix_approximation_rank=4, start_powerSGD_iter=2, min_compression_rate=0.1
    )

    def prepare(ddp):
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return ddp

    check_ddp(model, device, prepare, 1e-3, **TINY_BUCKETS)
    assert len(state.p_memory_dict) > 1


@pytest.mark.every_torch
@pytest.mark.parametrize("divide_by_all", [True, False])
@on_ranks(2)
def test_join_with_uneven_inputs(device, divide_by_all):
    rank, size = me()
    model = network(device)
    expected, steps = copy.deepcopy(model), [2, 5]

    optimizer = torch.optim.SGD(expected.parameters(), lr=0.1)
    for step in range(max(steps)):
        active = [r for r in range(size) if step < steps[r]]
        losses = [expected(batch(step, device).chunk(size)[r]).square().mean() for r in active]
        (sum(losses) / (size if divide_by_all else len(active))).backward()
        optimizer.step()
        optimizer.zero_grad()

    ddp = DDP(model)
    with ddp.join(divide_by_initial_world_size=divide_by_all):
        train(ddp, device, steps=steps[rank])
    assert_same_weights(model, expected)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 3, sparse=True), nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.table((x.abs() * 9).long().clamp(max=49)))


@pytest.mark.every_torch
@on_ranks(2)
def test_sparse_embeddings(device):
    torch.manual_seed(0)
    check_ddp(Lookup().to(device), device)


@on_ranks(2)
def test_zero_redundancy_optimizer(device):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model, options = network(device), {"lr": 0.1, "momentum": 0.9}
    expected = train_alone(model, device, **options)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, **options)
    train(DDP(model), device, optimizer=optimizer)
    assert_same_weights(model, expected)
    optimizer.consolidate_state_dict()
    if dist.get_rank() == 0:
        assert len(optimizer.state_dict()["state"]) == len(list(model.parameters()))


@pytest.mark.every_torch
@on_ranks(2)
def test_compiled_ddp(device):
    check_ddp(network(device), device, lambda ddp: torch.compile(ddp, backend="aot_eager"))


@on_gpu
@on_ranks(2)
def test_sync_batch_norm(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 4)).to(device)
    expected = train_alone(model, device)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    train(DDP(model), device)
    assert_same_weights(model, expected, 1e-4)


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["accelerate", "transformers"])),
    reason="needs accelerate and transformers",
)
@on_gpu
@on_ranks(2, fresh=True, timeout=90)
def test_transformers_model_under_accelerate(device):
    from accelerate import Accelerator, InitProcessGroupKwargs
    from transformers import GPT2Config, GPT2LMHeadModel

    os.environ["LOCAL_RANK"] = str(torch.cuda.current_device())  # ranks may share a GPU
    accelerator = Accelerator(kwargs_handlers=[InitProcessGroupKwargs(backend="gompi")])
    rank, size = me()
    assert dist.get_backend() == "gompi"
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    alone = GPT2LMHeadModel(config).to(device).eval()
    model = copy.deepcopy(alone)
    reference, optimizer = (torch.optim.SGD(m.parameters(), lr=0.1) for m in (alone, model))
    prepared, optimizer = accelerator.prepare(model, optimizer)
    for tokens in torch.randint(64, (3, 4, 16)).to(device):
        expected = alone(tokens, labels=tokens).loss
        expected.backward()
        mine = tokens.chunk(size)[rank]
        loss = prepared(mine, labels=mine).loss
        accelerator.backward(loss)
        for each in (reference, optimizer):
            each.step()
            each.zero_grad()
        torch.testing.assert_close(accelerator.gather(loss.detach()).mean(), expected.detach())
    assert_same_weights(model, alone, 1e-4)
