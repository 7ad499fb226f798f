"""Shards a network with FSDP2, in mixed precision: torchrun --nproc-per-node 2 fsdp2.py"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
dist.init_process_group(backend="gompi")
mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))

torch.manual_seed(0)  # each rank keeps a shard of the same weights
model = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for module in (model[0], model):
    fully_shard(module, mesh=mesh, mp_policy=policy)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

torch.manual_seed(1 + dist.get_rank())
for step in range(61):
    x = torch.randn(32, 4, device=device)
    loss = (model(x).float() - x.sum(dim=1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 0:
        mean = loss.detach().clone()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {mean.item():.3f}")
dist.destroy_process_group()
