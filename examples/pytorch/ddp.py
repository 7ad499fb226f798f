"""Fits a line with DistributedDataParallel: torchrun --nproc-per-node 2 ddp.py"""

import os

import torch
import torch.distributed as dist
from torch import nn

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
dist.init_process_group(backend="gompi")

torch.manual_seed(dist.get_rank())  # each rank sees data of its own
model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1, device=device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    x = torch.randn(32, 1, device=device)
    nn.functional.mse_loss(model(x), 3 * x + 2).backward()
    optimizer.step()
    optimizer.zero_grad()

slope, intercept = (parameter.item() for parameter in model.parameters())
print(f"rank {dist.get_rank()}: y = {slope:.2f} x + {intercept:.2f}")
dist.destroy_process_group()
