"""with_torch.py lazy|eager|non-blocking PART...: runs those functions on the "nccl" backend."""

import faulthandler
import os
import signal
import sys

import torch
import torch.distributed as dist
from pytorch.training import assert_same_weights, batch, network, train, train_alone
from torch import nn

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())


def data(rank, count=12, dtype=torch.float32):
    return (torch.arange(count, device=DEVICE) % 5 * (rank + 1) + rank).to(dtype)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def collectives():
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        for count in (12, 3 << 20):
            dist.all_reduce(x := data(RANK, count, dtype))
            same(x, data(0, count, dtype) + data(1, count, dtype))
    dist.all_reduce(x := data(RANK), dist.ReduceOp.AVG, async_op=True).wait()
    same(x, (data(0) + data(1)) / 2)
    for factor in (RANK + 2.0, torch.tensor([RANK + 2.0], device=DEVICE)):
        dist.reduce_scatter_tensor(x := data(0, 6), data(RANK), dist._make_nccl_premul_sum(factor))
        same(x, (2 * data(0) + 3 * data(1)).chunk(SIZE)[RANK])
    dist.broadcast(x := data(RANK), 1)
    same(x, data(1))
    dist.all_gather_into_tensor(x := data(0, 24), data(RANK))
    same(x, torch.cat([data(0), data(1)]))
    dist.gather(data(RANK), parts := [data(5), data(5)] if RANK == 0 else None)
    same(parts, [data(0), data(1)] if RANK == 0 else None)
    dist.all_to_all_single(x := data(5), data(RANK))
    same(x, torch.cat([data(rank).chunk(SIZE)[RANK] for rank in range(SIZE)]))
    lengths = [5, 7]
    x = data(5, SIZE * lengths[RANK])
    dist.all_to_all_single(x, data(RANK), [lengths[RANK]] * SIZE, lengths)
    same(x, torch.cat([data(rank).split(lengths)[RANK] for rank in range(SIZE)]))
    x = data(RANK)
    dist.recv(x, 0) if RANK else dist.send(x, 1)
    same(x, data(0))
    dist.barrier()


def subgroups():
    for members in ([0, 1], [1]):
        group = dist.new_group(members)
        if RANK in members:
            dist.all_reduce(x := data(RANK), group=group)
            same(x, sum(map(data, members)))


def graph():
    x, captured = data(RANK), torch.cuda.CUDAGraph()
    dist.all_reduce(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        y = 2 * x
        dist.all_reduce(y)
        z = y + 1
    for turn in range(3):
        x.copy_(data(RANK + turn))
        captured.replay()
        same(z, 2 * (data(turn) + data(turn + 1)) + 1)


def ddp():
    model = network(DEVICE)
    expected = train_alone(model, DEVICE)
    train(nn.parallel.DistributedDataParallel(model), DEVICE)
    assert_same_weights(model, expected)


def fsdp2():
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(DEVICE.type, (SIZE,))
    model = network(DEVICE)
    expected = train_alone(model, DEVICE)
    for module in (*model[::2], model):
        fully_shard(module, mesh=mesh)
    train(model, DEVICE)
    assert_same_weights(model, expected)

    model = network(DEVICE)  # A factor of its own makes FSDP2 use PreMulSum.
    expected = train_alone(model, DEVICE, lr=0.1 * SIZE / 8)
    fully_shard(model, mesh=mesh).set_gradient_divide_factor(8)
    train(model, DEVICE)
    assert_same_weights(model, expected)


def pipeline():
    from torch.distributed import pipelining

    inputs, targets = batch(0, DEVICE), batch(1, DEVICE)[:, :4]
    layers = slice(2, None) if RANK else slice(2)
    for schedule in (pipelining.ScheduleGPipe, pipelining.Schedule1F1B):
        alone, mine = network(DEVICE), network(DEVICE)[layers]
        nn.functional.mse_loss(alone(inputs), targets).backward()
        stage = pipelining.PipelineStage(mine, RANK, SIZE, DEVICE)
        steps = schedule(stage, 4, loss_fn=nn.functional.mse_loss)
        steps.step(target=targets) if RANK else steps.step(inputs)
        gradients = ([p.grad for p in model.parameters()] for model in (mine, alone[layers]))
        torch.testing.assert_close(*gradients)


def sum_for_ever(count):
    while True:
        dist.all_reduce(data(RANK, count))
        torch.cuda.synchronize()


def mismatch():
    dist.barrier()
    sum_for_ever(12 + RANK)


def death():
    dist.barrier()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    sum_for_ever(12)


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    init, *parts = sys.argv[1:]
    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = str(int(init == "non-blocking"))
    torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl", device_id=None if init == "lazy" else DEVICE)
    for part in parts:
        print("running", part)
        globals()[part]()
    dist.destroy_process_group()
    print("all is right")
