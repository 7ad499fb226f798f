"""Trains two torchft replicas over gompi. One is killed, and its successor is healed."""

import multiprocessing
import os
import signal
from datetime import timedelta

import torch
import torch.distributed as dist
from torchft import Manager, Optimizer
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

from gompi.torchft import ProcessGroupGompi

LIGHTHOUSE, STEPS, TIMEOUT = "127.0.0.1:29510", 8, timedelta(seconds=60)


def replica(number, doomed, results):
    torch.manual_seed(os.getpid())
    model = torch.nn.Linear(4, 3)
    store = dist.TCPStore("127.0.0.1", 0, None, True, wait_for_workers=False)
    group = ProcessGroupGompi(timeout=TIMEOUT)
    manager = Manager(
        pg=group,
        load_state_dict=model.load_state_dict,
        state_dict=model.state_dict,
        min_replica_size=2,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        replica_id=f"replica{number}",
        checkpoint_transport=PGTransport(group, TIMEOUT, torch.device("cpu")),
    )
    optimizer = Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.1))
    steps_here = 0
    while manager.current_step() < STEPS:
        optimizer.zero_grad()
        if doomed and manager.current_step() == STEPS // 2:
            os.kill(os.getpid(), signal.SIGKILL)
        model(torch.randn(5, 4)).square().mean().backward()
        for work in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
            work.wait()
        optimizer.step()
        steps_here += 1
    results.put((steps_here, model.weight.tolist()))
    manager.shutdown()
    group.shutdown()


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchft", "torch._dynamo"])
    results = context.SimpleQueue()
    lighthouse = LighthouseServer(LIGHTHOUSE, 2, join_timeout_ms=100, heartbeat_timeout_ms=1000)
    survivor, victim, successor = (
        context.Process(target=replica, args=(number, doomed, results), daemon=True)
        for number, doomed in [(0, False), (1, True), (1, False)]
    )
    survivor.start()
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    successor.start()
    for process in survivor, successor:
        process.join()
        assert process.exitcode == 0
    (healed_steps, healed), (all_steps, weights) = sorted([results.get(), results.get()])
    assert healed_steps < STEPS < all_steps, (healed_steps, all_steps)
    assert healed == weights
    lighthouse.shutdown()
