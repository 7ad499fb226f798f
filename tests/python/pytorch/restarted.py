"""A program for torchrun. Its first attempt dies in init, and leaves a ticket in the store."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

rank, first = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
waiting = Path(os.environ["JOB_DIRECTORY"], "waiting")
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
keys = store.num_keys()

if first and rank == 1:
    waiting.touch()
    while store.num_keys() == keys:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)
if rank == 0:
    while not waiting.exists():
        time.sleep(0.01)
    waiting.unlink()
    time.sleep(0 if first else 0.5)  # so that rank 1 meets the stale ticket
else:
    waiting.touch()

dist.init_process_group("gompi")
tensor = torch.tensor([rank + 1.0])
dist.all_reduce(tensor)
dist.all_reduce(tensor, async_op=True).get_future()  # in flight as the program ends, undestroyed
print(f"rank {rank} has finished its second attempt")
